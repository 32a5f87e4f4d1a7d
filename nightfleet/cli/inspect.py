"""`nightfleet inspect`"""

from pathlib import Path
from typing import Any

import click

from nightfleet.cli.bars import counting_lines
from nightfleet.cli.light_options import json_option
from nightfleet.cli.options import read_options, reading_options
from nightfleet.cli.output import plain, show
from nightfleet_core.errors import Refusal
from nightfleet_core.plugins import find_task
from nightfleet_core.records.upkeep import doubts_in_words, summary_of
from nightfleet_core.tables.options import write_mapping


@click.command()
@click.argument("task")
@click.argument("file", type=click.Path(path_type=Path))
@click.option(
    "--save-mapping",
    type=click.Path(dir_okay=False, path_type=Path),
    help="If the file reads, keep the options that you gave, for --mapping.",
)
@json_option
@reading_options
def inspect(
    task: str, file: Path, save_mapping: Path | None, as_json: bool, **reading: Any
) -> None:
    """Show how a file is read, and what it holds."""
    with counting_lines():
        found = find_task(task).inspect(file, chosen := read_options(reading))
    if save_mapping is not None:
        if save_mapping.exists() and save_mapping.suffix != ".toml":
            raise Refusal(
                f"{save_mapping} exists, and is unchanged. Name a file that ends in .toml."
            )
        write_mapping(chosen, save_mapping)
    facts = [f"{name.replace('_', ' ')}: {plain(value)}" for name, value in found.facts.items()]
    document = {**found.facts, "notes": found.notes, "set_aside": summary_of(found.doubts)}
    show(document, "\n".join([*facts, *found.notes, *doubts_in_words(found.doubts)]), as_json)
