"""`nightfleet coordinator invite`"""

import time
from pathlib import Path

import click

from coordinator import audit, invites
from coordinator.home import Home
from nightfleet.cli.options import home_option, json_option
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
@home_option("coordinator")
@json_option
def invite(
    name: str, count: int | None, days: int, tags: tuple[str, ...], home: Path, as_json: bool
) -> None:
    """Print an invite for a device. Under a known name, the newcomer replaces the old device."""
    made = invites.invite(Home.open(home), name, time.time(), count=count, days=days, tags=tags)
    audit.record(home, "invited", f"{count} of {name}" if count else name)
    show({"name": name, "invite": made.as_text()}, made.as_text(), as_json)
