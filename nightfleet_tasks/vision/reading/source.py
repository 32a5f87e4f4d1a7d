"""Tells the formats apart."""

import gzip
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nightfleet_core.errors import Refusal
from nightfleet_tasks.vision.reading.found import Found, Unreadable
from nightfleet_tasks.vision.reading.idx import is_idx, read_idx
from nightfleet_tasks.vision.reading.npz import read_npz

_DAMAGE = (EOFError, gzip.BadGzipFile, tarfile.TarError, zipfile.BadZipFile, zlib.error)


@contextmanager
def open_images(path: Path) -> Iterator[Found]:
    """Class folders are decoded as they are used, so a refusal may come from within the block."""
    try:
        found = _read(path)
        if not len(found.train.labels):
            raise Unreadable("it holds no images to train on. Check the path.")
        yield found
    except Unreadable as fault:
        raise Refusal(f"Cannot read {path}: {fault}") from fault
    except _DAMAGE as error:
        raise Refusal(f"Cannot read {path}: it is damaged ({error}). Copy it again.") from error


def _read(path: Path) -> Found:
    if path.is_dir():
        return read_idx([file for file in path.iterdir() if is_idx(file)])
    return read_npz(path)
