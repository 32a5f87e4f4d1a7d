"""`agent forget` erases a household down to its bytes, and `readmit` lets a new tenant in.

Both go on the device's list, and each task's database names the entries that it has had. So one
that is new, or is an older copy, gets the others, and a new tenant's records are never erased by
the old tenant's entry a second time.
"""

import logging
import sqlite3
from collections.abc import Iterable
from contextlib import suppress
from datetime import date
from typing import NamedTuple

from sqlite_utils import Database

from edge_agent.home.folder import Home
from edge_agent.home.forgotten_list import ForgottenEntry, ForgottenList
from nightfleet_core.errors import Refusal
from nightfleet_core.plugins import AnyTask, find_task, installed
from nightfleet_core.records.wording import counted
from nightfleet_core.storage.database import transaction
from nightfleet_core.tables.notes import quoted

log = logging.getLogger(__name__)

_DONE = "_forgets"


class Unfinished(Refusal):
    """A forget that deleted the records, but must be run again to leave no trace."""


class Forgotten(NamedTuple):
    """What a forget has erased."""

    records: int
    ids: list[str]  # each spelling under which they were stored
    alike: list[str]  # villages that are spelled like its own, and keep a household of that id

    @property
    def whose(self) -> str:
        return f" of {', '.join(map(quoted, self.ids))}" if self.ids else ""


def forget(home: Home, household: str, village: str | None = None) -> Forgotten:
    """Return what went. It is barred from later imports even if nothing did."""
    erased, ids, hindrance, unlisted = 0, set[str](), None, None
    alike: list[str] = []
    for task in _with_households():
        with home.records(task) as db:
            catch_up(home, task, db)
            with transaction(db):
                ids.update(task.upkeep.ids_of(db, household, village))
                erased += _erase(task, db, household, village)
                its = village or task.upkeep.village_of_forgotten(db, household)
                alike += task.upkeep.villages_alike(db, household, its) if its else []
                settled = [
                    id_
                    for id_, each in _pending(home, task, db).items()
                    if each.household == household and each.village in (None, its)
                ]
                try:
                    entry = ForgottenEntry(task=task.name, household=household, village=its)
                    settled.append(ForgottenList(home).add(entry))
                except (OSError, Refusal) as error:  # which must not keep the records here
                    unlisted = str(error).rstrip(".")
                _mark_done(db, settled)
            home.note_forgetting(task.name)
            hindrance = _scrub(db) or hindrance
    gone = Forgotten(erased, sorted(ids), alike)
    done = f"Deleted {counted(erased)}{gone.whose}, and imports leave the household out."
    if hindrance:
        raise Unfinished(
            f"{done} But old copies of their bytes are still on the disk, because {hindrance}, "
            "run this again."
        )
    if unlisted:
        raise Unfinished(
            f"{done} But a restore would bring it back, because the list of forgotten households "
            f"could not be written ({unlisted}). Mend that, and run this again."
        )
    return gone


def readmit(home: Home, household: str, village: str | None, since: date) -> None:
    was_barred = False
    for task in _with_households():
        with home.records(task) as db:
            catch_up(home, task, db)
            with transaction(db):
                if task.upkeep.readmit(db, household, village, since):
                    its = village or task.upkeep.village_of_forgotten(db, household)
                    if earlier := task.upkeep.count_before(db, household, its, since):
                        raise Refusal(
                            f"An earlier readmit let in {counted(earlier)} of this household from "
                            f"before {since}. Nothing changed. To erase them, run `nightfleet "
                            "agent forget` again, then this, and import the later records again."
                        )
                    entry = ForgottenEntry(
                        task=task.name, household=household, village=its, since=since
                    )
                    _mark_done(db, [ForgottenList(home).add(entry)])
                    was_barred = True
    if not was_barred:
        raise Refusal(f'The household "{household}" was not forgotten here. Nothing changed.')


def _with_households() -> list[type[AnyTask]]:
    return [task for task in map(find_task, installed("task")) if task.protects]


def _erase(task: type[AnyTask], db: Database, household: str, village: str | None) -> int:
    db.execute("pragma secure_delete = on")
    return task.forget(db, household, **{"village": village} if village else {})


def _mark_done(db: Database, ids: Iterable[str]) -> None:
    db.execute(f"create table if not exists {_DONE} (id text primary key) without rowid")
    db.conn.executemany(f"insert or ignore into {_DONE} values (?)", zip(ids, strict=True))


def _pending(home: Home, task: type[AnyTask], db: Database) -> dict[str, ForgottenEntry]:
    """Oldest first. An entry that comes late brings its household's later ones with it."""
    listed = ForgottenList(home)
    if not task.protects or not (ids := listed.ids()):
        return {}
    rows = db.execute(f"select id from {_DONE}") if db[_DONE].exists() else ()
    done = {id_ for (id_,) in rows}
    found: dict[str, ForgottenEntry] = {}
    households = set()
    for id_, entry in listed.entries().items() if ids - done else ():
        if entry.task == task.name and (id_ not in done or _whom(entry) in households):
            found[id_] = entry
            households.add(_whom(entry))
    return found


def apply_pending(home: Home, task: type[AnyTask], db: Database) -> int:
    """Return how many records went. The caller holds the transaction.

    An entry that the task refuses, as for a village that has not been imported yet, waits.
    """
    erased, waiting = 0, set()
    for id_, entry in _pending(home, task, db).items():
        if _whom(entry) in waiting:
            continue
        try:
            if entry.since is None:
                erased += _erase(task, db, entry.household, entry.village)
            else:
                task.upkeep.readmit(db, entry.household, entry.village, entry.since)
        except Refusal:
            waiting.add(_whom(entry))
        else:
            _mark_done(db, [id_])
    return erased


def unsettled(home: Home, task: type[AnyTask], db: Database) -> list[str]:
    """Forgotten households that may have records here, since their village is in doubt."""
    waiting = _pending(home, task, db).values()
    return [each.household for each in waiting if each.village is None and each.since is None]


def catch_up(home: Home, task: type[AnyTask], db: Database) -> int:
    if not _pending(home, task, db):
        return 0
    with transaction(db):
        erased = apply_pending(home, task, db)
    if erased:
        leave_no_trace(home, task, db)
    return erased


def catch_all_up(home: Home) -> int:
    """A database that fails is passed over: it is caught up before any night or import."""
    erased = 0
    for task in home.tasks(faults={}):
        with suppress(Refusal, OSError, sqlite3.Error), home.records(task) as db:
            erased += catch_up(home, task, db)
    return erased


def leave_no_trace(home: Home, task: type[AnyTask], db: Database) -> None:
    home.note_forgetting(task.name)
    if hindrance := _scrub(db):
        log.warning("A forgotten household's bytes remain: %s, forget it again.", hindrance)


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


def _whom(entry: ForgottenEntry) -> tuple[str, str | None]:
    return entry.household, entry.village
