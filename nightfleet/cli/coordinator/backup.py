"""`nightfleet coordinator backup`"""

from pathlib import Path

import click

from coordinator.home.folder import Home
from coordinator.members.backup import back_up
from nightfleet.cli.light_options import coordinator_options
from nightfleet.cli.output import note, show


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@coordinator_options
def backup(file: Path, home: Path, as_json: bool) -> None:
    """Write the fleet, its jobs and its releases to one file. The coordinator may be running."""
    notes = back_up(Home.open(home), file)
    for each in notes:
        note(each)
    size = file.stat().st_size
    words = f"Wrote {file} ({size / 1e6:.1f} MB). It holds the fleet's secrets, so keep it safe."
    show({"backup": file, "bytes": size, "notes": notes}, words, as_json)
