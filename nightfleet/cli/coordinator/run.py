"""`nightfleet coordinator run`"""

from pathlib import Path

import click

from coordinator.home import Home
from nightfleet.cli.options import home_option
from nightfleet.cli.output import start_logging


@click.command()
@home_option("coordinator")
def run(home: Path) -> None:
    """Run the coordinator and its broker, until Ctrl-C."""
    from coordinator import service

    start_logging()
    service.run(Home.open(home))
