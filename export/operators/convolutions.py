"""Convolutions, transposed ones, and their gradients.

Where no gradient passes, they get ONNX's own operators, which every runtime and accelerator knows.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from export.operators.arrangement import reshaped, transposed
from export.operators.layout import batch_first, batch_last
from export.operators.table import rule
from export.trace import Length, Slot
from export.writer import Writer
from nightfleet_core.models.onnx_file import WIDTH_OF


@rule("convolve")
def _convolve(
    w: Writer, out: Slot, x: Slot, kernel: Slot, bias: Slot | None, _: Any, learns: bool, *how: Any
) -> str:
    layer = Convolution(w, x.shape, out.shape, kernel, *how)
    if not learns and (ordinary := layer.ordinary("Conv", x, bias)):
        return ordinary
    return _with_bias(w, layer.forward(batch_last(w, x)), bias, out)


@rule("convolve_back")
def _convolve_back(
    w: Writer, out: Slot, x: Slot, kernel: Slot, bias: Slot | None, _: Any, learns: bool, *how: Any
) -> str:
    layer = Convolution(w, out.shape, x.shape, kernel, *how)
    extra = {"output_padding": layer.unread} if any(layer.unread) else {}
    if not learns and (ordinary := layer.ordinary("ConvTranspose", x, bias, **extra)):
        return ordinary
    return _with_bias(w, layer.back(batch_last(w, x)), bias, out)


@rule("convolve_gradients")
def _gradients(
    w: Writer, out: list[Slot], upstream: Slot, x: Slot, kernel: Slot, is_back: bool, *how: Any
) -> list[str]:
    """Of the input, the kernel and the bias. One that nothing reads is dropped."""
    given, made = (upstream, x) if is_back else (x, upstream)
    layer, gradient = Convolution(w, given.shape, made.shape, kernel, *how), batch_last(w, upstream)
    return [
        batch_first(w, layer.forward(gradient) if is_back else layer.back(gradient), x.shape),
        layer.of_kernel(batch_last(w, given), batch_last(w, made)),
        w.op("ReduceSum", w.op("Flatten", gradient, axis=1), w.integers([1]), keepdims=0),
    ]


def _with_bias(w: Writer, y: str, bias: Slot | None, out: Slot) -> str:
    if bias:
        rows = reshaped(w, y, [out.shape[1], out.shape[0] * math.prod(out.shape[2:])])
        y = w.op("Add", rows, w.op("Unsqueeze", bias, w.integers([1])))
    return batch_first(w, y, out.shape)


@dataclass
class Convolution:
    w: Writer
    given: Sequence[Length]
    made: Sequence[Length]
    kernel: Slot
    stride: list[int]
    pads: list[int]
    dilation: list[int]
    groups: int  # 0 if each channel is its own

    def __post_init__(self) -> None:
        self.batch, self.channels, *self.sides = self.given
        self.units, *self.ends = self.made[1:]
        self.size = list(self.kernel.shape[2:])
        rank = len(self.size)
        self.before, self.after = list(self.pads[:rank]), list(self.pads[rank:])
        self.padded = np.add(self.sides, np.add(self.before, self.after)).tolist()
        self.unread = [
            side - 1 - self._places(axis)[-1, -1].item() for axis, side in enumerate(self.padded)
        ]
        self.run = self.ends[-1] * self.batch

    def ordinary(self, kind: str, x: Slot, bias: Slot | None, **more: Any) -> str | None:
        w, groups = self.w, self.groups or self.channels
        source = None if isinstance(groups, int) else w.axis_of(groups)
        if not isinstance(groups, int) and not (w.is_release and source):
            return None
        y = w.op(
            kind,
            x,
            self.kernel,
            *([bias] if bias else []),
            kernel_shape=self.size,
            strides=self.stride,
            pads=self.pads,
            dilations=self.dilation,
            group=0 if source else groups,
            **more,
        )
        if source and (node := w.maker(y)):
            group = next(each for each in node.attribute if each.name == "group")
            group.doc_string = f"{WIDTH_OF}{source[1]} of {source[0]}"
        return y

    def _places(self, axis: int) -> Any:
        return np.add.outer(
            np.arange(self.size[axis]) * self.dilation[axis],
            np.arange(self.ends[axis]) * self.stride[axis],
        )

    def _rows(self) -> Any:
        rows = np.zeros((1, 1), int)
        for axis, side in enumerate(self.padded[:-1]):
            places = self._places(axis)
            rows = rows[:, None, :, None] * side + places[None, :, None, :]
            rows = rows.reshape(-1, rows.shape[2] * rows.shape[3])
        return rows

    def _strips(self, x: str) -> str:
        w = self.w
        if any(self.pads):
            x = w.op("Pad", x, w.integers([0, *self.before, 0, 0, *self.after, 0]))
        x = reshaped(
            w, x, [self.channels, math.prod(self.padded[:-1]), self.padded[-1], self.batch]
        )
        copies = w.op("Gather", x, w.constant(self._places(-1), "int64"), axis=2)
        return transposed(w, copies, [0, 2, 1, 3, 4])

    def _upright(self) -> str:
        last = len(self.size) + 1
        moved = transposed(self.w, self.kernel, [0, 1, last, *range(2, last)])
        wide = self.kernel.shape[1] * self.size[-1]
        return reshaped(self.w, moved, [self.units, wide, *self.size[:-1], 1])

    def _how(self) -> dict[str, Any]:
        strides, dilations = [*self.stride[:-1], 1], [*self.dilation[:-1], 1]
        return {"strides": strides, "dilations": dilations, "group": self.groups}

    def _patches(self, x: str) -> str:
        w, groups = self.w, self.groups or self.channels
        strips = reshaped(
            w,
            self._strips(x),
            [self.channels * self.size[-1], math.prod(self.padded[:-1]), self.run],
        )
        patches = w.op("Gather", strips, w.constant(self._rows(), "int64"), axis=1)
        return reshaped(
            w,
            patches,
            [
                groups,
                self.kernel.shape[1] * math.prod(self.size),
                math.prod(self.ends) * self.batch,
            ],
        )

    def forward(self, x: str) -> str:
        w = self.w
        if not self.groups:
            flat = reshaped(w, self._upright(), [self.units, 1, math.prod(self.size)])
            return w.op("MatMul", flat, self._patches(x))
        shape = [1, self.channels * self.size[-1], *self.padded[:-1], self.run]
        return w.op("Conv", reshaped(w, self._strips(x), shape), self._upright(), **self._how())

    def of_kernel(self, x: str, upstream: str) -> str:
        w, groups = self.w, self.groups or self.channels
        each = self.units // self.groups if self.groups > 1 else self.units if self.groups else 1
        rows = reshaped(w, upstream, [groups, each, math.prod(self.ends) * self.batch])
        found = w.op("MatMul", rows, transposed(w, self._patches(x), [0, 2, 1]))
        found = reshaped(w, found, [*self.kernel.shape[:2], self.size[-1], *self.size[:-1]])
        return transposed(w, found, [0, 1, *range(3, len(self.size) + 2), 2])

    def back(self, upstream: str) -> str:
        w, wide, rows = self.w, self.size[-1], math.prod(self.sides[:-1])
        how = self._how() | {"pads": [*self.before[:-1], 0, *self.after[:-1], 0]}
        how["output_padding"] = [*self.unread[:-1], 0]
        if self.groups:
            source = reshaped(w, upstream, [1, self.units, *self.ends[:-1], self.run])
            strips = w.op("ConvTranspose", source, self._upright(), **how)
        else:
            strips = self._depthwise_back(upstream)
        copies = transposed(
            w, reshaped(w, strips, [self.channels, wide, rows, self.run]), [0, 2, 1, 3]
        )
        copies = reshaped(w, copies, [1, self.channels * rows * wide, self.run])
        sizes = w.integers([self.sides[-1], self.batch]), w.integers([wide, 1])
        pads = [self.before[-1], 0, self.after[-1], 0]
        return w.op(
            "Col2Im",
            copies,
            *sizes,
            pads=pads,
            strides=[self.stride[-1], 1],
            dilations=[self.dilation[-1], 1],
        )

    def _depthwise_back(self, upstream: str) -> str:
        w, rows = self.w, self._rows()
        picks = np.eye(math.prod(self.padded[:-1]))[rows].reshape(*rows.shape, *self.padded[:-1])
        inside = [
            slice(pad, pad + side) for pad, side in zip(self.before, self.sides[:-1], strict=False)
        ]
        picks = picks[(..., *inside)].reshape(*rows.shape, -1).transpose(0, 2, 1)
        flat = reshaped(w, self._upright(), [self.units * self.size[-1], len(rows)])
        bands = w.op("MatMul", flat, w.constant(picks.reshape(len(rows), -1), "float32"))
        bands = reshaped(w, bands, [self.units, self.size[-1] * picks.shape[1], picks.shape[2]])
        return w.op("MatMul", bands, reshaped(w, upstream, [self.units, picks.shape[2], self.run]))
