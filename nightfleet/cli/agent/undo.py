"""`nightfleet agent undo`"""

from pathlib import Path

import click

from edge_agent.home.folder import Home
from edge_agent.records.changes import find_import, undoing
from nightfleet.cli.agent._records import confirm, is_attended, yes_option
from nightfleet.cli.light_options import agent_options
from nightfleet.cli.output import note, show
from nightfleet_core.records.sourced import Undone
from nightfleet_core.records.wording import counted


@click.command()
@click.argument("number", type=int)
@yes_option
@agent_options
def undo(number: int, yes: bool, home: Path, as_json: bool) -> None:
    """Take an import back. What it replaced returns, and what another also brought stays."""
    listed = find_import(opened := Home.open(home), number)
    change = undoing(opened, listed)
    what = f"import {number} of {listed.task} ({listed.made.source})"

    def foretold(undone: Undone) -> str:
        return (
            f"Undoing {what} removes {counted(undone.removed)} and brings back {undone.returned:,}."
        )

    if is_attended() and not yes:
        confirm(foretold(change.rehearse()))
        removed, returned = change.make()
    else:
        removed, returned = change.make(lambda undone: note(foretold(undone)))
    words = f"Removed {counted(removed)}, and brought back {returned:,} that it had replaced."
    show({"number": number, "removed": removed, "returned": returned}, words, as_json)
