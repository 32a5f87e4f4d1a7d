"""Holds a night's examples in little memory, and unpacks them batch by batch."""

import math
from collections.abc import Iterator
from functools import cache

import numpy as np

from nightfleet_core.values import Array, Arrays

_FLAGS = ("history", "day", "slot", "place")  # which hold only 0 and 1

Shapes = dict[str, tuple[int, ...]]


class PackedExamples:
    """Examples at a sixth of their size: the flags as bits, and the rest as half floats."""

    def __init__(self, capacity: int) -> None:
        self.size = 0
        self._capacity = capacity
        self._flags: Shapes = {}
        self._numbers: Shapes = {}

    def extend(self, days: Iterator[Arrays]) -> None:
        for examples in days:
            flags = {name: examples.pop(name) > 0 for name in _FLAGS}
            bits = np.packbits(_side_by_side(flags), axis=1)
            # A stuck reader can log more trips than a half float holds.
            halves = np.minimum(_side_by_side(examples), 1e4).astype("f2").view("u2")
            if not self._flags:
                self._flags, self._numbers = _shapes_of(flags), _shapes_of(examples)
                self._bits, self._halves = (
                    np.empty((self._capacity, each.shape[1]), each.dtype) for each in (bits, halves)
                )
            rows = slice(self.size, self.size + len(bits))
            self._bits[rows], self._halves[rows], self.size = bits, halves, rows.stop

    def take(self, rows: Array) -> Arrays:
        flags = _apart(np.unpackbits(self._bits.take(rows, axis=0), axis=1), self._flags)
        halves = _apart(self._halves.take(rows, axis=0), self._numbers)
        batch = {name: _floats_of_halves().take(each) for name, each in halves}
        return batch | {name: each.astype(np.float32) for name, each in flags}


def _shapes_of(arrays: Arrays) -> Shapes:
    return {name: each.shape[1:] for name, each in arrays.items()}


def _side_by_side(arrays: Arrays) -> Array:
    return np.concatenate([each.reshape(len(each), -1) for each in arrays.values()], axis=1)


def _apart(table: Array, shapes: Shapes) -> Iterator[tuple[str, Array]]:
    end = 0
    for name, shape in shapes.items():
        start, end = end, end + math.prod(shape)
        yield name, table[:, start:end].reshape(-1, *shape)


@cache
def _floats_of_halves() -> Array:
    """By their bits. Looking one up takes a quarter of the time in which NumPy converts it."""
    with np.errstate(invalid="ignore"):
        return np.arange(2**16, dtype="u2").view("f2").astype(np.float32)
