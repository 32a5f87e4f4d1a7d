"""`agent forget` erases a household down to its bytes, and `readmit` lets a new tenant in."""

import sqlite3
from contextlib import suppress
from datetime import date

from sqlite_utils import Database

from edge_agent.home import Home
from nightfleet_core.errors import Refusal
from nightfleet_core.plugins import AnyTask, find_task, installed
from nightfleet_core.storage.database import transaction


def forget(home: Home, household: str, village: str | None = None) -> int:
    """Return how many records went. It is barred from later imports even if none did."""
    erased, hindrance = 0, None
    for task in _with_households():
        with home.records(task) as db:
            db.execute("pragma secure_delete = on")
            with transaction(db):
                erased += task.forget(db, household, **{"village": village} if village else {})
            _drop_answers(home)
            hindrance = _scrub(db) or hindrance
    if hindrance:
        raise Refusal(
            f"The household's {erased:,} records are deleted, and imports leave it out. But old "
            f"copies of their bytes are still on the disk, because {hindrance}, run this again."
        )
    return erased


def readmit(home: Home, household: str, village: str | None, since: date) -> None:
    was_barred = False
    for task in _with_households():
        with home.records(task) as db, transaction(db):
            was_barred |= task.upkeep.readmit(db, household, village, since)
    if not was_barred:
        raise Refusal(f'The household "{household}" was not forgotten here. Nothing changed.')


def _with_households() -> list[type[AnyTask]]:
    return [task for task in map(find_task, installed("task")) if task.protects]


def _drop_answers(home: Home) -> None:
    outputs = (home.folder / each.file for each in home.settings().current.outputs if each.file)
    for path in (home.report_file, *outputs):  # which may name the household
        path.unlink(missing_ok=True)
    with suppress(OSError):
        home.note_import()


def _scrub(db: Database) -> str | None:
    """Pages that were split or freed earlier still hold copies. Return what stood in the way."""
    try:
        db.vacuum()
        is_read = db.execute("pragma wal_checkpoint(truncate)").fetchone()[0]
    except sqlite3.OperationalError as error:
        return (
            f"the database could not be written anew ({error}). When the disk has room for two "
            "copies of it, and no import runs"
        )
    return "another program is reading the database. When it has finished" if is_read else None
