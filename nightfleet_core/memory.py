"""Has glibc hand freed memory back to the system. With another C library, it does nothing."""

import ctypes
import sys
from typing import Any

_M_ARENA_MAX = -8
_libc: Any = ctypes.CDLL(None) if sys.platform == "linux" else None


def share_one_heap() -> None:
    """Or each thread keeps the most that it ever used. Call it before any starts."""
    if hasattr(_libc, "mallopt"):
        _libc.mallopt(_M_ARENA_MAX, 1)


def give_back() -> None:
    if hasattr(_libc, "malloc_trim"):
        _libc.malloc_trim(0)
