"""`nightfleet agent rename`"""

from pathlib import Path

import click

from edge_agent.home.folder import Home
from edge_agent.records.changes import renaming
from nightfleet.cli.agent._records import confirm, is_attended, yes_option
from nightfleet.cli.light_options import home_option, json_option
from nightfleet.cli.output import note, show
from nightfleet_core.errors import Refusal
from nightfleet_core.records.upkeep import Subject


@click.command()
@click.argument("task")
@click.option("--station", metavar="OLD", help="The station to rename.")
@click.option("--channel", metavar="OLD", help="The channel to rename.")
@click.option("--to", "new", metavar="NEW", required=True, help="Its name from now on.")
@yes_option
@home_option("agent")
@json_option
def rename(
    task: str,
    station: str | None,
    channel: str | None,
    new: str,
    yes: bool,
    home: Path,
    as_json: bool,
) -> None:
    """Rename a station or a channel, in the records and in later imports."""
    if (station is None) == (channel is None):
        raise Refusal("Name one thing to rename, with either --station or --channel.")
    subject: Subject = "channel" if station is None else "station"
    old = station or channel or ""
    change = renaming(Home.open(home), task, subject, old, new)
    what = (
        f'the {subject} "{old}" to "{new}". If that name has records too, the two become one, and '
        "where both have a reading the later import's holds."
    )
    if is_attended() and not yes:
        confirm(f"In {change.rehearse():,} records, this renames {what}")
    else:
        note(f"Renaming {what}")
    renamed = change.make()
    show({"renamed": renamed}, f"Renamed it in {renamed:,} records.", as_json)
