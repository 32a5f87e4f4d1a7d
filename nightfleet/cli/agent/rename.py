"""`nightfleet agent rename`"""

import shlex
from pathlib import Path

import click

from edge_agent.home.folder import Home
from edge_agent.records import changes
from nightfleet.cli.agent._records import confirm, is_attended, yes_option
from nightfleet.cli.light_options import agent_options
from nightfleet.cli.output import note, show, table
from nightfleet_core.errors import Refusal
from nightfleet_core.records.upkeep import Subject
from nightfleet_core.records.wording import counted


@click.command()
@click.argument("task")
@click.option("--station", metavar="OLD", help="The station to rename.")
@click.option("--channel", metavar="OLD", help="The channel to rename.")
@click.option("--to", "new", metavar="NEW", help="Its name from now on.")
@click.option("--lift", is_flag=True, help="Have later imports keep the name OLD again.")
@click.option("--list", "lists", is_flag=True, help="Show the renames that imports follow.")
@yes_option
@agent_options
def rename(
    task: str,
    station: str | None,
    channel: str | None,
    new: str | None,
    lift: bool,
    lists: bool,
    yes: bool,
    home: Path,
    as_json: bool,
) -> None:
    """Rename a station or a channel, in the records and in later imports."""
    if [new is not None, lift, lists].count(True) != 1:
        raise Refusal("Give one of --to NEW, --lift and --list.")
    if lists:
        return _list(Home.open(home), task, as_json)
    if (station is None) == (channel is None):
        raise Refusal("Name one thing to rename, with either --station or --channel.")
    subject: Subject = "channel" if station is None else "station"
    old = station or channel or ""
    if new is None:
        return _lift(Home.open(home), task, subject, old, as_json)
    change = changes.renaming(Home.open(home), task, subject, old, new)

    def foretold(count: int) -> str:
        return (
            f'In {counted(count)}, this renames the {subject} "{old}" to "{new}". If that name '
            "has records too, the two become one."
        )

    if is_attended() and not yes:
        confirm(foretold(change.rehearse()))
        renamed = change.make()
    else:
        renamed = change.make(lambda count: note(foretold(count)))
    return show({"renamed": renamed}, f"Renamed it in {counted(renamed)}.", as_json)


def _list(home: Home, task: str, as_json: bool) -> None:
    found = changes.renamings(home, task)
    words = "Imports rename nothing."
    if found:
        words = (
            f"{table(('', 'in files', 'stored as'), found)}\n"
            f"To end one: nightfleet agent rename {shlex.quote(task)} "
            f"--{found[0].subject} OLD --lift"
        )
    show({"renames": [each._asdict() for each in found]}, words, as_json)


def _lift(home: Home, task: str, subject: Subject, old: str, as_json: bool) -> None:
    lifted = changes.lifting(home, task, subject, old).make()
    words = (
        f'Later imports keep the {subject} "{lifted.old}". What is stored as "{lifted.new}" stays '
        "there: to move it back, undo its import and import the file again."
    )
    show({"lifted": lifted._asdict()}, words, as_json)
