"""`nightfleet agent accept`"""

from pathlib import Path
from typing import Any

import click

from edge_agent.home.folder import Home
from edge_agent.records.changes import accepting
from nightfleet.cli.agent._records import selection_of, selection_options
from nightfleet.cli.light_options import home_option, json_option
from nightfleet.cli.output import show


@click.command()
@click.argument("task")
@selection_options
@home_option("agent")
@json_option
def accept(task: str, home: Path, as_json: bool, **chosen: Any) -> None:
    """Take in records that were set aside, because they are true."""
    accepted = accepting(Home.open(home), task, selection_of(chosen)).make()
    words = f"Took in {accepted:,} records." if accepted else "None of those is set aside."
    show({"accepted": accepted}, words, as_json)
