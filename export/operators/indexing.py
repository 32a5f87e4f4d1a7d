"""Operators that pick or replace elements at places which a tensor gives, embeddings among them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from export.operators.arrangement import reshaped, transposed
from export.operators.table import rule
from export.operators.writer import Unsupported, Writer
from export.tracing.trace import Length, Slot

Indices = Sequence[Slot | None]


@rule("embedding")
def _embed(w: Writer, out: Slot, table: Slot, ids: Slot, *_for_the_gradient: object) -> str:
    return w.op("Gather", table, ids, axis=0)


@rule("embedding_dense_backward")
def _embed_back(
    w: Writer, out: Slot, upstream: Slot, ids: Slot, _rows: int, padding: int, by_count: bool
) -> str:
    if by_count:
        raise Unsupported("an embedding with scale_grad_by_freq")
    places, rows = w.op("Unsqueeze", w.cast(ids, "int64"), w.integers([-1])), w.name(upstream)
    if padding >= 0:
        is_word = w.op("Not", w.op("Equal", places, w.constant(padding, "int64")))
        rows = w.op("Mul", rows, w.convert(is_word, out.dtype))
    return w.op("ScatterND", _zeros(w, out), places, rows, reduction="add")


def _zeros(w: Writer, like: Slot) -> str:
    return w.op("Expand", w.cast(0, like.dtype), w.integers(like.shape))


@rule("gather")
def _gather(w: Writer, out: Slot, x: Slot, dim: int, index: Slot, sparse_grad: bool = False) -> str:
    return w.op("GatherElements", x, index, axis=dim)


@rule("index_select")
def _select(w: Writer, out: Slot, x: Slot, dim: int, index: Slot) -> str:
    return w.op("Gather", x, reshaped(w, index, [out.shape[dim]]), axis=dim)


@rule("index", "_unsafe_index")
def _pick(w: Writer, out: Slot, x: Slot, indices: Indices) -> str:
    order, first, merged, places, _ = _as_one_axis(w, x, indices)
    source = transposed(w, x, order)
    if len(merged) < len(x.shape):
        source = reshaped(w, source, merged)
    return w.op("Gather", source, places, axis=first)


@rule("index_put", "_unsafe_index_put")
def _put(
    w: Writer, out: Slot, x: Slot, indices: Indices, part: Slot, accumulate: bool = False
) -> str:
    values, mask = w.cast(part, out.dtype), indices[0]
    if len(indices) == 1 and mask and mask.dtype == "bool" and not part.shape:
        where = reshaped(w, mask, [*mask.shape, *[1] * (len(x.shape) - len(mask.shape))])
        return w.op("Where", where, w.op("Add", x, values) if accumulate else values, x)
    order, first, merged, places, counts = _as_one_axis(w, x, indices)
    before, after = merged[:first], merged[first + 1 :]
    values = w.op("Expand", values, w.integers([*before, *counts, *after]))
    picked = [*before, math.prod(counts), *after]
    places = w.op(
        "Expand", reshaped(w, places, [math.prod(counts), *[1] * len(after)]), w.integers(picked)
    )
    changed = w.op(
        "ScatterElements",
        reshaped(w, transposed(w, x, order), merged),
        places,
        reshaped(w, values, picked),
        axis=first,
        reduction="add" if accumulate else "none",
    )
    whole = reshaped(w, changed, [x.shape[axis] for axis in order])
    return transposed(w, whole, np.argsort(order).tolist())


def _as_one_axis(
    w: Writer, x: Slot, indices: Indices
) -> tuple[list[int], int, list[Length], str, list[Length]]:
    """Several indexed axes as one.

    Gives the order in which to put the axes, the place of the merged one, the shape with it, the
    places along it, and their shape. As in NumPy, axes that are not side by side come first.
    """
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    if any(index.dtype == "bool" for index in given.values()):
        raise Unsupported("indexing by a mask")
    rest = [axis for axis in range(len(x.shape)) if axis not in given]
    first = min(given) if max(given) - min(given) < len(given) else 0
    places = ""
    for axis, index in given.items():
        step, length = w.cast(index, "int64"), w.cast(x.shape[axis], "int64")
        step = w.op("Mod", step, length) if len(given) > 1 else step  # from the end, if negative
        places = w.op("Add", w.op("Mul", places, length), step) if places else step
    merged = [x.shape[axis] for axis in rest]
    merged.insert(first, math.prod(x.shape[axis] for axis in given))
    rank = max(len(index.shape) for index in given.values())
    shapes = [(1,) * (rank - len(index.shape)) + index.shape for index in given.values()]
    counts = [next((n for n in each if n != 1), 1) for each in zip(*shapes, strict=True)]
    return [*rest[:first], *given, *rest[first:]], first, merged, places, counts


@rule("scatter_add")
def _scatter_add(w: Writer, out: Slot, x: Slot, dim: int, index: Slot, part: Slot) -> str:
    return w.op("ScatterElements", x, index, part, axis=dim, reduction="add")


@rule("scatter")
def _scatter(w: Writer, out: Slot, x: Slot, dim: int, index: Slot, part: Any) -> str:
    spread = w.op("Expand", w.cast(part, out.dtype), w.integers(index.shape))
    return w.op("ScatterElements", x, index, spread, axis=dim)


@rule("topk")
def _top(
    w: Writer,
    out: list[Slot],
    x: Slot,
    k: Length,
    dim: int = -1,
    largest: bool = True,
    *_sorted: bool,
) -> list[str]:
    return w.op_with_outputs(2, "TopK", x, w.integers([k]), axis=dim, largest=int(largest))


@rule("sort")
def _sort(
    w: Writer,
    out: list[Slot],
    x: Slot,
    dim: int = -1,
    descending: bool = False,
    stable: bool = True,
) -> list[str]:
    return _top(w, out, x, x.shape[dim], dim, descending)


@rule("diagonal")
def _diagonal(w: Writer, out: Slot, x: Slot, offset: int = 0, dim1: int = 0, dim2: int = 1) -> str:
    _, flat, places = _along_diagonal(w, x, out.shape[-1], offset, dim1, dim2)
    return w.op("Gather", flat, places, axis=-1)


@rule("diagonal_scatter")
def _replace_diagonal(
    w: Writer, out: Slot, x: Slot, part: Slot, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> str:
    order, flat, places = _along_diagonal(w, x, part.shape[-1], offset, dim1, dim2)
    changed = w.op(
        "ScatterElements", flat, w.op("Expand", places, w.integers(part.shape)), part, axis=-1
    )
    whole = reshaped(w, changed, [x.shape[axis] for axis in order])
    return transposed(w, whole, np.argsort(order).tolist())


def _along_diagonal(
    w: Writer, x: Slot, count: Length, offset: int, *dims: int
) -> tuple[list[int], str, str]:
    """The order that puts both axes last, `x` with them as one, and the diagonal's places there."""
    both = [dim % len(x.shape) for dim in dims]
    rest = [axis for axis in range(len(x.shape)) if axis not in both]
    rows, columns = (x.shape[axis] for axis in both)
    flat = reshaped(
        w, transposed(w, x, rest + both), [*(x.shape[each] for each in rest), rows * columns]
    )
    start = offset if offset >= 0 else -offset * columns
    bounds = start, start + count * (columns + 1), columns + 1
    return rest + both, flat, w.op("Range", *(w.cast(bound, "int64") for bound in bounds))


@rule("unfold")
def _windows(w: Writer, out: Slot, x: Slot, dimension: int, size: int, step: int) -> str:
    axis = dimension % len(x.shape)
    starts = w.op("Range", *(w.cast(each, "int64") for each in (0, out.shape[axis] * step, step)))
    places = w.op("Add", w.op("Unsqueeze", starts, w.integers([1])), w.integers(range(size)))
    order = [*range(axis + 1), *range(axis + 2, len(out.shape)), axis + 1]
    return transposed(w, w.op("Gather", x, places, axis=axis), order)
