"""`nightfleet coordinator restore`"""

import time
from pathlib import Path

import click

from coordinator import backup
from nightfleet.cli.light_options import home_option, json_option
from nightfleet.cli.output import show


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@home_option("coordinator")
@json_option
def restore(file: Path, home: Path, as_json: bool) -> None:
    """Make a coordinator's folder from a backup. Its devices need not join again."""
    restored = backup.restore(file, home, time.time())
    store, host = restored.store(), restored.settings.http.host
    devices, jobs = len(store.devices()), len(store.jobs())
    words = (
        f"Restored into {home} (devices: {devices}, jobs: {jobs}). Devices look for it at {host}, "
        f"so that must lead to this machine. Repeat any revocation or rollback that came after the "
        f"backup, and make open invites anew. Start it:\n  nightfleet coordinator run --home {home}"
    )
    show({"home": home, "devices": devices, "jobs": jobs, "host": host}, words, as_json)
