"""`nightfleet agent ingest`"""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from edge_agent.home.folder import Home
from edge_agent.records import ingesting
from edge_agent.records.standing import misgivings
from nightfleet.cli.bars import counting_lines
from nightfleet.cli.light_options import agent_options
from nightfleet.cli.options import read_options, reading_options
from nightfleet.cli.output import show
from nightfleet_core.plugins import find_task
from nightfleet_core.records.upkeep import doubts_in_words, summary_of
from nightfleet_core.records.wording import counted


@click.command()
@click.argument("task")
@click.argument("files", nargs=-1, required=True, type=click.Path(path_type=Path))
@agent_options
@reading_options
def ingest(task: str, files: tuple[Path, ...], home: Path, as_json: bool, **reading: Any) -> None:
    """Import records. All the files go in or none does, and nothing goes in twice."""
    opened = Home.open(home)
    with counting_lines():
        results = ingesting.ingest(opened, task, files, read_options(reading))
    lines, by_file = [], []
    for file, result in zip(files, results, strict=True):
        lines.append(f"{file} ({result.kind}): {_counts(result)}")
        lines += (f"  {note}" for note in result.notes)
        by_file.append({"file": file, **asdict(result)})
    doubts, cautions = misgivings(opened, find_task(task))
    cautions = [each for each in cautions if not any(each in one.notes for one in results)]
    lines += [*cautions, *doubts_in_words(doubts)]
    if doubts:
        lines.append("To list them or take them in, see `nightfleet agent doubts` and `accept`.")
    document = {
        "added": sum(result.added for result in results),
        "files": by_file,
        "set_aside": summary_of(doubts),
        "cautions": cautions,
    }
    show(document, "\n".join(lines), as_json)


def _counts(result: ingesting.Imported) -> str:
    words = f"{result.added:,} new, {result.known:,} known."
    if result.replaced:
        words += f" It corrects {counted(result.replaced)}."
    return f"{words} This is import {result.number}." if result.number else words
