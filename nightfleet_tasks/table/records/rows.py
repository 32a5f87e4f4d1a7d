"""A table's columns, and its rows as arrays."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from nightfleet_core.values import Array

DEVICE = "device"  # the column by which `simulate` deals the rows
LARGEST = 1e15


@dataclass(frozen=True)
class Columns:
    features: tuple[str, ...]
    target: str
    classes: tuple[str, ...]

    @property
    def mark(self) -> int:
        """Rows that were imported under other columns are kept, but not used."""
        return hash_of(repr(self).encode())

    @property
    def measured(self) -> tuple[str, ...]:
        """The columns of numbers."""
        return self.features if self.classes else (*self.features, self.target)


@dataclass(frozen=True)
class Rows:
    keys: Array  # a hash of each, which decides whether it is held out
    devices: Array
    features: Array  # NaN where one is missing
    targets: Array  # a number, or the place of a class

    @classmethod
    def joined(cls, parts: Iterable["Rows"]) -> "Rows":
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def __len__(self) -> int:
        return len(self.keys)

    def take(self, which: Array) -> "Rows":
        return Rows(*(column[which] for column in vars(self).values()))


def unpacked(packed: Iterable[bytes], columns: Columns) -> Array:
    """Stored numbers, with a row's features and then its target on each line."""
    return np.frombuffer(b"".join(packed), "<f8").reshape(-1, len(columns.features) + 1)


def hash_of(data: bytes) -> int:
    return int.from_bytes(hashlib.sha256(data).digest()[:7])
