"""`nightfleet agent imports`"""

from pathlib import Path
from typing import Any

import click

from edge_agent.home.folder import Home
from edge_agent.records.changes import listed_imports
from nightfleet.cli.light_options import agent_options
from nightfleet.cli.output import show, table


@click.command()
@agent_options
def imports(home: Path, as_json: bool) -> None:
    """List the imported files, and the live feeds by day, oldest first."""
    listed = [each for each in listed_imports(Home.open(home)) if not each.made.is_undone]
    numbers = {(task, made.id): number for number, task, made, _ in listed}
    standing = {(task, made.id): number for number, task, made, _ in listed if made.stands}
    entries = [
        {
            "number": number,
            "task": task,
            "source": made.source,
            "added": made.added,
            "replaced": replaced,
            "time": made.time,
            "live": made.is_live,
            "read_again_in": numbers.get((task, made.replaced_by or 0)),
            "overlaps": standing.get((task, made.repeats or 0)) if made.stands else None,
        }
        for number, task, made, replaced in listed
    ]
    words = table(
        ("number", "task", "when", "added", "corrected", "source", ""), map(_row, entries)
    )
    show({"imports": entries}, words if entries else "Nothing is imported.", as_json)


def _row(entry: dict[str, Any]) -> list[object]:
    remark = ""
    if entry["read_again_in"]:
        remark = f"read again in {entry['read_again_in']}, which counts instead"
    elif entry["overlaps"]:
        remark = f"holds records of {entry['overlaps']} again, at other times"
    when = entry["time"] and entry["time"][: 10 if entry["live"] else 16].replace("T", " ")
    counts = (f"{entry[key]:,}" for key in ("added", "replaced"))
    return [entry["number"], entry["task"], when, *counts, entry["source"], remark]
