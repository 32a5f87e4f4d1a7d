"""The reference pages are generated from the code: `python -m tests.test_docs` writes them."""

import inspect
import re
from copy import copy
from pathlib import Path
from typing import get_args

import click
import pytest

from edge_agent.home.settings import Settings
from nightfleet.cli import nightfleet
from nightfleet_core.plugins import find_method, find_task, installed
from nightfleet_core.protocol.messages import AnyMessage, Carrier
from nightfleet_tasks.table.task import TableSettings

ROOT = Path(__file__).parents[1]
NOTE = "<!-- Generated: python -m tests.test_docs -->"


def commands():
    def pages(command, context):
        command = copy(command)
        command._help_option = None  # click keeps the one of whichever test invoked it first
        if not isinstance(command, click.Group):
            yield f"## {context.command_path}\n\n```\n{command.get_help(context)}\n```"
            return
        for name in command.list_commands(context):
            child = command.get_command(context, name)
            yield from pages(child, click.Context(child, context, name, terminal_width=100))

    root = click.Context(nightfleet, info_name="nightfleet", **nightfleet.context_settings)
    return ["# Commands", *pages(nightfleet, root)]


def settings():
    def section(title, model):
        defaults = model.model_construct().model_dump(mode="json", warnings=False)
        rows = [
            f"| `{name}` | {shown(defaults.get(name))} | {field.description} |"
            for name, field in model.model_fields.items()
        ]
        head = f"## {title}\n\n| setting | default | meaning |\n|---|---|---|"
        return ["\n".join([head, *rows])] if rows else []

    def shown(value):
        text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
        return (
            ""
            if value in (None, {}, [])
            else f"`{text.lower() if isinstance(value, bool) else text}`"
        )

    parts = ["# Settings", "A task's go in `--set NAME=VALUE`, and a method's in `--method-set`."]
    for name in installed("task"):
        parts += section(f"The task {name}", find_task(name).settings_type)
    for name in installed("method"):
        parts += section(f"The method {name}", find_method(name).settings_type)
    parts += section("A table's task", TableSettings)
    parts.append("# A device's settings.toml")
    for name, field in Settings.model_fields.items():
        model = next(iter(get_args(field.annotation)), field.annotation)
        parts += section(f"`[[{name}]]`" if field.default == [] else f"`[{name}]`", model)
    return parts


def messages():
    rows = ["| kind | sender and meaning | fields |", "|---|---|---|"]
    for kind in get_args(get_args(AnyMessage)[0]):
        fields = [f"`{name}`" for name in kind.model_fields if name not in ("kind", "payload")]
        fields += ["raw bytes"] * issubclass(kind, Carrier)
        name = kind.model_fields["kind"].default
        rows.append(f"| `{name}` | {inspect.getdoc(kind)} | {', '.join(fields)} |")
    return ["# Messages", "How they travel is in [protocol.md](protocol.md).", "\n".join(rows)]


PAGES = [commands, settings, messages]


def path_and_text(page):
    return ROOT / "docs/reference" / f"{page.__name__}.md", "\n\n".join([NOTE, *page()]) + "\n"


@pytest.mark.parametrize("page", PAGES)
def test_a_reference_page_is_up_to_date(page):
    path, text = path_and_text(page)
    assert path.read_text() == text, "run: python -m tests.test_docs"


def test_every_link_between_pages_leads_somewhere():
    links = [
        (page, target)
        for page in [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")]
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    ]
    assert links
    assert not [(page, target) for page, target in links if not (page.parent / target).exists()]


if __name__ == "__main__":
    for path, text in map(path_and_text, PAGES):
        path.write_text(text)
