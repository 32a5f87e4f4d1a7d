"""`nightfleet agent backup`"""

from pathlib import Path

import click

from edge_agent.home.folder import Home
from edge_agent.records.backup import back_up
from nightfleet.cli.light_options import agent_options
from nightfleet.cli.output import show


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@agent_options
def backup(file: Path, home: Path, as_json: bool) -> None:
    """Write the device's key, records and releases to one file. The agent may be running."""
    back_up(Home.open(home), file)
    size = file.stat().st_size
    words = f"Wrote {file} ({size / 1e6:.1f} MB). It holds the raw records, so keep it on the site."
    show({"backup": file, "bytes": size}, words, as_json)
