"""`nightfleet inspect`"""

from pathlib import Path
from typing import Any

import click

from nightfleet.cli.options import json_option, options_of, read_options
from nightfleet.cli.output import plain, show
from nightfleet_core.plugins import find_task
from nightfleet_core.tables.options import ReadOptions


@click.command()
@click.argument("task")
@click.argument("file", type=click.Path(path_type=Path))
@json_option
@options_of(ReadOptions)
def inspect(task: str, file: Path, as_json: bool, **reading: Any) -> None:
    """Show how a file is read, and what it holds."""
    found = find_task(task).inspect(file, read_options(reading))
    facts = [f"{name.replace('_', ' ')}: {plain(value)}" for name, value in found.facts.items()]
    show({**found.facts, "notes": found.notes}, "\n".join([*facts, *found.notes]), as_json)
