"""Operators that move, pick or replace elements, and compute nothing."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from export.operators.table import rule
from export.operators.writer import Unsupported, Writer
from export.tracing.trace import Length, Slot

_END = 2**63 - 1


@rule("alias", "clone", "detach", "lift_fresh_copy", "_to_copy")
def _same(w: Writer, out: Slot, x: Slot, **_placement: object) -> str:
    return w.cast(x, out.dtype)


@rule("view", "_unsafe_view", "squeeze", "unsqueeze")
def _reshape(w: Writer, out: Slot, x: Slot, *_how: object) -> str:
    return w.name(x) if x.shape == out.shape else reshaped(w, x, out.shape)


def reshaped(w: Writer, x: Slot | str, shape: Sequence[Length]) -> str:
    maker = w.maker(x)
    if maker is not None and maker.op_type == "Reshape":
        x = maker.input[0]
    if sum(not isinstance(length, int) for length in shape) == 1:
        shape = [length if isinstance(length, int) else -1 for length in shape]
    return w.op("Reshape", x, w.integers(shape), allowzero=int(0 in shape))


@rule("expand")
def _expand(w: Writer, out: Slot, x: Slot, *_how: object, implicit: bool = False) -> str:
    return w.name(x) if x.shape == out.shape else w.op("Expand", x, w.integers(out.shape))


@rule("copy", "copy_")
def _copy(w: Writer, out: Slot, old: Slot, new: Slot, non_blocking: bool = False) -> str:
    values = w.cast(new, out.dtype)
    return values if new.shape == out.shape else w.op("Expand", values, w.integers(out.shape))


@rule("spread")
def _spread(w: Writer, out: Slot, values: Slot, _shape: object) -> str:
    count, [length] = math.prod(out.shape), values.shape
    laps = w.op("Div", w.integers([count + length - 1]), w.integers([length]))
    enough = w.op("Slice", w.op("Tile", values, laps), w.integers([0]), w.integers([count]))
    return reshaped(w, enough, out.shape)


@rule("repeat")
def _repeat(w: Writer, out: Slot, x: Slot, repeats: Sequence[Length]) -> str:
    padded = reshaped(w, x, (1,) * (len(repeats) - len(x.shape)) + x.shape)
    return w.op("Tile", padded, w.integers(repeats))


@rule("permute")
def _permute(w: Writer, out: Slot, x: Slot, dims: Sequence[int]) -> str:
    return transposed(w, x, dims)


def transposed(w: Writer, x: Slot | str, dims: Sequence[int]) -> str:
    source, order = w.name(x), [axis % len(dims) for axis in dims]
    maker = w.maker(x)
    if maker is not None and maker.op_type == "Transpose":
        source, order = maker.input[0], [maker.attribute[0].ints[axis] for axis in order]
    return source if order == sorted(order) else w.op("Transpose", source, perm=order)


@rule("flip")
def _flip(w: Writer, out: Slot, x: Slot, dims: Sequence[int]) -> str:
    back, start = w.integers([-1] * len(dims)), w.integers([-_END] * len(dims))
    return w.op("Slice", x, back, start, w.integers(dims), back)


@rule("cat")
def _join(w: Writer, out: Slot, parts: Sequence[Slot], dim: int = 0) -> str:
    return w.op("Concat", *(w.cast(part, out.dtype) for part in parts), axis=dim)


@rule("split_with_sizes")
def _split(w: Writer, out: list[Slot], x: Slot, sizes: Sequence[Length], dim: int = 0) -> list[str]:
    return w.op_with_outputs(len(out), "Split", x, w.integers(sizes), axis=dim)


@rule("unbind")
def _unbind(w: Writer, out: list[Slot], x: Slot, dim: int = 0) -> list[str]:
    return [w.op("Gather", x, w.constant(index, "int64"), axis=dim) for index in range(len(out))]


@rule("select")
def _select(w: Writer, out: Slot, x: Slot, dim: int, index: Length) -> str:
    return w.op("Gather", x, w.cast(index, "int64"), axis=dim)


@rule("slice")
def _slice(
    w: Writer,
    out: Slot,
    x: Slot,
    dim: int = 0,
    start: Length = None,
    end: Length = None,
    step: int = 1,
) -> str:
    if x.shape == out.shape:
        return w.name(x)
    bounds = (start or 0, _END if end is None else end, dim, step)
    return w.op("Slice", x, *(w.integers([bound]) for bound in bounds))


@rule("slice_scatter")
def _replace_slice(
    w: Writer,
    out: Slot,
    x: Slot,
    part: Slot,
    dim: int = 0,
    start: Length = None,
    end: Length = None,
    step: int = 1,
) -> str:
    if part.shape == out.shape:
        return w.name(part)
    if step != 1:
        return _replace_strided(w, x, part, dim, slice(start, end, step))
    return _spliced(w, x, part, dim, start or 0, _END if end is None else end)


def _spliced(w: Writer, x: Slot, part: Slot | str, dim: int, start: Length, end: Length) -> str:
    before = w.op("Slice", x, *(w.integers([bound]) for bound in (0, start, dim)))
    after = w.op("Slice", x, *(w.integers([bound]) for bound in (end, _END, dim)))
    return w.op("Concat", before, part, after, axis=dim)


def _replace_strided(w: Writer, x: Slot, part: Slot, dim: int, where: slice) -> str:
    length = x.shape[dim]
    if not isinstance(length, int):
        raise Unsupported("a slice with a step along a free axis")
    order = np.arange(length)
    order[where] = length + np.arange(part.shape[dim])
    return w.op("Gather", w.op("Concat", x, part, axis=dim), w.constant(order, "int64"), axis=dim)


@rule("select_scatter")
def _replace_index(w: Writer, out: Slot, x: Slot, part: Slot, dim: int, index: Length) -> str:
    thin = w.op("Unsqueeze", part, w.integers([dim]))
    return _spliced(w, x, thin, dim, index, _END if index == -1 else index + 1)


@rule("constant_pad_nd")
def _pad(w: Writer, out: Slot, x: Slot, pad: Sequence[Length], value: Any = 0) -> str:
    # With a list of axes, onnxruntime 1.32 would move a transpose past it and get that wrong.
    rest = [0] * (len(x.shape) - len(pad) // 2)
    amounts = w.integers([*rest, *pad[-2::-2], *rest, *pad[::-2]])
    return w.op("Pad", x, amounts, w.cast(value, out.dtype))
