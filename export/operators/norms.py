"""Batch norm and its gradients."""

import math

from export.operators.arrangement import reshaped
from export.operators.table import rule
from export.trace import Slot
from export.writer import Writer


@rule("norm_by_statistics")
def _by_statistics(
    w: Writer, out: Slot, x: Slot, scale: Slot, shift: Slot, mean: Slot, variance: Slot, eps: float
) -> str:
    return w.op("BatchNormalization", x, scale, shift, mean, variance, epsilon=eps)


@rule("norm_by_batch")
def _by_batch(
    w: Writer, out: list[Slot], x: Slot, scale: Slot, shift: Slot, eps: float
) -> list[str]:
    mean = _over_examples(w, "ReduceMean", x, x)
    centred = w.op("Sub", x, _upright(w, mean, x))
    variance = w.op("Div", _over_examples(w, "ReduceSumSquare", centred, x), _count(w, x))
    return [
        w.op("BatchNormalization", x, scale, shift, mean, variance, epsilon=eps),
        mean,
        variance,
    ]


@rule("norm_by_batch_backward")
def _by_batch_back(
    w: Writer,
    out: list[Slot],
    upstream: Slot,
    x: Slot,
    scale: Slot,
    mean: Slot,
    variance: Slot,
    eps: float,
) -> list[str]:
    deviation = _upright(w, w.op("Sqrt", w.op("Add", variance, w.cast(eps, "float32"))), x)
    standard = w.op("Div", w.op("Sub", x, _upright(w, mean, x)), deviation)
    of_shift = _over_examples(w, "ReduceSum", upstream, x)
    of_scale = _over_examples(w, "ReduceSum", w.op("Mul", upstream, standard), x)
    level, slope = (
        _upright(w, w.op("Div", each, _count(w, x)), x) for each in (of_shift, of_scale)
    )
    rest = w.op("Sub", w.op("Sub", upstream, level), w.op("Mul", standard, slope))
    return [w.op("Mul", rest, w.op("Div", _upright(w, scale, x), deviation)), of_scale, of_shift]


def _over_examples(w: Writer, kind: str, values: Slot | str, x: Slot) -> str:
    return w.op(kind, values, w.integers([0, *range(2, len(x.shape))]), keepdims=0)


def _count(w: Writer, x: Slot) -> str:
    return w.cast(math.prod([x.shape[0], *x.shape[2:]]), "float32")


def _upright(w: Writer, by_channel: Slot | str, x: Slot) -> str:
    return reshaped(w, by_channel, [x.shape[1], *[1] * (len(x.shape) - 2)])
