"""Opens SQLite the one way that every database here needs."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlite_utils import Database, Migrations

from nightfleet_core.errors import Refusal

_BUSY_SECONDS = 30


class DatabaseRefusal(Refusal):
    """The database does not open, whatever it may hold."""


def open_database(path: Path | None, migrations: Migrations) -> Database:
    """Open a database and bring it up to date. Without a path it lives in memory.

    The connection may pass between threads; its owner keeps them from using it at once.
    """
    if path is not None and not path.exists():
        path.touch(mode=0o600)  # SQLite gives its side files the same mode
    try:
        connection = sqlite3.connect(
            path or ":memory:", timeout=_BUSY_SECONDS, check_same_thread=False
        )
        db = Database(connection, execute_plugins=False)
        if path is not None:
            # WAL lets a device serve during a long import. Only FULL outlasts a power cut.
            db.enable_wal()
            db.execute("pragma synchronous = full")
        _migrate(db, migrations, path)
    except sqlite3.DatabaseError as error:
        raise DatabaseRefusal(
            f"Cannot open the database {path}: {error}. Check the disk and the file's "
            "permissions; if it is damaged, put back a copy."
        ) from error
    return db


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


def _migrate(db: Database, migrations: Migrations, path: Path | None) -> None:
    known = {step.name for step in migrations.pending(Database(memory=True, execute_plugins=False))}
    applied = {step.name for step in migrations.applied(db)}
    if applied - known:
        raise DatabaseRefusal(
            f"The database {path} was written by a newer nightfleet. It is unchanged. "
            "Upgrade nightfleet on this machine to open it."
        )
    if known - applied:
        with transaction(db):
            migrations.apply(db)
