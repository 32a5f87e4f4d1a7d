"""A convolution's three products: for its output, its input's gradient and its kernel's gradient.

Images come and go with the batch last, and in any shape that has their numbers in that order.
"""

import math
from collections.abc import Sequence

import numpy as np

from export.operators.arrangement import reshaped, transposed
from export.operators.images.strips import Side, Strips, rows_read
from export.operators.writer import Writer
from export.tracing.trace import Length, Slot
from nightfleet_core.values import Array

_MANY_PIXELS = 100  # from here on, turning a kernel's gradient costs less than turning the patches
_PIECE = 400  # pixels, whose patches for a usual batch still fit a processor's cache
_TALLEST_TILE = 14  # rows; a taller one multiplies more zeros, and a lower one copies more rows


class Dense:
    """Each unit reads all channels of its group."""

    def __init__(
        self, w: Writer, shape: Sequence[Length], kernel: Slot, sides: list[Side], groups: int
    ) -> None:
        self._w, self._kernel, self._groups = w, kernel, groups
        self._units, self._channels = kernel.shape[0], shape[1]
        *downs, across = sides
        read = rows_read(downs)
        rows, (self._height, step) = read.ravel(), read.shape
        if len(downs) == 1 and downs[0].dilation == 1 and downs[0].stride < downs[0].size:
            [down] = downs  # windows overlap, so each row is needed only once
            rows = down.or_blank(np.arange(-down.before, down.places[-1, -1] + 1))
            step = down.stride
        self._strips = Strips(w, shape, across, rows)
        self._taps, self._step = read.shape[1] * across.size, step * across.size
        self._pixels = self._height * across.made
        self._is_one_product = groups == 1 and 1 in (self._height, self._taps)

    def forward(self, x: str) -> str:
        w, strips = self._w, self._strips
        if self._is_one_product:
            return w.op("Gemm", self._matrix(), self._patches(strips.of(x)))
        image = reshaped(w, strips.of(x), [1, self._channels, strips.count, strips.run])
        return self._moving_down("Conv", image)

    def back(self, upstream: str) -> str:
        w, strips = self._w, self._strips
        if self._is_one_product:
            return strips.added_up(w.op("Gemm", self._matrix(), self._rows(upstream), transA=1))
        image = reshaped(w, upstream, [1, self._units, self._height, strips.run])
        return strips.added_up(self._moving_down("ConvTranspose", image))

    def of_kernel(self, x: str, upstream: str, *, again: bool = False) -> str:
        w, strips = self._w, self._strips.of(x, again=again)
        if self._groups > 1:
            rows = reshaped(w, upstream, [self._groups, self._units // self._groups, -1])
            deep = self._channels // self._groups * self._taps
            patches = reshaped(w, self._patches(strips), [self._groups, deep, -1])
            return w.op("MatMul", rows, transposed(w, patches, [0, 2, 1]))
        if self._pixels < _MANY_PIXELS or self._taps == 1:
            return w.op("Gemm", self._rows(upstream), self._patches(strips), transB=1)
        pieces = np.array_split(range(self._height), min(self._height, -(-self._pixels // _PIECE)))
        parts = [self._rows(upstream)]
        if len(pieces) > 1:
            sizes = w.integers([len(piece) * self._strips.run for piece in pieces])
            parts = w.op_with_outputs(len(pieces), "Split", *parts, sizes, axis=1)
        # Of a node's inputs, onnxruntime makes the last written first. Were that the patches, it
        # would hold those of all pieces at once.
        of_pieces, total = [self._patches(strips, piece) for piece in pieces], list[str]()
        for some, part in zip(of_pieces, parts, strict=True):
            total = [w.op("Gemm", some, part, *total, transB=1)]
        # With two axes, onnxruntime would fold the transpose back into the product.
        return transposed(w, w.op("Unsqueeze", *total, w.integers([0])), [0, 2, 1])

    def _moving_down(self, kind: str, image: str) -> str:
        column = reshaped(self._w, self._kernel, [*self._kernel.shape[:2], self._taps, 1])
        return self._w.op(kind, image, column, strides=[self._step, 1], group=self._groups)

    def _matrix(self) -> str:
        return self._w.op("Flatten", self._kernel, axis=1)

    def _rows(self, made: str) -> str:
        return reshaped(self._w, made, [self._units, self._height * self._strips.run])

    def _patches(self, strips: str, rows: Array | None = None) -> str:
        """A row for each number of a unit's kernel, of all that this number is multiplied by."""
        w, run = self._w, self._strips.run
        rows = np.arange(self._height) if rows is None else rows
        if 1 not in (self._height, self._taps):
            under = np.add.outer(np.arange(self._taps), rows * self._step)
            strips = reshaped(w, strips, [self._channels, self._strips.count, run])
            strips = w.op("Gather", strips, w.constant(under, "int64"), axis=1)
        return reshaped(w, strips, [self._channels * self._taps, len(rows) * run])


class Depthwise:
    """Each unit reads its own channel. Its kernel becomes a band matrix, for a tile of rows.

    ONNX's `Conv` would fix the number of channels, and is no quicker while its weights change.
    """

    def __init__(self, w: Writer, shape: Sequence[Length], kernel: Slot, sides: list[Side]) -> None:
        self._w, self._kernel, self._channels = w, kernel, shape[1]
        *downs, across = sides
        rows, self._band = _tiles(downs)
        self._tiles, self._tall = len(rows), len(self._band)
        self._height = math.prod(side.made for side in downs)
        self._strips = Strips(w, shape, across, rows.ravel())
        self._deep = self._strips.count // self._tiles

    def forward(self, x: str) -> str:
        made = self._w.op("MatMul", self._matrix(), self._tiled(self._strips.of(x), self._deep))
        return self._with_height(made, self._tiles * self._tall, self._height)

    def back(self, upstream: str) -> str:
        turned = transposed(self._w, self._matrix(), [0, 1, 3, 2])
        return self._strips.added_up(self._w.op("MatMul", turned, self._made(upstream)))

    def of_kernel(self, x: str, upstream: str, *, again: bool = False) -> str:
        w, strips = self._w, self._tiled(self._strips.of(x, again=again), self._deep)
        found = w.op("MatMul", self._made(upstream), transposed(w, strips, [0, 1, 3, 2]))
        if self._tiles > 1:
            found = w.op("ReduceSum", found, w.integers([1]))
        return w.op("Gemm", w.op("Flatten", found, axis=1), self._spreading(), transB=1)

    def _matrix(self) -> str:
        bands = self._w.op("Gemm", self._w.op("Flatten", self._kernel, axis=1), self._spreading())
        return reshaped(self._w, bands, [self._channels, 1, self._tall, self._deep])

    def _spreading(self) -> str:
        """For each number of a kernel, 1 wherever it stands in the band."""
        w, wide = self._w, self._strips.across.size
        standing = np.add.outer(self._band * wide, np.arange(wide)).ravel()
        numbers = np.arange(math.prod(self._kernel.shape[2:]))[:, None]
        found = w.op("Equal", w.constant(numbers, "int32"), w.constant(standing, "int32"))
        return w.convert(found, "float32")

    def _made(self, made: str) -> str:
        filled = self._with_height(made, self._height, self._tiles * self._tall)
        return self._tiled(filled, self._tall)

    def _tiled(self, x: str, rows: int) -> str:
        return reshaped(self._w, x, [self._channels, self._tiles, rows, self._strips.run])

    def _with_height(self, x: str, found: int, wanted: int) -> str:
        if found == wanted:
            return x
        rows = reshaped(self._w, x, [self._channels, found, self._strips.run])
        return self._w.op("Pad", rows, self._w.integers([0, 0, 0, 0, wanted - found, 0]))


def _tiles(downs: list[Side]) -> tuple[Array, Array]:
    """The rows that each tile reads, and the band.

    For each row that a tile makes and each that it reads, the band has the kernel's row, or -1.
    """
    if len(downs) != 1:
        read = rows_read(downs)
        return read, np.arange(read.shape[1])[None]
    [down] = downs
    count = -(-down.made // _TALLEST_TILE)
    places = down.places[: -(-down.made // count)]
    rows = np.unique(places if count > 1 else places.clip(0, down.given - 1))
    meets = places[:, None, :] == rows[:, None]
    starts = np.arange(count) * len(places) * down.stride
    return down.or_blank(np.add.outer(starts, rows)), np.where(meets.any(2), meets.argmax(2), -1)
