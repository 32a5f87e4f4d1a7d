"""Batch, group and layer norms, and their gradients."""

import math

from export.operators.arrangement import reshaped
from export.operators.images.layout import batch_first, by_channel
from export.operators.table import rule
from export.operators.terms import Term
from export.operators.writer import Writer
from export.tracing.trace import Slot


@rule("norm_by_statistics")
def _by_statistics(
    w: Writer, out: Slot, x: Slot, scale: Slot, shift: Slot, mean: Slot, variance: Slot, eps: float
) -> str:
    return w.op("BatchNormalization", x, scale, shift, mean, variance, epsilon=eps)


@rule("norm_by_batch")
def _by_batch(
    w: Writer,
    out: list[Slot],
    x: Slot,
    scale: Slot,
    shift: Slot,
    eps: float,
    running_mean: Slot | None,
    running_variance: Slot | None,
    momentum: float,
) -> list[str]:
    """The result, and the next running mean and variance."""
    centred, mean, variance = _centred(w, x)
    y = batch_first(w, _affine(w, centred, scale, shift, variance, eps), x.shape)
    if running_mean is None or running_variance is None:
        return [y, mean.name, variance.name]
    count = Term(w, _count(w, x))
    unbiased = variance * (count / (count - 1).op("Max", 1))
    pairs = (running_mean, mean), (running_variance, unbiased)
    return [y, *((Term(w, old) * (1 - momentum) + new * momentum).name for old, new in pairs)]


@rule("norm_by_batch_backward")
def _by_batch_back(
    w: Writer, out: list[Slot], upstream: Slot, x: Slot, scale: Slot, eps: float
) -> list[str]:
    centred, _, variance = _centred(w, x)
    rows, count = Term(w, by_channel(w, upstream)), Term(w, _count(w, x))
    deviation = (variance + eps).op("Sqrt")
    of_shift = _along_rows(w, "ReduceSum", rows)
    of_scale = _along_rows(w, "ReduceSum", rows * centred) / deviation
    # What the batch's own mean and variance take back.
    taken = _affine(w, centred, (of_scale / count).name, (of_shift / count).name, variance, eps)
    rest = rows - Term(w, w.op("Flatten", taken, axis=2))
    of_x = rest * _column(w, Term(w, scale) / deviation)
    return [batch_first(w, of_x.name, x.shape), of_scale.name, of_shift.name]


def _centred(w: Writer, x: Slot) -> tuple[Term, Term, Term]:
    """Each channel's row less its mean, that mean, and its variance. `x` need not be kept."""
    rows = Term(w, by_channel(w, x))
    mean = _along_rows(w, "ReduceMean", rows)
    centred = rows - _column(w, mean)
    return centred, mean, _along_rows(w, "ReduceMean", centred * centred)


def _affine(
    w: Writer, centred: Term, scale: Slot | str, shift: Slot | str, variance: Term, eps: float
) -> str:
    """Divides, scales and shifts in one pass."""
    rows, zeros = w.op("Unsqueeze", centred.name, w.integers([0])), (variance * 0).name
    return w.op("BatchNormalization", rows, scale, shift, zeros, variance.name, epsilon=eps)


def _along_rows(w: Writer, kind: str, rows: Term) -> Term:
    return Term(w, w.op(kind, rows.name, w.integers([1]), keepdims=0))


def _column(w: Writer, values: Term) -> Term:
    return Term(w, w.op("Unsqueeze", values.name, w.integers([1])))


@rule("norm_by_rows")
def _by_rows(w: Writer, out: Slot, x: Slot, scale: Slot, shift: Slot, eps: float) -> str:
    if not w.learns:  # converters know it with one output
        return w.op("LayerNormalization", x, scale, shift, axis=-len(scale.shape), epsilon=eps)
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


def _upright(w: Writer, values: Slot | str, x: Slot) -> str:
    return reshaped(w, values, [x.shape[1], *[1] * (len(x.shape) - 2)])
