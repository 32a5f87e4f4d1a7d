"""`nightfleet agent undo`"""

from pathlib import Path

import click

from edge_agent.home import Home
from edge_agent.records.changes import undoing
from edge_agent.records.history import find_import
from nightfleet.cli.agent._records import confirm, is_attended, yes_option
from nightfleet.cli.light_options import home_option, json_option
from nightfleet.cli.output import note, show


@click.command()
@click.argument("number", type=int)
@yes_option
@home_option("agent")
@json_option
def undo(number: int, yes: bool, home: Path, as_json: bool) -> None:
    """Take an import back. What it replaced returns, and what another also brought stays."""
    listed = find_import(opened := Home.open(home), number)
    change = undoing(opened, listed)
    what = f"import {number} of {listed.task}, from {listed.made.source}"
    if is_attended() and not yes:
        removed, returned = change.rehearse()
        confirm(f"Undoing {what}, removes {removed:,} records and brings back {returned:,}.")
    else:
        note(f"Undoing {what}, which added {listed.made.added:,} records.")
    removed, returned = change.make()
    words = f"Removed {removed:,} records, and brought back {returned:,} that it had replaced."
    show({"number": number, "removed": removed, "returned": returned}, words, as_json)
