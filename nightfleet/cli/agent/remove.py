"""`nightfleet agent remove`"""

from pathlib import Path
from typing import Any

import click

from edge_agent.home.folder import Home
from edge_agent.records.changes import removing
from nightfleet.cli.agent import _records
from nightfleet.cli.light_options import agent_options
from nightfleet.cli.output import note, show
from nightfleet_core.records.wording import counted


@click.command()
@click.argument("task")
@_records.selection_options
@_records.yes_option
@agent_options
def remove(task: str, yes: bool, home: Path, as_json: bool, **chosen: Any) -> None:
    """Delete the records of a station, a village or a period. No undo brings them back."""
    selection = _records.selection_of(chosen)
    change = removing(Home.open(home), task, selection)
    which = f"for {task} {_records.selection_in_words(selection)}"
    if yes:
        removed = change.make(lambda count: note(f"Removing the {counted(count)} {which}."))
    elif count := change.rehearse():
        _records.confirm(f"This deletes for good the {counted(count)} {which}.")
        removed = change.make()
    else:
        show({"removed": 0}, f"There are no records {which}.", as_json)
        return
    show({"removed": removed}, f"Removed {counted(removed)}.", as_json)
