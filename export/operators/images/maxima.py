"""Max pooling, and its gradient. As in torch, the first of equals takes all of that."""

import math
from collections.abc import Sequence
from typing import Any

from export.operators.arrangement import reshaped
from export.operators.images.layout import batch_first, batch_last
from export.operators.table import rule
from export.operators.writer import Writer
from export.tracing.trace import Slot

Numbers = Sequence[int]  # one for each side

_PAIRS = (2, 2, 0, 1)  # the commonest window has a quicker form of its own


@rule("max_pool")
def _max_pool(w: Writer, out: Slot, x: Slot, sides: Numbers, learns: bool, *window: Numbers) -> str:
    how = _attributes(x, sides, *window)
    if not learns:
        return w.op("MaxPool", x, **how)
    if _is_pairs(x, sides, window):
        return batch_first(w, w.op("Max", *_rivals(w, x)[-1]), out.shape)
    maxima, _ = _with_places(w, x, how)
    return batch_first(w, maxima, out.shape) if len(sides) < 3 else maxima


@rule("max_pool_places")
def _places(w: Writer, out: Slot, x: Slot, sides: Numbers, *window: Numbers) -> str:
    """ONNX counts through the whole batch, and torch through one channel."""
    how = _attributes(x, sides, *window)
    _, places = _maxima_and_places(w, x, how)
    return w.op("Mod", places, w.constant(math.prod(x.shape[2:]), "int64"))


@rule("max_pool_backward")
def _max_pool_back(w: Writer, out: Slot, upstream: Slot, x: Slot, *window: Numbers) -> str:
    sides = upstream.shape[2:]
    if _is_pairs(x, sides, window):
        return _pairs_back(w, upstream, x)
    _, places = _with_places(w, x, _attributes(x, sides, *window))
    given = batch_last(w, upstream) if len(sides) < 3 else w.name(upstream)
    blank = w.op("ConstantOfShape", w.integers([math.prod(x.shape)]))
    flat = (w.op("Reshape", each, w.integers([-1])) for each in (places, given))
    gradient = w.op("ScatterElements", blank, *flat, reduction="add")
    return batch_first(w, gradient, x.shape) if len(sides) < 3 else reshaped(w, gradient, x.shape)


def _attributes(x: Slot, sides: Numbers, *window: Numbers) -> dict[str, Any]:
    """`ceil_mode` becomes more padding at the end, as long as onnxruntime allows that much."""
    size, stride, pads, dilation = map(list, window)
    after = [
        max(pad, (made - 1) * step + apart * (wide - 1) + 1 - given - pad)
        for given, made, wide, step, pad, apart in zip(x.shape[2:], sides, *window, strict=True)
    ]
    how = {"kernel_shape": size, "strides": stride, "dilations": dilation}
    if all(pad < wide for pad, wide in zip(after, size, strict=True)):
        return how | {"pads": pads + after}
    return how | {"pads": pads * 2, "ceil_mode": 1}


def _with_places(w: Writer, x: Slot, how: dict[str, Any]) -> list[str]:
    """The batch becomes one more side, unless that would make four."""
    rank = len(x.shape) - 2
    if rank == 3:
        return _maxima_and_places(w, x, how)
    wider = how | {name: [*how[name], 1] for name in ("kernel_shape", "strides", "dilations")}
    wider["pads"] = [*how["pads"][:rank], 0, *how["pads"][rank:], 0]
    images = reshaped(w, batch_last(w, x), [1, *x.shape[1:], x.shape[0]])
    return _maxima_and_places(w, images, wider)


def _maxima_and_places(w: Writer, x: Slot | str, how: dict[str, Any]) -> list[str]:
    # `storage_order` only keeps this node apart from one that gives the maxima alone.
    return w.op_with_outputs(2, "MaxPool", x, storage_order=0, **how)


def _is_pairs(x: Slot, sides: Numbers, window: Sequence[Numbers]) -> bool:
    return {*zip(*window, strict=True)} == {_PAIRS} and [*sides] == [n // 2 for n in x.shape[2:]]


def _pairs_back(w: Writer, upstream: Slot, x: Slot) -> str:
    gradient = batch_last(w, upstream)
    for first, second in reversed(_rivals(w, x)):
        both = w.op("Reshape", gradient, w.op("Shape", first))
        to_second = w.op("Mul", both, w.convert(w.op("Less", first, second), "float32"))
        gradient = w.op("Concat", w.op("Sub", both, to_second), to_second, axis=1)
    if any(odd := [side % 2 for side in x.shape[2:]]):
        even = [x.shape[1], *(side // 2 * 2 for side in x.shape[2:]), x.shape[0]]
        pads = w.integers([0] * len(x.shape) + [0, *odd, 0])
        gradient = w.op("Pad", reshaped(w, gradient, even), pads)
    return batch_first(w, gradient, x.shape)


def _rivals(w: Writer, x: Slot) -> list[list[str]]:
    """Each window's left and right pixels, then its two rows once those are joined, and so on."""
    images, run, rivals = batch_last(w, x), x.shape[0], []
    if any(odd := [-(side % 2) for side in x.shape[2:]]):  # what fills no window is left out
        images = w.op("Pad", images, w.integers([0] * len(x.shape) + [0, *odd, 0]))
    for side in reversed(x.shape[2:]):
        pairs = w.op("Reshape", images, w.integers([-1, 2, run]))
        rivals.append(w.op_with_outputs(2, "Split", pairs, axis=1, num_outputs=2))
        images, run = w.op("Max", *rivals[-1]), side // 2 * run
    return rivals
