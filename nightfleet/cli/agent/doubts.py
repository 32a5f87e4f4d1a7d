"""`nightfleet agent doubts`"""

from dataclasses import asdict
from pathlib import Path

import click

from edge_agent.home.folder import Home
from edge_agent.records.standing import Standing
from nightfleet.cli.light_options import home_option, json_option
from nightfleet.cli.output import show


@click.command()
@home_option("agent")
@json_option
def doubts(home: Path, as_json: bool) -> None:
    """List the records that are kept but set aside, the newest first."""
    standing = Standing.of(Home.open(home))
    found = [(task, each) for task, its in standing.doubts.items() for each in its]
    lines = [f"{task}: {each.text}" for task, each in found]
    lines.append(
        "They move no answer and no model. If they are true: nightfleet agent accept TASK"
        if found
        else "Nothing is set aside."
    )
    document = {"doubts": [{"task": task, **asdict(each)} for task, each in found]}
    show(document, "\n".join([*lines, *standing.faults.values()]), as_json)
