"""`nightfleet coordinator invite`"""

from pathlib import Path

import click

from coordinator.actions import Actions
from coordinator.home.folder import Home
from coordinator.members import invites
from nightfleet.cli.light_options import coordinator_options
from nightfleet.cli.output import show


@click.command()
@click.argument("name")
@click.option(
    "--count",
    type=click.IntRange(1, invites.MAX_COUNT),
    help="Let so many devices join with it, as NAME-1, NAME-2 and so on.",
)
@click.option(
    "--days",
    type=click.IntRange(1, 366),
    default=invites.VALID_DAYS,
    show_default=True,
    help="Until it expires.",
)
@click.option("--tag", "tags", multiple=True, help="A tag for the device, by which jobs choose it.")
@click.option(
    "--replace",
    is_flag=True,
    help="Let the newcomer take the place of the device of that name, whose key is then revoked.",
)
@coordinator_options
def invite(
    name: str,
    count: int | None,
    days: int,
    tags: tuple[str, ...],
    replace: bool,
    home: Path,
    as_json: bool,
) -> None:
    """Print an invite for a device."""
    text = Actions(Home.open(home)).invite(name, count, days, tags, replace=replace)
    show({"name": name, "invite": text}, text, as_json)
