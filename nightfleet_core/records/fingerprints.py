"""Knows a file by its bytes, so that a copy, a touch or a restore is no news."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from nightfleet_core.tables.options import ReadOptions

_BLOCK_BYTES = 1 << 20


@dataclass(frozen=True)
class Fingerprint:
    """A file's size and digest, with the options under which it is read."""

    path: Path
    size: int
    digest: str
    options: str  # as the user gave them
    zone: str | None  # in which its times were read, which may be a job's

    @classmethod
    def of(cls, path: Path, given: ReadOptions, zone: str | None) -> "Fingerprint":
        size, digest = _digest_of_folder(path) if path.is_dir() else _digest(path)
        return cls(path, size, digest, given.model_dump_json(exclude_defaults=True), zone)

    @property
    def source(self) -> str:
        return source_of(self.path)

    def beginnings(self, sizes: Iterable[int]) -> set[str]:
        """The digests of this file, and of its first bytes up to each of these sizes."""
        found, digest = {self.digest}, hashlib.sha256()
        if (shorter := {size for size in sizes if size < self.size}) and self.path.is_file():
            with self.path.open("rb") as file:
                for size in sorted(shorter):
                    while block := file.read(min(_BLOCK_BYTES, size - file.tell())):
                        digest.update(block)
                    found.add(digest.hexdigest())
        return found

    def reads_same_part(self, source: str, options: str) -> bool:
        """Another sheet is other records. So is another station from another column or file."""
        ours, theirs = map(ReadOptions.model_validate_json, (self.options, options))
        is_elsewhere = source != self.source or ours.column != theirs.column
        stations = {ours.station, theirs.station} - {None}
        return ours.sheet == theirs.sheet and not (len(stations) > 1 and is_elsewhere)

    def copy_beginning(self, size: int, folder: Path) -> Path:
        """Under the same name, which a reader may go by."""
        with self.path.open("rb") as file, (path := folder / self.path.name).open("wb") as copy:
            while block := file.read(min(_BLOCK_BYTES, size - file.tell())):
                copy.write(block)
        return path


def source_of(path: Path) -> str:
    """A file's whole name as text, whatever bytes it is made of."""
    return os.fsencode(path.absolute()).decode(errors="replace")


def _digest(path: Path) -> tuple[int, str]:
    digest, size = hashlib.sha256(), 0
    left = path.stat().st_size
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
