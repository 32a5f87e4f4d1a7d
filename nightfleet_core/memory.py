"""Hands memory back to the system. Freed memory stays, with another C library than glibc."""

import ctypes
import mmap
import sys
from typing import Any

_M_ARENA_MAX = -8
_libc: Any = ctypes.CDLL(None) if sys.platform == "linux" else None


def share_one_heap() -> None:
    """Or each thread keeps the most that it ever used. Call it before any starts."""
    if hasattr(_libc, "mallopt"):
        _libc.mallopt(_M_ARENA_MAX, 1)


def unmap_pages(array: Any) -> None:
    """Those of the file that an array lies in, if it does. They come back when they are read."""
    while hasattr(array, "base"):
        array = array.base
    if isinstance(array, memoryview) and isinstance(array.obj, mmap.mmap) and array.readonly:
        array.obj.madvise(mmap.MADV_DONTNEED)


def give_back() -> None:
    if hasattr(_libc, "malloc_trim"):
        _libc.malloc_trim(0)
