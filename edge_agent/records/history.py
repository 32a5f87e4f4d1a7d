"""The imports of all of a device's tasks, under the numbers by which its owner names them."""

import sqlite3
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from edge_agent.home import Home
from nightfleet_core.errors import Refusal
from nightfleet_core.records.imports import Import, all_imports
from nightfleet_core.storage.database import DatabaseRefusal


class Listed(NamedTuple):
    number: int
    task: str
    made: Import


def listed_imports(home: Home) -> list[Listed]:
    """Oldest first, with those that were undone. A task whose records do not open has none."""
    found: list[tuple[str, Import]] = []
    for task in home.tasks(faults={}):
        with suppress(DatabaseRefusal, sqlite3.DatabaseError), home.records(task) as db:
            found += ((task.name, each) for each in all_imports(db))
    found.sort(key=lambda pair: pair[1].time or "")
    numbers = home.store().number_imports([each.token for _, each in found])
    return sorted(Listed(numbers[each.token], task, each) for task, each in found)


def numbers_of(home: Home, tokens: Collection[str]) -> dict[str, int]:
    """Older imports that have no number yet get theirs first."""
    if len(known := home.store().import_numbers(tokens)) == len(set(tokens)):
        return known
    return {each.made.token: each.number for each in listed_imports(home)}


def find_import(home: Home, number: int) -> Listed:
    found = next((each for each in listed_imports(home) if each.number == number), None)
    if found is None or found.made.is_undone:
        cause = f"Import {number} is undone already" if found else f"There is no import {number}"
        raise Refusal(f"{cause}. Nothing changed. See `nightfleet agent imports`.")
    return found
