"""Convolution and pooling, with their gradients.

A graph that only predicts gets ONNX's own operators, which every runtime and accelerator knows.
One that learns keeps images as (channels, height, width, batch), so that every copy moves long
runs of numbers. The transposes between two such steps cancel.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from export.operators.arrangement import reshaped, transposed
from export.operators.table import rule
from export.trace import Length, Slot
from export.writer import Unsupported, Writer

Pair = Sequence[int]  # torch lets one number stand for both

_WINDOW = {"kernel_shape": [2, 2], "strides": [2, 2]}


@rule("convolution")
def _convolve(
    w: Writer,
    out: Slot,
    x: Slot,
    kernel: Slot,
    bias: Slot | None,
    stride: Pair,
    padding: Pair,
    dilation: Pair,
    is_transposed: bool,
    _output_padding: Pair,
    groups: int,
) -> str:
    _check_images(x)
    if {*stride, *dilation, groups} != {1} or is_transposed:
        raise Unsupported("a strided, dilated, grouped or transposed convolution")
    biases = [bias] if bias else []
    if not w.learns:
        return w.op("Conv", x, kernel, *biases, pads=_pair(padding) * 2)
    strips = _strips(w, x, kernel, padding)
    product = w.op("Conv", strips, _upright(w, kernel), *biases)
    return _batch_first(w, product, out.shape)


@rule("convolution_backward")
def _convolve_back(
    w: Writer,
    out: list[Slot],
    upstream: Slot,
    x: Slot,
    kernel: Slot,
    _bias_shape: object,
    _stride: Pair,
    padding: Pair,
    *_plain: object,
) -> list[str]:
    """The gradients of the input, the kernel and the bias. One that nothing reads is dropped."""
    return [
        _input_gradient(w, upstream, x, kernel, padding),
        _kernel_gradient(w, upstream, _strips(w, x, kernel, padding), kernel),
        w.op("ReduceSum", _batch_last(w, upstream), w.integers([1, 2, 3]), keepdims=0),
    ]


def _strips(w: Writer, x: Slot, kernel: Slot, padding: Pair) -> str:
    """The batch as one wide image, with its channels copied for each of the kernel's columns.

    Each copy is shifted by its column, so the kernel has only to move down. Copying for its rows
    too would leave one plain product, but is slower: that no longer fits a processor's cache.
    """
    (batch, channels, height, width), wide = x.shape, kernel.shape[3]
    above, beside = _pair(padding)
    images = _batch_last(w, x)
    if above or beside:
        images = w.op("Pad", images, w.integers([0, above, beside, 0] * 2))
    columns = width + 2 * beside - wide + 1
    shifts = w.constant(np.add.outer(np.arange(wide), np.arange(columns)), "int64")
    copies = transposed(w, w.op("Gather", images, shifts, axis=2), [0, 2, 1, 3, 4])
    return reshaped(w, copies, [1, channels * wide, height + 2 * above, columns * batch])


def _upright(w: Writer, kernel: Slot) -> str:
    """The kernel for `_strips`: one column wide."""
    units, channels, tall, wide = kernel.shape
    return reshaped(w, transposed(w, kernel, [0, 1, 3, 2]), [units, channels * wide, tall, 1])


def _kernel_gradient(w: Writer, upstream: Slot, strips: str, kernel: Slot) -> str:
    """One product for each of the kernel's rows."""
    (units, channels, tall, wide), height = kernel.shape, upstream.shape[2]
    by_unit = transposed(w, w.op("Flatten", _batch_last(w, upstream), axis=1), [1, 0])
    rows = []
    for row in range(tall):
        under = w.op("Slice", strips, *(w.integers([bound]) for bound in (row, row + height, 2)))
        rows.append(w.op("Gemm", w.op("Flatten", under, axis=2), by_unit))
    stacked = reshaped(w, w.op("Concat", *rows, axis=0), [tall, channels, wide, units])
    return transposed(w, stacked, [3, 1, 0, 2])


def _input_gradient(w: Writer, upstream: Slot, x: Slot, kernel: Slot, padding: Pair) -> str:
    """Back to the strips, whose shifted copies are then added up."""
    (batch, channels, height, width), (units, _, _, wide) = x.shape, kernel.shape
    rows, run = upstream.shape[2], upstream.shape[3] * batch
    above, beside = _pair(padding)
    source = reshaped(w, _batch_last(w, upstream), [1, units, rows, run])
    strips = w.op("ConvTranspose", source, _upright(w, kernel), pads=[above, 0] * 2)
    copies = transposed(w, reshaped(w, strips, [channels, wide, height, run]), [0, 2, 1, 3])
    copies = reshaped(w, copies, [1, channels * height * wide, run])
    sizes = w.integers([width, batch]), w.integers([wide, 1])
    return _batch_first(w, w.op("Col2Im", copies, *sizes, pads=[beside, 0] * 2), x.shape)


@rule("max_pool2d_with_indices")
def _max_pool(w: Writer, out: list[Slot], x: Slot, *window: Any) -> list[str]:
    _check_pooling(x, *window)
    places = "the places of maxima"  # never written: the gradient's rule does without them
    if not w.learns:
        return [w.op("MaxPool", x, **_WINDOW), places]
    _, rows = _rivals(w, x, "Max")
    return [_batch_first(w, w.op("Max", *rows), out[0].shape), places]


@rule("max_pool2d_with_indices_backward")
def _max_pool_back(w: Writer, out: Slot, upstream: Slot, x: Slot, *_window: object) -> str:
    gradient = _batch_last(w, upstream)
    for first, second in reversed(_rivals(w, x, "Max")):
        # As in torch, the first of equals takes all. Blank parts of images are full of ties.
        both = w.op("Reshape", gradient, w.op("Shape", first))
        to_second = w.op("Mul", both, w.convert(w.op("Less", first, second), "float32"))
        gradient = w.op("Concat", w.op("Sub", both, to_second), to_second, axis=1)
    return _unpooled(w, gradient, x)


@rule("avg_pool2d")
def _mean_pool(
    w: Writer,
    out: Slot,
    x: Slot,
    size: Pair,
    stride: Pair = (),
    padding: Pair = (0,),
    ceil_mode: bool = False,
    _counts_padding: bool = True,
    divisor: int | None = None,
) -> str:
    _check_pooling(x, size, stride, padding, ceil_mode=ceil_mode)
    if divisor:
        raise Unsupported("pooling with a divisor of its own")
    if not w.learns:
        return w.op("AveragePool", x, **_WINDOW)
    _, rows = _rivals(w, x, "Add")
    return _batch_first(w, _quarter(w, w.op("Add", *rows)), out.shape)


@rule("avg_pool2d_backward")
def _mean_pool_back(w: Writer, out: Slot, upstream: Slot, x: Slot, *_window: object) -> str:
    gradient = _quarter(w, _batch_last(w, upstream))
    for first, _ in reversed(_rivals(w, x, "Add")):
        each = w.op("Reshape", gradient, w.op("Shape", first))
        gradient = w.op("Concat", each, each, axis=1)
    return _unpooled(w, gradient, x)


def _rivals(w: Writer, x: Slot, join: str) -> list[list[str]]:
    """Each window's left and right pixels, and then its two rows once those are joined."""
    batch, _, height, width = x.shape
    images = _batch_last(w, x)
    if height % 2 or width % 2:  # a last row or column that fills no window is left out
        images = w.op("Pad", images, w.integers([0] * 5 + [-(height % 2), -(width % 2), 0]))

    def halves(source: str, run: Length) -> list[str]:
        pairs = w.op("Reshape", source, w.integers([-1, 2, run]))
        return w.op_with_outputs(2, "Split", pairs, axis=1, num_outputs=2)

    columns = halves(images, batch)
    return [columns, halves(w.op(join, *columns), width // 2 * batch)]


def _unpooled(w: Writer, gradient: str, x: Slot) -> str:
    batch, channels, height, width = x.shape
    if height % 2 or width % 2:
        even = reshaped(w, gradient, [channels, height // 2 * 2, width // 2 * 2, batch])
        gradient = w.op("Pad", even, w.integers([0] * 5 + [height % 2, width % 2, 0]))
    return _batch_first(w, gradient, x.shape)


def _quarter(w: Writer, x: str) -> str:
    return w.op("Mul", x, w.constant(0.25, "float32"))


def _batch_last(w: Writer, x: Slot) -> str:
    return transposed(w, x, [1, 2, 3, 0])


def _batch_first(w: Writer, x: str, shape: Sequence[Length]) -> str:
    return transposed(w, reshaped(w, x, [*shape[1:], shape[0]]), [3, 0, 1, 2])


def _pair(numbers: Pair) -> list[int]:
    return [numbers[0], numbers[-1]]


def _check_images(x: Slot) -> None:
    if len(x.shape) != 4 or not all(isinstance(length, int) for length in x.shape[2:]):
        raise Unsupported("images that are not (batch, channels, height, width), of a fixed size")


def _check_pooling(
    x: Slot,
    size: Pair,
    stride: Pair = (),
    padding: Pair = (0,),
    dilation: Pair = (1,),
    ceil_mode: bool = False,
) -> None:
    _check_images(x)
    if {*size, *stride} != {2} or any(padding) or {*dilation} != {1} or ceil_mode:
        raise Unsupported("pooling other than over plain windows of 2 x 2")
