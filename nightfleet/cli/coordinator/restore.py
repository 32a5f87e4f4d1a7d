"""`nightfleet coordinator restore`"""

import shlex
import time
from pathlib import Path

import click

from coordinator.members import backup
from coordinator.members.confirmation import Unconfirmed
from nightfleet.cli.coordinator._removals import waiting_in_words
from nightfleet.cli.light_options import coordinator_options
from nightfleet.cli.output import note, show


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option(
    "--old-home",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The folder that this one stands in for, to take later removals and forgets from. "
    "One that lies beside --home is found without this.",
)
@coordinator_options
def restore(file: Path, old_home: Path | None, home: Path, as_json: bool) -> None:
    """Make a coordinator's folder from a backup. Its devices need not join again."""
    restored = backup.restore(file, home, time.time(), old_home, note)
    store, host = restored.store(), restored.settings.http.host
    devices, jobs = len(store.devices()), len(store.jobs())
    words = (
        f"Restored into {home} (devices: {devices}, jobs: {jobs}). Devices look for it at {host}, "
        f"so that must lead to this machine. Repeat any rollback that came after the "
        f"backup, and make open invites anew. Start it:\n"
        f"  nightfleet coordinator run --home {shlex.quote(str(home))}"
    )
    waiting = Unconfirmed.of(restored)
    document = {"home": home, "devices": devices, "jobs": jobs, "host": host}
    words = f"{words}\n{waiting_in_words(waiting, home)}".strip()
    show(document | {"unconfirmed": vars(waiting)}, words, as_json)
