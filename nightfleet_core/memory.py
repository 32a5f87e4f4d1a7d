"""Says when freed memory goes back to the system. Only glibc listens."""

import ctypes
import mmap
import sys
from typing import Any

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_LARGEST_REUSED_BYTES = 8 * 2**20
_libc: Any = ctypes.CDLL(None) if sys.platform == "linux" else None


def share_one_heap() -> None:
    """Or each thread keeps the most that it ever used. Call it before any starts."""
    if hasattr(_libc, "mallopt"):
        _libc.mallopt(_M_ARENA_MAX, 1)


def reuse_freed_arrays() -> None:
    """Or glibc returns each array of a round, and the next one pays for new pages."""
    if hasattr(_libc, "mallopt"):
        _libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_REUSED_BYTES)
        _libc.mallopt(_M_TRIM_THRESHOLD, 2 * _LARGEST_REUSED_BYTES)


def unmap_pages(array: Any) -> None:
    """Those of the file that an array lies in, if it does. They come back when they are read."""
    while hasattr(array, "base"):
        array = array.base
    if isinstance(array, memoryview) and isinstance(array.obj, mmap.mmap) and array.readonly:
        array.obj.madvise(mmap.MADV_DONTNEED)


def give_back() -> None:
    if hasattr(_libc, "malloc_trim"):
        _libc.malloc_trim(0)
