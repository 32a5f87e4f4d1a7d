"""A table's columns, and the stored numbers of its rows."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from nightfleet_core.values import Array
from nightfleet_tasks.arrays.records import hash_of

DEVICE = "device"  # the column by which `simulate` deals the rows
LARGEST = 1e15


@dataclass(frozen=True)
class Columns:
    """The columns that a `TableTask` names."""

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


def unpacked(packed: Iterable[bytes], columns: Columns) -> Array:
    """Stored numbers, with a row's features and then its target on each line."""
    return np.frombuffer(b"".join(packed), "<f8").reshape(-1, len(columns.features) + 1)
