"""Carries the list of forgets and readmissions out in a task's database, each entry once.

The database names the entries that it has had. So one that is new, or is an older copy, gets the
others, and a new tenant's records are never erased by the old tenant's entry a second time.
"""

import logging
import sqlite3
from collections.abc import Iterable
from contextlib import suppress

from sqlite_utils import Database

from edge_agent.home.folder import Home
from edge_agent.home.forgotten_list import Entry, ForgottenList
from nightfleet_core.errors import Refusal
from nightfleet_core.plugins import AnyTask
from nightfleet_core.storage.database import transaction

log = logging.getLogger(__name__)

_DONE = "_forgets"


def erase(task: type[AnyTask], db: Database, household: str, village: str | None) -> int:
    db.execute("pragma secure_delete = on")
    return task.forget(db, household, **{"village": village} if village else {})


def mark_done(db: Database, ids: Iterable[str]) -> None:
    db.execute(f"create table if not exists {_DONE} (id text primary key) without rowid")
    db.conn.executemany(f"insert or ignore into {_DONE} values (?)", zip(ids, strict=True))


def pending(home: Home, task: type[AnyTask], db: Database) -> dict[str, Entry]:
    """Oldest first. An entry that comes late brings its household's later ones with it."""
    listed = ForgottenList(home)
    if not task.protects or not (ids := listed.ids()):
        return {}
    done = (
        {id_ for (id_,) in db.execute(f"select id from {_DONE}")} if db[_DONE].exists() else {*()}
    )
    found: dict[str, Entry] = {}
    households = set()
    for id_, entry in listed.entries().items() if ids - done else ():
        if entry.task == task.name and (id_ not in done or _whom(entry) in households):
            found[id_] = entry
            households.add(_whom(entry))
    return found


def replay(home: Home, task: type[AnyTask], db: Database) -> int:
    """Return how many records went. The caller holds the transaction.

    An entry that the task refuses, as for a village that has not been imported yet, waits.
    """
    erased, waiting = 0, set()
    for id_, entry in pending(home, task, db).items():
        if _whom(entry) in waiting:
            continue
        try:
            if entry.since is None:
                erased += erase(task, db, entry.household, entry.village)
            else:
                task.upkeep.readmit(db, entry.household, entry.village, entry.since)
        except Refusal:
            waiting.add(_whom(entry))
        else:
            mark_done(db, [id_])
    return erased


def unsettled(home: Home, task: type[AnyTask], db: Database) -> list[str]:
    """Forgotten households that may have records here, since their village is in doubt."""
    waiting = pending(home, task, db).values()
    return [each.household for each in waiting if each.village is None and each.since is None]


def catch_up(home: Home, task: type[AnyTask], db: Database) -> int:
    if not pending(home, task, db):
        return 0
    with transaction(db):
        erased = replay(home, task, db)
    if erased:
        leave_no_trace(home, db)
    return erased


def catch_all_up(home: Home) -> int:
    """A database that fails is passed over: it is caught up before any night or import."""
    erased = 0
    for task in home.tasks(faults={}):
        with suppress(Refusal, OSError, sqlite3.Error), home.records(task) as db:
            erased += catch_up(home, task, db)
    return erased


def leave_no_trace(home: Home, db: Database) -> None:
    home.note_forgetting()
    if hindrance := scrub(db):
        log.warning("A forgotten household's bytes remain: %s, forget it again.", hindrance)


def scrub(db: Database) -> str | None:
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


def _whom(entry: Entry) -> tuple[str, str | None]:
    return entry.household, entry.village
