"""Who enrolled, revoked, changed a job or rolled back, and when."""

import getpass
import os
import time
from dataclasses import dataclass
from pathlib import Path

from sqlite_utils import Database, Migrations

from nightfleet_core.storage.database import open_database

# Apart from the nights' database, so that a login never wakes the rules.
ACCESS_FILE = "access.db"

migrations = Migrations("audit")


@migrations()
def create_audit(db: Database) -> None:
    db.table("audit").create({"at": float, "who": str, "action": str, "subject": str})


@dataclass(frozen=True)
class Entry:
    at: float
    who: str
    action: str
    subject: str


def record(folder: Path, action: str, subject: str, who: str | None = None) -> None:
    """Without `who`, it was whoever runs this command."""
    with open_database(folder / ACCESS_FILE, migrations) as db:
        entry = time.time(), who or _shell_user(), action, subject
        db.execute("insert into audit values (?, ?, ?, ?)", entry)


def entries(folder: Path, limit: int) -> list[Entry]:
    """Newest first."""
    with open_database(folder / ACCESS_FILE, migrations) as db:
        rows = db.execute("select * from audit order by rowid desc limit ?", [limit])
        return [Entry(*row) for row in rows]


def _shell_user() -> str:
    try:
        return f"{os.environ.get('SUDO_USER') or getpass.getuser()} (shell)"
    except (KeyError, OSError):  # a container's user often has no name
        return f"user {os.getuid()} (shell)"
