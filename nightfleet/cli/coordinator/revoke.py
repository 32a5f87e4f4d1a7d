"""`nightfleet coordinator revoke`"""

from pathlib import Path

import click

from coordinator.actions import Actions
from coordinator.home import Home
from nightfleet.cli.light_options import home_option, json_option
from nightfleet.cli.output import show


@click.command()
@click.argument("name")
@home_option("coordinator")
@json_option
def revoke(name: str, home: Path, as_json: bool) -> None:
    """Shut a device out at once, or withdraw an invite."""
    Actions(Home.open(home)).revoke(name)
    show({"revoked": name}, f"Revoked {name}. A device keeps the releases that it has.", as_json)
