"""`nightfleet agent accept`"""

from pathlib import Path
from typing import Any

import click

from edge_agent.home.folder import Home
from edge_agent.records.changes import Accepted, accepting
from nightfleet.cli.agent._records import confirm, selection_of, selection_options, yes_option
from nightfleet.cli.light_options import agent_options
from nightfleet.cli.output import note, show
from nightfleet_core.records.wording import counted

_SHOWN = 20


@click.command()
@click.argument("task")
@selection_options
@yes_option
@agent_options
def accept(task: str, yes: bool, home: Path, as_json: bool, **chosen: Any) -> None:
    """Take in records that were set aside, because they are true."""
    change = accepting(Home.open(home), task, selection_of(chosen))
    if yes:
        accepted = change.make(_announce)
    elif (accepted := change.rehearse()).records:
        confirm(_foretold(accepted))
        accepted = change.make()
    lines = [f"Took in {counted(accepted.records)}."]
    if accepted.ahead:
        lines.append("Days that are still to come cannot be accepted, so these stay set aside:")
        lines += (f"  {each.text}" for each in accepted.ahead[:_SHOWN])
    elif not accepted.records:
        lines = ["None of those is set aside."]
    show({"accepted": accepted.records}, "\n".join(lines), as_json)


def _announce(accepted: Accepted) -> None:
    if accepted.records:
        note(_foretold(accepted))


def _foretold(accepted: Accepted) -> str:
    is_all = accepted.records == sum(each.records for each in accepted.among)
    lines = [f"This takes in {counted(accepted.records)}{'' if is_all else ' from among these'}:"]
    lines += (f"  {each.text}" for each in accepted.among[:_SHOWN])
    if more := sum(each.records for each in accepted.among[_SHOWN:]):
        lines.append(f"  and {more:,} more, which `nightfleet agent doubts` lists.")
    return "\n".join(lines)
