"""Tells a fault of the disk from any other error, and puts it in words."""

import errno
import shutil
import sqlite3
from pathlib import Path

from nightfleet_core.storage.database import DatabaseRefusal

FULL_BELOW_BYTES = 2**20

_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EIO)
_WRITE_CODES = (
    *(sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR),
    *(sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN),
)
_DAMAGE_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def is_disk_fault(error: BaseException | None) -> bool:
    """Whether the disk is full, read-only or failing, or a database on it is damaged."""
    if error is None:
        return False
    if isinstance(error, OSError) and error.errno in _DISK_ERRORS:
        return True
    return _code_of(error) in (*_WRITE_CODES, *_DAMAGE_CODES) or is_disk_fault(error.__cause__)


def is_damage(error: BaseException) -> bool:
    """Whether a database is damaged, which no wait will mend."""
    cause = error.__cause__ if isinstance(error, DatabaseRefusal) else error
    return _code_of(cause) in _DAMAGE_CODES


def is_busy(error: BaseException) -> bool:
    """Whether another program has held a database's lock for too long."""
    return sqlite3.SQLITE_BUSY in (_code_of(error), _code_of(error.__cause__))


def free_bytes(folder: Path) -> int:
    return shutil.disk_usage(folder).free


def describe_fault(error: BaseException, folder: Path) -> str:
    """One sentence on a fault that `is_disk_fault` knows. The caller adds what to do."""
    cause = error.__cause__ or error
    words = cause.strerror if isinstance(cause, OSError) else str(cause)
    if is_damage(error):
        return f"A database in {folder} is damaged ({words})."
    if free_bytes(folder) < FULL_BELOW_BYTES:
        return f"The disk that holds {folder} is full."
    return f"Cannot write to {folder} ({words})."


def _code_of(error: BaseException | None) -> int | None:
    code: int | None = getattr(error, "sqlite_errorcode", None)
    return code and code & 0xFF  # the rest only says which kind of it
