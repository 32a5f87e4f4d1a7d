"""Opens SQLite the one way that every database here needs."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from sqlite_utils import Database, Migrations

from nightfleet_core.errors import Refusal
from nightfleet_core.storage.owner import touch

_BUSY_SECONDS = 30
_OLDEST_SQLITE = 3, 35  # for RETURNING, DROP COLUMN, and ON CONFLICT without a target
_NO_ROOM = (
    *(sqlite3.SQLITE_FULL, sqlite3.SQLITE_CANTOPEN),
    *(sqlite3.SQLITE_IOERR_SHMOPEN, sqlite3.SQLITE_IOERR_SHMSIZE),
)


class DatabaseRefusal(Refusal):
    """The database does not open, whatever it may hold."""


def open_database(path: Path | None, migrations: Migrations) -> Database:
    """Open a database and bring it up to date. Without a path it lives in memory.

    The connection may pass between threads; its owner keeps them from using it at once.
    """
    check_sqlite()
    if path is not None and not path.exists():
        touch(path, 0o600)  # SQLite gives its side files the same mode, and the same owner
    try:
        db = _connect(path)
        _migrate(db, migrations, path)
    except sqlite3.DatabaseError as error:
        raise DatabaseRefusal(
            f"Cannot open the database {path}: {error}. Check the disk and the file's "
            "permissions; if it is damaged, put back a copy."
        ) from error
    return db


def check_sqlite() -> None:
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        raise Refusal(
            f"This Python has SQLite {sqlite3.sqlite_version}, and nightfleet needs 3.35 or later. "
            "Nothing changed. Upgrade the system to Debian 12 or Ubuntu 22.04, or use a Python "
            "that brings its own SQLite, such as uv's or conda's."
        )


def is_read_only(db: Database) -> bool:
    """Whether it was opened on a full disk. It then shows no later change, so open it again."""
    return bool(db.execute("pragma query_only").fetchone()[0])


@contextmanager
def transaction(db: Database) -> Iterator[None]:
    """Like `db.atomic()`, but takes the write lock first.

    A transaction that reads before it writes would otherwise fail at once, without waiting, when
    another process wrote in between.
    """
    if db.conn.in_transaction:
        yield
        return
    db.conn.execute("begin immediate")
    try:
        yield
        db.conn.commit()
    finally:
        db.conn.rollback()


def check_database(db: Database) -> None:
    """Read every page, so that damage shows now and not in the middle of a night."""
    [finding] = db.execute("pragma quick_check(1)").fetchone()
    if finding != "ok":
        error = sqlite3.DatabaseError(finding.splitlines()[-1])
        error.sqlite_errorcode = sqlite3.SQLITE_CORRUPT
        raise error


def _connect(path: Path | None) -> Database:
    connection = sqlite3.connect(path or ":memory:", timeout=_BUSY_SECONDS, check_same_thread=False)
    try:
        db = Database(connection, execute_plugins=False)
        if path is not None:
            # WAL lets a device serve during a long import. Only FULL outlasts a power cut.
            db.enable_wal()
            db.execute("pragma synchronous = full")
    except sqlite3.OperationalError as error:
        connection.close()
        # Even to read, WAL must make a side file. Without a log, the main file holds everything.
        log = Path(f"{path}-wal")
        if (
            path is None
            or error.sqlite_errorcode not in _NO_ROOM
            or (log.exists() and log.stat().st_size)
        ):
            raise
        address = f"{path.resolve().as_uri()}?immutable=1"
        connection = sqlite3.connect(address, uri=True, check_same_thread=False)
        db = Database(connection, execute_plugins=False)
        db.execute("pragma query_only = true")
    return db


@cache
def _steps_of(migrations: Migrations) -> set[str]:
    return {step.name for step in migrations.pending(Database(memory=True, execute_plugins=False))}


def _migrate(db: Database, migrations: Migrations, path: Path | None) -> None:
    known = _steps_of(migrations)
    applied = {step.name for step in migrations.applied(db)}
    if applied - known:
        raise DatabaseRefusal(
            f"The database {path} was written by a newer nightfleet. It is unchanged. "
            "Upgrade nightfleet on this machine to open it."
        )
    if known - applied:
        with transaction(db):
            migrations.apply(db)
