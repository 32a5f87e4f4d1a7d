"""Lays out a convolution's input, so that the kernel has only to move down.

A strip is one row of one channel, as one of the kernel's columns sees it, for the whole batch.
A signal has one row, and a volume's rows are those of all its planes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from export.operators.arrangement import reshaped
from export.operators.images.blends import reversed_blend
from export.operators.images.resampling import along_middle
from export.operators.writer import Writer
from export.tracing.trace import Length
from nightfleet_core.values import Array

BLANK = -1  # stands for a row of padding


@dataclass(frozen=True)
class Side:
    """How a kernel moves along one axis."""

    given: int
    made: int
    size: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def places(self) -> Array:
        """For each place made, those that it reads. Some may lie in the padding."""
        starts = np.arange(self.made) * self.stride - self.before
        return np.add.outer(starts, np.arange(self.size) * self.dilation)

    @property
    def unread(self) -> int:
        return self.given + self.after - 1 - int(self.places[-1, -1])

    def or_blank(self, places: Array) -> Array:
        return np.where((places >= 0) & (places < self.given), places, BLANK)


def rows_read(sides: Sequence[Side]) -> Array:
    """For each row made, the rows that it reads. `sides` are all but the last."""
    rows = np.zeros((1, 1), int)
    for side in sides:
        outer, inner = rows[:, None, :, None], side.or_blank(side.places)[None, :, None, :]
        both = np.where((outer == BLANK) | (inner == BLANK), BLANK, outer * side.given + inner)
        rows = both.reshape(len(rows) * side.made, -1)
    return rows


@dataclass(frozen=True)
class Strips:
    """The strips of some rows, as (channels, rows x the kernel's columns, `run`)."""

    w: Writer
    shape: Sequence[Length]  # the input's, with the batch first
    across: Side
    rows: Array

    @property
    def run(self) -> Length:
        return self.across.made * self.shape[0]

    @property
    def count(self) -> int:
        return len(self.rows) * self.across.size

    def of(self, x: str, *, again: bool = False) -> str:
        """`again` spells the same steps differently. Else the first strips would be kept for it."""
        w, side, (batch, channels, *_) = self.w, self.across, self.shape
        if self._is_same_width and np.array_equal(self.rows, np.arange(self._height)):
            return x
        pads = [0, 0, side.before, 0, 0, int(BLANK in self.rows), side.after, 0]
        if any(pads):
            image = reshaped(w, x, [channels, self._height, side.given, batch])
            x = w.op("Pad", image, w.integers(pads), *[w.constant(0, "float32")] * again)
        width = side.before + side.given + side.after
        starts = np.where(self.rows == BLANK, self._height, self.rows) * width
        firsts = np.add.outer(starts, np.arange(side.size) * side.dilation).reshape(-1, 1)
        steps = w.op(
            "Range", *(w.cast(n, "int64") for n in (0, side.made * side.stride, side.stride))
        )
        pixels = reshaped(w, x, [channels, (self._height + pads[5]) * width, batch])
        places = w.op("Add", w.constant(firsts, "int64"), steps)
        return w.op("Gather", pixels, places, axis=-2 if again else 1)

    def added_up(self, strips: str) -> str:
        """Each number goes back to the pixel that it was copied from."""
        w, side, (batch, channels, *_) = self.w, self.across, self.shape
        if not self._is_same_width:
            strips = w.op(
                "Col2Im",
                reshaped(w, strips, [1, channels * self.count, self.run]),
                w.integers([side.given, batch]),
                w.integers([side.size, 1]),
                pads=[side.before, 0, side.after, 0],
                strides=[side.stride, 1],
                dilations=[side.dilation, 1],
            )
        rows = reshaped(w, strips, [channels, len(self.rows), side.given * batch])
        copies = self.rows[:, None], (self.rows[:, None] != BLANK).astype(np.float32)
        return along_middle(w, rows, len(self.rows), reversed_blend(copies, self._height))

    @property
    def _height(self) -> int:
        return int(math.prod(self.shape[2:-1]))

    @property
    def _is_same_width(self) -> bool:
        side = self.across
        return (side.size, side.stride, side.before, side.after) == (1, 1, 0, 0)
