"""`nightfleet agent restore`"""

import shlex
import time
from pathlib import Path

import click

from edge_agent.health.bulletin import hold_back
from edge_agent.records import backup
from nightfleet.cli.light_options import agent_options
from nightfleet.cli.output import show


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option(
    "--old-home",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The folder that it stands in for, to read the forgotten households from.",
)
@agent_options
def restore(file: Path, old_home: Path | None, home: Path, as_json: bool) -> None:
    """Make a device's folder from its backup, as on a gateway that replaces a dead one."""
    done = backup.restore(file, home, old_home)
    hold_back(home, done.home.holdings(faults={}), time.time())
    name, places = done.home.identity.name, " and ".join(map(str, done.old_homes))
    found = (
        f"Forgets since the backup that were found in {places}: {done.forgets}. "
        f"Records that were erased at once: {done.erased:,}."
        if places
        else "No old folder of this device was found, so it lacks any forget since the backup."
    )
    words = (
        f"Restored {name} into {home}.\n{found}\n"
        "The agent asks its coordinator for other forgets, and erases those households. Until then "
        "it may answer about them, but does not train. A coordinator that was itself restored "
        "without its old folder may lack them too: then forget those households again.\n"
        "Keep the old machine off. Then:\n"
        f"  nightfleet agent run --home {shlex.quote(str(home))}"
    )
    show(vars(done) | {"name": name, "home": home}, words, as_json)
