"""Convolution and pooling of images, with their gradients."""

from collections.abc import Sequence
from typing import Any

from export.operators.table import rule
from export.trace import Slot
from export.writer import Unsupported, Writer

Pair = Sequence[int]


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
    transposed: bool,
    _output_padding: Pair,
    groups: int,
) -> str:
    if len(x.shape) != 4 or {*stride, *dilation, groups} != {1} or transposed:
        raise Unsupported("a convolution that is not plain, of stride 1 and over two axes")
    return w.op("Conv", x, kernel, *([bias] if bias else []), pads=_pair(padding) * 2)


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
    pads = _pair(padding) * 2
    swapped = [w.op("Transpose", each, perm=[1, 0, 2, 3]) for each in (x, upstream)]
    return [
        w.op("ConvTranspose", upstream, kernel, pads=pads),
        w.op("Transpose", w.op("Conv", *swapped, pads=pads), perm=[1, 0, 2, 3]),
        w.op("ReduceSum", upstream, w.integers([0, 2, 3]), keepdims=0),
    ]


@rule("max_pool2d_with_indices")
def _max_pool(w: Writer, out: list[Slot], x: Slot, *window: Any) -> list[str]:
    _check_window(*window)
    return w.op_with_outputs(2, "MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])


@rule("max_pool2d_with_indices_backward")
def _max_pool_back(w: Writer, out: Slot, upstream: Slot, x: Slot, *how: Slot) -> str:
    shape = w.op("Shape", x)
    return w.op("MaxUnpool", upstream, how[-1], shape, kernel_shape=[2, 2], strides=[2, 2])


@rule("avg_pool2d")
def _mean_pool(w: Writer, out: Slot, x: Slot, *window: Any) -> str:
    _check_window(*window[:3])
    return w.op("AveragePool", x, kernel_shape=[2, 2], strides=[2, 2])


@rule("avg_pool2d_backward")
def _mean_pool_back(w: Writer, out: Slot, upstream: Slot, x: Slot, *_window: object) -> str:
    spread = w.op("Mul", upstream, w.constant(0.25, "float32"))
    for axis in (3, 2):
        spread = w.op(
            "Gather",
            spread,
            w.integers([i // 2 for i in range(2 * upstream.shape[axis])]),
            axis=axis,
        )
    return w.op("Pad", spread, w.integers([0] * 6 + [n % 2 for n in x.shape[2:]]))


def _check_window(
    size: Pair,
    stride: Pair = (),
    padding: Pair = (0,),
    dilation: Pair = (1,),
    ceil_mode: bool = False,
) -> None:
    if {*size, *stride} != {2} or {*padding} != {0} or {*dilation} != {1} or ceil_mode:
        raise Unsupported("pooling that is not 2 x 2")


def _pair(numbers: Pair) -> list[int]:
    return [numbers[0], numbers[-1]]
