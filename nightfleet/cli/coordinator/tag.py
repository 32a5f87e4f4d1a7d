"""`nightfleet coordinator tag`"""

from pathlib import Path

import click

from coordinator.actions import Actions
from coordinator.home.folder import Home
from nightfleet.cli.light_options import coordinator_options
from nightfleet.cli.output import show


@click.command()
@click.argument("name")
@click.argument("tags", nargs=-1)
@coordinator_options
def tag(name: str, tags: tuple[str, ...], home: Path, as_json: bool) -> None:
    """Set a device's tags, by which `job add --tag` chooses it. Without any, clear them."""
    Actions(Home.open(home)).tag(name, tags)
    words = f"{name}: {', '.join(tags) or 'no tags'}"
    show({"name": name, "tags": tags}, words, as_json)
