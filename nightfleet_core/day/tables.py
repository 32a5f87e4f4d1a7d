"""The tables of scores and alarms. They lie in a task's database, so its backups hold them."""

from typing import TypeVar

from sqlite_utils import Database, Migrations

from nightfleet_core.values import Value

Note = TypeVar("Note", bound=Value)

migrations = Migrations("day")


@migrations()
def create_tables(db: Database) -> None:
    db.execute(
        """CREATE TABLE _makers (
            id INTEGER PRIMARY KEY, job TEXT NOT NULL, release INTEGER NOT NULL,
            model TEXT NOT NULL, UNIQUE (job, release, model))"""
    )
    db.execute(
        """CREATE TABLE _scores (
            day TEXT, part TEXT, maker INTEGER, sums TEXT NOT NULL,
            is_outdated INTEGER NOT NULL DEFAULT 0, PRIMARY KEY (day, part, maker)) WITHOUT ROWID"""
    )
    db.execute(
        """CREATE TABLE _alarms (
            id INTEGER PRIMARY KEY AUTOINCREMENT, subject TEXT NOT NULL, kind TEXT NOT NULL,
            since TEXT NOT NULL, until TEXT, text TEXT NOT NULL, told INTEGER NOT NULL DEFAULT 0,
            is_withdrawn INTEGER NOT NULL DEFAULT 0)"""
    )
    db.execute("CREATE UNIQUE INDEX _open_alarms ON _alarms (subject) WHERE until ISNULL")
    db.execute("CREATE TABLE _notes (name TEXT PRIMARY KEY, note TEXT NOT NULL) WITHOUT ROWID")


def has_tables(db: Database) -> bool:
    """A user's task gets them when its first release is served."""
    return bool(db.execute("SELECT 1 FROM sqlite_master WHERE name = '_notes'").fetchone())


def noted(db: Database, kind: type[Note]) -> Note | None:
    """The note of that class, in which a task's hooks remember how far they have come."""
    row = db.execute("SELECT note FROM _notes WHERE name = ?", [kind.__name__]).fetchone()
    return kind.model_validate_json(row[0]) if row else None


def keep_note(db: Database, note: Value) -> None:
    db.conn.execute(
        "INSERT INTO _notes VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET note = ?2 "
        "WHERE note != ?2",
        [type(note).__name__, note.model_dump_json()],
    )
