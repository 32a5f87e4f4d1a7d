"""`agent backup` and `restore`: a device's key, settings, records and releases."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from edge_agent.home.folder import IDENTITY_FILE, PLACES_FILE, Home
from edge_agent.home.forgotten_list import ForgottenList
from edge_agent.home.ledger import LEDGER_FILE
from edge_agent.records.forgetting import catch_all_up
from nightfleet_core.errors import Refusal
from nightfleet_core.storage.archive import restoring, writing_archive

MAX_NEIGHBOURS = 1000


@dataclass(frozen=True)
class Restored:
    """A device's restored home, and what the restore learned from its old ones."""

    home: Home
    old_homes: list[Path]
    forgets: int  # that the old homes had and the backup lacked
    erased: int  # records


def back_up(home: Home, target: Path) -> None:
    with writing_archive(home.folder, target) as archive:
        archive.add_databases("agent.db", LEDGER_FILE, "records/*.db")
        # Afterwards, so that the list has every forget that the databases have had.
        archive.add_files(IDENTITY_FILE, PLACES_FILE, "*.toml", "*.pem", "keys/*")
        orders = home.store().serving().values()
        archive.add_blobs(home.blobs(), (blob for order in orders for blob in order.blobs()))


def restore(source: Path, folder: Path, old_home: Path | None = None) -> Restored:
    """Households that were forgotten since are erased again, as far as an old home names them."""
    with restoring(source, folder, "agent", IDENTITY_FILE) as (draft, _):
        home = Home.open(draft)
        listed = ForgottenList(home)
        if old_home is not None and not listed.is_in(old_home):
            raise Refusal(
                f"{old_home} does not hold the keys of this backup's device. Nothing was restored. "
                "Give the device's old folder, or leave out --old-home."
            )
        # Only this device can have sealed an entry that opens, so any folder may be read.
        others = filter(None, [old_home and old_home.resolve(), *_neighbours_of(folder)])
        old_homes, forgets = [], 0
        for other in dict.fromkeys(others):
            with suppress(PermissionError):
                if (new := listed.take_from(other)) or listed.is_in(other):
                    old_homes.append(other)
                    forgets += sum(entry.since is None for entry in new)
        erased = catch_all_up(home)
        home.restore_mark.touch()
    return Restored(Home.open(folder), old_homes, forgets, erased)


def _neighbours_of(folder: Path) -> list[Path]:
    with suppress(OSError):
        return list(islice(folder.resolve().parent.iterdir(), MAX_NEIGHBOURS))
    return []
