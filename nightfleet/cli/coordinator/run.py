"""`nightfleet coordinator run`"""

from pathlib import Path

import click

from coordinator.home.folder import Home
from nightfleet.cli.light_options import home_option
from nightfleet.cli.options import log_format_option
from nightfleet_core.logs import start_logging


@click.command()
@home_option("coordinator")
@log_format_option
def run(home: Path) -> None:
    """Run the coordinator and its broker, until Ctrl-C."""
    from coordinator import service

    opened = Home.open(home)
    start_logging(home)
    service.run(opened)
