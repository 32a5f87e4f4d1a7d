"""Who enrolled, revoked, changed a job or rolled back, and when."""

import getpass
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sqlite_utils import Database, Migrations

from nightfleet_core.storage.database import open_database, transaction

# Apart from the nights' database, so that a login never wakes the rules.
ACCESS_FILE = "access.db"
MAX_ENTRIES = 100_000
MAX_SUBJECT_LENGTH = 500

# A stranger can cause these, so they make way for each other and not for an operator's acts.
WRONG_PASSWORD, MAX_WRONG_PASSWORDS = "gave a wrong password", 1000

migrations = Migrations("audit")


@migrations()
def create_audit(db: Database) -> None:
    db.table("audit").create({"at": float, "who": str, "action": str, "subject": str})


@dataclass(frozen=True)
class Entry:
    """One line of the audit log: who did what, and when."""

    number: int
    at: float
    who: str
    action: str
    subject: str


def record(
    folder: Path, action: str, subject: str, who: str | None = None, at: float | None = None
) -> None:
    """Without `who`, it was whoever runs this command. The oldest entries make way."""
    record_all(folder, action, [subject], who, at)


def record_all(
    folder: Path,
    action: str,
    subjects: Sequence[str],
    who: str | None = None,
    at: float | None = None,
) -> None:
    if not subjects:
        return
    head = at or time.time(), who or shell_user(), action
    rows = ((*head, subject[:MAX_SUBJECT_LENGTH]) for subject in subjects)
    with open_database(folder / ACCESS_FILE, migrations) as db, transaction(db):
        db.conn.executemany("insert into audit values (?, ?, ?, ?)", rows)
        is_wrong = action == WRONG_PASSWORD
        db.execute(
            "delete from audit where rowid in (select rowid from audit where (action = ?) = ? "
            "order by rowid desc limit -1 offset ?)",
            [WRONG_PASSWORD, is_wrong, MAX_WRONG_PASSWORDS if is_wrong else MAX_ENTRIES],
        )


def entries(
    folder: Path, limit: int, before: int | None = None, find: str = "", action: str = ""
) -> list[Entry]:
    """The newest entries, or those that are older than the one with the number `before`.

    Each holds the text `find`, and is of that `action` if one is given.
    They go by time and not by number, since a restore writes earlier removals late.
    """
    query = (
        "select rowid, * from audit where (not :before or (at, rowid) < "
        "(select at, rowid from audit where rowid = :before)) and :action in ('', action) "
        "and (:find = '' or instr(casefold(who || ' ' || action || ' ' || subject), :find)) "
        "order by at desc, rowid desc limit :limit"
    )
    values = {"before": before or 0, "limit": limit, "find": find.casefold(), "action": action}
    with open_database(folder / ACCESS_FILE, migrations) as db:
        db.conn.create_function("casefold", 1, str.casefold)  # SQLite's lower() knows only ASCII
        return [Entry(*row) for row in db.execute(query, values)]


def actions(folder: Path) -> list[str]:
    """Each kind of act that the log holds."""
    with open_database(folder / ACCESS_FILE, migrations) as db:
        return [each for (each,) in db.execute("select distinct action from audit order by 1")]


def shell_user() -> str:
    try:
        return f"{os.environ.get('SUDO_USER') or getpass.getuser()} (shell)"
    except (KeyError, OSError):  # a container's user often has no name
        return f"user {os.getuid()} (shell)"
