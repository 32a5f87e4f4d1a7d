"""`agent backup` and `restore`: a device's key, settings, records and releases."""

from pathlib import Path

from edge_agent.home import Home
from edge_agent.identity import IDENTITY_FILE
from edge_agent.ledger import LEDGER_FILE
from nightfleet_core.storage.archive import restoring, writing_archive


def back_up(home: Home, target: Path) -> None:
    with writing_archive(home.folder, target) as archive:
        archive.add_files(IDENTITY_FILE, "*.toml", "*.pem", "keys/*")
        archive.add_databases("agent.db", LEDGER_FILE, "records/*.db")
        orders = home.store().serving().values()
        archive.add_blobs(home.blobs(), (blob for order in orders for blob in order.blobs()))


def restore(source: Path, folder: Path) -> Home:
    with restoring(source, folder, "agent", IDENTITY_FILE) as (draft, _):
        Home.open(draft)
    return Home.open(folder)
