"""Keeps a task's database open from one question to the next, if that comes within a second."""

import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from sqlite_utils import Database

from edge_agent.home.folder import Home
from nightfleet_core.plugins import AnyTask
from nightfleet_core.storage.database import is_read_only

# No longer, since the file alone lacks the newest commits while any connection is open.
LINGER_SECONDS = 1.0
_CACHE_KIB = 512

_Stamp = tuple[int, int] | None


class _Idle(NamedTuple):
    db: Database
    stamp: _Stamp
    until: float


class Readers:
    """Lends each question a connection. SQLite shows it every commit, from any process."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._idle: dict[str, _Idle] = {}
        self._lock = threading.Lock()
        self._is_closing = False

    @contextmanager
    def of(self, task: AnyTask) -> Iterator[Database]:
        stamp = self._stamp_of(task)
        with self._lock:
            idle = self._idle.pop(task.name, None)
        if idle and idle.stamp == stamp:
            db = idle.db
        else:
            if idle:
                idle.db.close()
            db = self._home.records(task)
            db.execute(f"pragma cache_size = -{_CACHE_KIB}")
        is_kept = False
        try:
            yield db
            is_kept = bool(stamp) and self._keep(task, db, stamp)
        finally:
            if not is_kept:
                db.close()

    def _stamp_of(self, task: AnyTask) -> _Stamp:
        """It changes if the file is moved aside or a copy is put back, which SQLite would miss."""
        with suppress(OSError):
            found = self._home.records_file(task.name).stat()
            return found.st_ino, found.st_mtime_ns
        return None

    def _keep(self, task: AnyTask, db: Database, stamp: _Stamp) -> bool:
        if db.conn.in_transaction or is_read_only(db):  # either would show no later change
            return False
        idle = _Idle(db, stamp, time.monotonic() + LINGER_SECONDS)
        with self._lock:
            if not self._is_closing:
                threading.Thread(target=self._close_in_time, daemon=True).start()
                self._is_closing = True
            return self._idle.setdefault(task.name, idle) is idle

    def _close_in_time(self) -> None:
        is_needed = True
        while is_needed:
            time.sleep(LINGER_SECONDS / 2)
            with self._lock:
                due = [name for name, each in self._idle.items() if each.until < time.monotonic()]
                closing = [self._idle.pop(name).db for name in due]
                is_needed = self._is_closing = bool(self._idle)
            for db in closing:
                with suppress(sqlite3.Error):
                    db.close()
