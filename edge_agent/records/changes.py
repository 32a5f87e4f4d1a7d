"""The imports of a device, and what its owner does to stored records. Each can be tried first."""

import sqlite3
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from sqlite_utils import Database

from edge_agent.home.folder import Home
from nightfleet_core.errors import Refusal
from nightfleet_core.plugins import AnyTask, find_task
from nightfleet_core.records import imports, sourced
from nightfleet_core.records.imports import Import, all_imports
from nightfleet_core.records.upkeep import Selection, Subject
from nightfleet_core.storage.database import DatabaseRefusal, transaction

Result = TypeVar("Result")


class Listed(NamedTuple):
    """An import, with its task and the number by which `agent undo` knows it."""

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


@dataclass(frozen=True)
class Change(Generic[Result]):
    """A change to a task's stored records, which can be rehearsed before it is made."""

    home: Home
    task: type[AnyTask]
    act: Callable[[Database], Result]

    def rehearse(self) -> Result:
        with self.home.records(self.task) as db, transaction(db):
            result = self.act(db)
            db.conn.rollback()
        return result

    def make(self, announce: Callable[[Result], None] | None = None) -> Result:
        """`announce` hears the result before it is final, without the cost of a rehearsal."""
        with self.home.records(self.task) as db, transaction(db):
            result = self.act(db)
            if announce:
                announce(result)
            self.task.upkeep.tidy(db)
        with suppress(OSError):  # the change is made all the same
            self.home.note_import()
        return result


def undoing(home: Home, listed: Listed) -> Change[sourced.Undone]:
    task = find_task(listed.task)

    def act(db: Database) -> sourced.Undone:
        if not (tables := task.upkeep.tables(db)):
            raise Refusal(
                f"The task {task.name} does not keep the source of each record, so it cannot take "
                "an import back. Nothing changed."
            )
        return sourced.undo(db, tables, listed.made.id)

    return Change(home, task, act)


def removing(home: Home, name: str, selection: Selection) -> Change[int]:
    task = _with_records(home, name)

    def act(db: Database) -> int:
        if removed := task.upkeep.remove(db, selection):
            imports.note_removal(db)
        return removed

    return Change(home, task, act)


def renaming(home: Home, name: str, subject: Subject, old: str, new: str) -> Change[int]:
    task = _with_records(home, name)
    return Change(home, task, lambda db: task.upkeep.rename(db, subject, old, new))


def accepting(home: Home, name: str, selection: Selection) -> Change[int]:
    task = _with_records(home, name)
    return Change(home, task, lambda db: task.upkeep.accept(db, selection))


def _with_records(home: Home, name: str) -> type[AnyTask]:
    if (task := find_task(name)) not in home.tasks(faults={}):
        raise Refusal(f"This device has no records for {name}. Nothing changed.")
    return task
