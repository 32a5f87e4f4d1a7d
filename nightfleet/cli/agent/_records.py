"""What the commands that change stored records share."""

import sys
from datetime import datetime
from typing import Any

import click

from nightfleet.cli.light_options import stacked
from nightfleet.cli.output import note
from nightfleet_core.errors import Refusal
from nightfleet_core.records.upkeep import Selection

DAY = click.DateTime(["%Y-%m-%d"])

yes_option = click.option("--yes", is_flag=True, help="Do not ask first.")


# The command hands these four to `selection_of`.
selection_options = stacked(
    click.option("--station", help="Only this station's."),
    click.option("--village", help="Only this village's."),
    click.option("--from", "first", type=DAY, metavar="DATE", help="From this day on."),
    click.option("--to", "last", type=DAY, metavar="DATE", help="Up to and with this day."),
)


def selection_of(options: dict[str, Any]) -> Selection:
    days: dict[str, Any] = {
        name: day.date() for name, day in options.items() if isinstance(day, datetime)
    }
    return Selection(**options | days)


def selection_in_words(selection: Selection) -> str:
    parts = {
        'of the station "{}"': selection.station,
        'of the village "{}"': selection.village,
        "from {}": selection.first,
        "up to {}": selection.last,
    }
    chosen = [words.format(value) for words, value in parts.items() if value is not None]
    return " ".join(chosen) or "that this device holds"


def is_attended() -> bool:
    return sys.stdin.isatty()


def confirm(words: str) -> None:
    note(words)
    try:
        agreed = click.confirm("Go on?", err=True)
    except click.Abort:
        agreed = False
    if not agreed:
        raise Refusal("Nothing changed. To go on without being asked, add --yes.")
