"""`nightfleet agent ingest`"""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from edge_agent.home import Home
from nightfleet.cli.bars import counting_lines
from nightfleet.cli.light_options import home_option, json_option
from nightfleet.cli.options import read_options, reading_options
from nightfleet.cli.output import show


@click.command()
@click.argument("task")
@click.argument("files", nargs=-1, required=True, type=click.Path(path_type=Path))
@home_option("agent")
@json_option
@reading_options
def ingest(task: str, files: tuple[Path, ...], home: Path, as_json: bool, **reading: Any) -> None:
    """Import records. All the files go in or none does, and nothing goes in twice."""
    from edge_agent.ingesting import ingest

    with counting_lines():
        results = ingest(Home.open(home), task, files, read_options(reading))
    lines, by_file = [], []
    for file, result in zip(files, results, strict=True):
        lines.append(f"{file} ({result.kind}): {result.added:,} new, {result.known:,} known.")
        lines += (f"  {note}" for note in result.notes)
        by_file.append({"file": file, **asdict(result)})
    document = {"added": sum(result.added for result in results), "files": by_file}
    show(document, "\n".join(lines), as_json)
