"""Convolutions and transposed ones. Each is the other's gradient."""

import math
from dataclasses import dataclass
from typing import Any

from export.operators.arrangement import reshaped
from export.operators.images.kernels import Dense, Depthwise
from export.operators.images.layout import batch_first, batch_last, by_channel
from export.operators.images.strips import Side
from export.operators.table import rule, rules
from export.trace import Slot
from export.writer import Writer
from nightfleet_core.models.onnx_file import WIDTH_OF


@dataclass(frozen=True)
class _Layer:
    """A convolution from `given` to `made`. A transposed one runs it from `made` to `given`."""

    given: Slot
    made: Slot
    kernel: Slot
    stride: list[int]
    pads: list[int]
    dilation: list[int]
    groups: int  # 0 if each channel is its own

    @property
    def sides(self) -> list[Side]:
        lengths = (each.shape[2:] for each in (self.given, self.made, self.kernel))
        before, after = self.pads[: len(self.stride)], self.pads[len(self.stride) :]
        axes = zip(*lengths, self.stride, self.dilation, before, after, strict=True)
        return [Side(*numbers) for numbers in axes]

    def products(self, w: Writer) -> Dense | Depthwise:
        parts = w, self.given.shape, self.kernel, self.sides
        return Dense(*parts, self.groups) if self.groups else Depthwise(*parts)


def _convolve(
    kind: str,
    w: Writer,
    out: Slot,
    x: Slot,
    kernel: Slot,
    bias: Slot | None,
    _shape: object,
    learns: bool,
    *how: Any,
) -> str:
    layer = _Layer(x, out, kernel, *how) if kind == "Conv" else _Layer(out, x, kernel, *how)
    if not learns and (ordinary := _ordinary(kind, w, layer, x, bias)):
        return ordinary
    products = layer.products(w)
    y = (products.forward if kind == "Conv" else products.back)(batch_last(w, x))
    if bias:
        rows = reshaped(w, y, [out.shape[1], out.shape[0] * math.prod(out.shape[2:])])
        y = w.op("Add", rows, w.op("Unsqueeze", bias, w.integers([1])))
    return batch_first(w, y, out.shape)


rules(_convolve, convolve="Conv", convolve_back="ConvTranspose")


@rule("convolve_gradients")
def _gradients(
    w: Writer, out: list[Slot], upstream: Slot, x: Slot, kernel: Slot, is_back: bool, *how: Any
) -> list[str]:
    """Of the input, the kernel and the bias. One that nothing reads is dropped."""
    given, made = (upstream, x) if is_back else (x, upstream)
    products = _Layer(given, made, kernel, *how).products(w)
    of_x = (products.forward if is_back else products.back)(batch_last(w, upstream))
    of_kernel = products.of_kernel(batch_last(w, given), batch_last(w, made), again=not is_back)
    return [
        batch_first(w, of_x, x.shape),
        reshaped(w, of_kernel, kernel.shape),
        w.op("ReduceSum", by_channel(w, upstream), w.integers([1]), keepdims=0),
    ]


def _ordinary(kind: str, w: Writer, layer: _Layer, x: Slot, bias: Slot | None) -> str | None:
    """ONNX's own operator. A free number of groups is filled in when a release gets its weights."""
    groups = layer.groups or layer.given.shape[1]
    source = None if isinstance(groups, int) else w.axis_of(groups)
    if not isinstance(groups, int) and not (w.is_release and source):
        return None
    unread = [side.unread for side in layer.sides]
    y = w.op(
        kind,
        *filter(None, (x, layer.kernel, bias)),
        kernel_shape=layer.kernel.shape[2:],
        strides=layer.stride,
        pads=layer.pads,
        dilations=layer.dilation,
        group=0 if source else groups,
        **({"output_padding": unread} if kind == "ConvTranspose" and any(unread) else {}),
    )
    if source and (node := w.maker(y)):
        group = next(each for each in node.attribute if each.name == "group")
        group.doc_string = f"{WIDTH_OF}{source[1]} of {source[0]}"
    return y
