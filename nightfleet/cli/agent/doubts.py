"""`nightfleet agent doubts`"""

import shlex
from dataclasses import asdict
from pathlib import Path

import click

from edge_agent.home.folder import Home
from edge_agent.records.standing import Standing
from nightfleet.cli.light_options import agent_options
from nightfleet.cli.output import show
from nightfleet_core.records.upkeep import Doubt


@click.command()
@agent_options
def doubts(home: Path, as_json: bool) -> None:
    """List the records that are kept but set aside, the newest first."""
    standing = Standing.of(Home.open(home))
    found = [(task, each) for task, its in standing.doubts.items() for each in its]
    entries = [
        {"task": task, **asdict(each), "command": _to_accept(task, each)} for task, each in found
    ]
    lines = []
    for entry in entries:
        lines.append(f"{entry['task']}: {entry['text']}")
        lines += [f"  If that is true: {entry['command']}"] if entry["command"] else []
    lines.append("They move no answer and no model." if found else "Nothing is set aside.")
    show({"doubts": entries}, "\n".join([*lines, *standing.faults.values()]), as_json)


def _to_accept(task: str, doubt: Doubt) -> str | None:
    """The narrowest command that takes these records in, if they can be."""
    if doubt.is_ahead:
        return None
    words = ["nightfleet", "agent", "accept", task]
    words += [f"--{doubt.option}", doubt.subject] if doubt.option else []
    if doubt.first and doubt.last:
        words += ["--from", doubt.first[:10], "--to", doubt.last[:10]]
    return shlex.join(words)
