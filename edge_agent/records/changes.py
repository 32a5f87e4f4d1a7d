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
from nightfleet_core.records.upkeep import Doubt, Renaming, Selection, Subject
from nightfleet_core.storage.database import DatabaseRefusal, transaction

Result = TypeVar("Result")


class Listed(NamedTuple):
    """An import, with its task and the number by which `agent undo` knows it."""

    number: int
    task: str
    made: Import
    replaced: int  # known records that it gave other values


class Accepted(NamedTuple):
    """What `agent accept` takes in of the records that were set aside, and what it cannot."""

    records: int
    among: list[Doubt]  # the doubts that this settles, wholly or in part
    ahead: list[Doubt]  # those of the selection that stay, since their days are still to come


def listed_imports(home: Home) -> list[Listed]:
    """Oldest first, with those that were undone. A task whose records do not open has none."""
    found: list[tuple[str, Import, int]] = []
    for task in home.tasks(faults={}):
        with suppress(DatabaseRefusal, sqlite3.DatabaseError), home.records(task) as db:
            replaced = imports.corrections(db)
            found += ((task.name, each, replaced.get(each.id, 0)) for each in all_imports(db))
    found.sort(key=lambda entry: entry[1].time or "")
    numbers = home.store().number_imports([each.token for _, each, _ in found])
    return sorted(Listed(numbers[each.token], task, each, count) for task, each, count in found)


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
            self.home.note_import(self.task.name)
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


def renamings(home: Home, name: str) -> list[Renaming]:
    with home.records(task := _with_records(home, name)) as db:
        return task.upkeep.renamings(db)


def lifting(home: Home, name: str, subject: Subject, old: str) -> Change[Renaming]:
    task = _with_records(home, name)
    return Change(home, task, lambda db: task.upkeep.lift_renaming(db, subject, old))


def accepting(home: Home, name: str, selection: Selection) -> Change[Accepted]:
    task = _with_records(home, name)

    def act(db: Database) -> Accepted:
        before = task.upkeep.doubts(db)
        records = task.upkeep.accept(db, selection)
        task.upkeep.tidy(db)
        left = set(task.upkeep.doubts(db))
        chosen = [each for each in before if _touches(selection, each)]
        settled = [each for each in chosen if each not in left]
        return Accepted(records, settled, [each for each in chosen if each.is_ahead])

    return Change(home, task, act)


def _touches(selection: Selection, doubt: Doubt) -> bool:
    place = selection.station or selection.village
    return (
        (place is None or doubt.subject in (place, ""))
        and str(selection.first or "0") <= (doubt.last or "9")[:10]
        and (doubt.first or "0")[:10] <= str(selection.last or "A")
    )


def _with_records(home: Home, name: str) -> type[AnyTask]:
    if (task := find_task(name)) not in home.tasks(faults={}):
        raise Refusal(f"This device has no records for {name}. Nothing changed.")
    return task
