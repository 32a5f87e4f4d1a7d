"""Batch, group and layer norms, and their gradients."""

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


@rule("norm_by_rows")
def _by_rows(w: Writer, out: Slot, x: Slot, scale: Slot, shift: Slot, eps: float) -> str:
    return _rows(w, x, scale, shift, len(scale.shape), eps)[0]


@rule("norm_by_rows_backward")
def _by_rows_back(
    w: Writer, out: list[Slot], upstream: Slot, x: Slot, scale: Slot, shift: Slot, eps: float
) -> list[str]:
    rank = len(scale.shape)
    _, mean, inverse = _rows(w, x, scale, shift, rank, eps)
    standard = w.op("Mul", w.op("Sub", x, mean), inverse)
    return [
        _standard_back(w, w.op("Mul", upstream, scale), standard, inverse, rank),
        *(
            w.op(
                "ReduceSum",
                reshaped(w, each, [math.prod(x.shape[:-rank]), *scale.shape]),
                w.integers([0]),
                keepdims=0,
            )
            for each in (w.op("Mul", upstream, standard), upstream)
        ),
    ]


def _rows(
    w: Writer, x: Slot | str, scale: Slot | str, shift: Slot | str, rank: int, eps: float
) -> list[str]:
    return w.op_with_outputs(3, "LayerNormalization", x, scale, shift, axis=-rank, epsilon=eps)


def _standard_back(w: Writer, upstream: str, standard: str, inverse: str, rank: int) -> str:
    axes = w.integers(range(-rank, 0))
    level = w.op("ReduceMean", upstream, axes)
    slope = w.op("ReduceMean", w.op("Mul", upstream, standard), axes)
    rest = w.op("Sub", w.op("Sub", upstream, level), w.op("Mul", standard, slope))
    return w.op("Mul", rest, inverse)


@rule("norm_by_groups")
def _by_groups(
    w: Writer,
    out: list[Slot],
    x: Slot,
    scale: Slot,
    shift: Slot,
    groups: int,
    learns: bool,
    eps: float,
) -> list[str]:
    standard, _, *moments = _standard_groups(w, x, groups, eps)
    moments = [reshaped(w, each, x.shape[:2]) for each in moments]
    if not learns and not groups:
        return [w.op("InstanceNormalization", x, scale, shift, epsilon=eps), *moments]
    if not learns:
        plain = (w.constant([value] * groups, "float32") for value in (1, 0))
        standard = w.op("InstanceNormalization", _grouped(w, x, groups), *plain, epsilon=eps)
    scaled = w.op("Mul", reshaped(w, standard, x.shape), _upright(w, scale, x))
    return [w.op("Add", scaled, _upright(w, shift, x)), *moments]


@rule("norm_by_groups_backward")
def _by_groups_back(
    w: Writer, out: list[Slot], upstream: Slot, x: Slot, scale: Slot, groups: int, eps: float
) -> list[str]:
    standard, inverse, *_ = _standard_groups(w, x, groups, eps)
    scaled = w.op("Reshape", w.op("Mul", upstream, _upright(w, scale, x)), w.op("Shape", standard))
    return [
        reshaped(w, _standard_back(w, scaled, standard, inverse, 1), x.shape),
        _over_examples(w, "ReduceSum", w.op("Mul", upstream, reshaped(w, standard, x.shape)), x),
        _over_examples(w, "ReduceSum", upstream, x),
    ]


def _grouped(w: Writer, x: Slot, groups: int) -> str:
    return w.op("Reshape", x, w.integers([0, groups, -1]))


def _standard_groups(w: Writer, x: Slot, groups: int, eps: float) -> list[str]:
    rows, last = _grouped(w, x, groups), w.integers([2])
    mean = w.op("ReduceMean", rows, last)
    centred = w.op("Sub", rows, mean)
    variance = w.op("ReduceMean", w.op("Mul", centred, centred), last)
    inverse = w.op("Reciprocal", w.op("Sqrt", w.op("Add", variance, w.cast(eps, "float32"))))
    return [w.op("Mul", centred, inverse), inverse, mean, variance]


def _over_examples(w: Writer, kind: str, values: Slot | str, x: Slot) -> str:
    return w.op(kind, values, w.integers([0, *range(2, len(x.shape))]), keepdims=0)


def _count(w: Writer, x: Slot) -> str:
    return w.cast(math.prod([x.shape[0], *x.shape[2:]]), "float32")


def _upright(w: Writer, by_channel: Slot | str, x: Slot) -> str:
    return reshaped(w, by_channel, [x.shape[1], *[1] * (len(x.shape) - 2)])
