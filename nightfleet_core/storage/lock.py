"""Keeps two programs from running on one home. The kernel frees the lock of one that dies."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from nightfleet_core.errors import Refusal
from nightfleet_core.storage.owner import home_opener

_LOCK_FILE = "run.lock"


@contextmanager
def running_on(home: Path, program: str) -> Iterator[None]:
    with _opened(home) as file:
        # `is_running` holds the lock for an instant, which must not pass for a second program.
        for _ in range(10):
            if _try_lock(file, fcntl.LOCK_EX):
                yield
                return
            time.sleep(0.05)
    raise Refusal(
        f"Another {program} is already running on {home}. Stop it, or use another --home."
    )


def is_running(home: Path) -> bool:
    with _opened(home) as file:
        return not _try_lock(file, fcntl.LOCK_SH)


def _opened(home: Path) -> IO[str]:
    return open(home / _LOCK_FILE, "a", opener=home_opener)


def _try_lock(file: IO[str], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
