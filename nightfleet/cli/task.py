"""`nightfleet task`"""

import shlex
from pathlib import Path

import click

from nightfleet.cli.light_options import json_option
from nightfleet.cli.output import say, show, table
from nightfleet.template import write_template
from nightfleet_core.plugins import find_task, installed


@click.group()
def task() -> None:
    """List the tasks, and start your own."""


@task.command("list")
@json_option
def list_tasks(as_json: bool) -> None:
    """Show the tasks that are installed here."""
    columns = ("name", "version", "default_method", "default_rounds")
    found = [{key: getattr(find_task(name), key) for key in columns} for name in installed("task")]
    show(
        found,
        table(("task", "version", "method", "rounds"), ([*each.values()] for each in found)),
        as_json,
    )


@task.command()
@click.argument("name")
@click.option(
    "--out", type=click.Path(file_okay=False, path_type=Path), help="Default: ./NAME-task"
)
def new(name: str, out: Path | None) -> None:
    """Write a package for a task of your own, from a table and a torch model."""
    write_template(name, folder := out or Path(f"{name}-task"))
    say(
        f"Name your columns in {folder / f'{name}_task/task.py'}. Then:\n"
        f"  pip install -e {shlex.quote(str(folder.absolute()))}\n"
        f"  nightfleet simulate {shlex.quote(name)} --data YOUR.csv --out results"
    )
