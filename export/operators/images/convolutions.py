"""Convolutions and transposed ones. Each is the other's gradient."""

import math
from dataclasses import dataclass, replace
from typing import Any

from export.operators.arrangement import reshaped, transposed
from export.operators.images.kernels import Dense, Depthwise
from export.operators.images.layout import batch_first, batch_last, by_channel
from export.operators.images.strips import Side
from export.operators.remaking import remade
from export.operators.table import rule, rules
from export.operators.writer import Writer
from export.tracing.trace import Slot
from nightfleet_core.models.formulas import UNITS_OF
from nightfleet_core.models.onnx_file import WIDTH_OF

_MANY_PIXELS = 400  # from here on, mirroring a kernel costs less than what it saves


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

    def mirrored(self, w: Writer) -> "_Layer | None":
        """The convolution that passes the gradient back, if that is the cheaper way.

        Both gradients then use the same strips, and none have to be added up.
        """
        reach = [side.dilation * (side.size - 1) for side in self.sides]
        pads = [each - pad for each, pad in zip(reach * 2, self.pads, strict=True)]
        is_large = self.groups == 1 and math.prod(self.made.shape[2:]) >= _MANY_PIXELS
        widths = {str(each.shape[1]).removeprefix(UNITS_OF) for each in (self.given, self.made)}
        is_even = len(widths) == 1 and {*self.stride} == {1}  # at least before pruning
        if not (is_even and (is_large or not self.groups) and any(reach) and min(pads) >= 0):
            return None
        units, channels, *sides = self.kernel.shape
        shape = (channels, units, *sides) if self.groups else self.kernel.shape
        kernel = replace(self.kernel, name=f"{self.kernel.name}/mirrored", shape=shape)
        w.fill(kernel, self.mirror(w, self.kernel))
        return replace(self, given=self.made, made=self.given, kernel=kernel, pads=pads)

    def mirror(self, w: Writer, kernel: Slot | str) -> str:
        taps = math.prod(self.kernel.shape[2:])
        flat = reshaped(w, kernel, [*self.kernel.shape[:2], taps])
        flipped = w.op("Gather", flat, w.integers(range(taps)[::-1]), axis=2)
        return transposed(w, flipped, [1, 0, 2]) if self.groups else flipped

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
    layer = _Layer(upstream, x, kernel, *how) if is_back else _Layer(x, upstream, kernel, *how)
    gradient, images = batch_last(w, upstream), batch_last(w, remade(w, x))
    if forward := layer if is_back else layer.mirrored(w):
        products = forward.products(w)
        of_x, of_kernel = products.forward(gradient), products.of_kernel(gradient, images)
        of_kernel = of_kernel if is_back else forward.mirror(w, of_kernel)
    else:
        products = layer.products(w)
        of_x, of_kernel = products.back(gradient), products.of_kernel(images, gradient, again=True)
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
