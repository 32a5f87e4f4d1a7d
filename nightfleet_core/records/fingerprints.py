"""Knows a file by its bytes, so that a copy, a touch or a restore is no news."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from nightfleet_core.tables.options import ReadOptions

_BLOCK_BYTES = 1 << 20
_TIME_OPTIONS = {"timezone", "date_order", "hours"}


@dataclass(frozen=True)
class Fingerprint:
    path: Path
    size: int
    digest: str
    options: str  # as the user gave them
    zone: str | None  # in which its times were read, which may be a job's
    content: str  # the same for two readings that differ only in how they take its times

    @classmethod
    def of(cls, path: Path, given: ReadOptions, zone: str | None) -> "Fingerprint":
        size, digest = _digest_of_folder(path) if path.is_dir() else _digest(path)
        but_times = given.model_dump_json(exclude_defaults=True, exclude=_TIME_OPTIONS)
        options = given.model_dump_json(exclude_defaults=True)
        return cls(path, size, digest, options, zone, f"{digest} {but_times}")

    @property
    def source(self) -> str:
        return source_of(self.path)

    def starts_with(self, size: int, digest: str) -> bool:
        """Whether this file is that one, perhaps with more at its end."""
        if digest == self.digest:
            return True
        return size < self.size and self.path.is_file() and _digest(self.path, size)[1] == digest


def source_of(path: Path) -> str:
    """A file's whole name as text, whatever bytes it is made of."""
    return os.fsencode(path.absolute()).decode(errors="replace")


def _digest(path: Path, most: int | None = None) -> tuple[int, str]:
    digest, size = hashlib.sha256(), 0
    left = path.stat().st_size if most is None else most
    with path.open("rb") as file:
        while block := file.read(min(_BLOCK_BYTES, left - size)):
            digest.update(block)
            size += len(block)
    return size, digest.hexdigest()


def _digest_of_folder(folder: Path) -> tuple[int, str]:
    """The names count too, since a set of images has its classes in them."""
    digest, total = hashlib.sha256(), 0
    for path in sorted(folder.rglob("*")):
        if path.is_file() and os.access(path, os.R_OK):
            size, its = _digest(path)
            digest.update(os.fsencode(path.relative_to(folder)) + its.encode())
            total += size
    return total, digest.hexdigest()
