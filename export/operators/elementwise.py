"""Operators that work element by element, or fill a new tensor."""

from typing import Any

from export.operators.table import rule, rules
from export.trace import Slot
from export.writer import Unsupported, Writer


def _alike(kind: str, w: Writer, out: Slot, *operands: Any) -> str:
    return w.op(kind, *(w.cast(operand, out.dtype) for operand in operands))


rules(_alike, abs="Abs", neg="Neg", sign="Sign", sgn="Sign", floor="Floor", ceil="Ceil")
rules(_alike, exp="Exp", log="Log", sqrt="Sqrt", reciprocal="Reciprocal", erf="Erf")
rules(_alike, sin="Sin", cos="Cos", tanh="Tanh", sigmoid="Sigmoid", relu="Relu")
rules(_alike, mul="Mul", pow="Pow", maximum="Max", minimum="Min")
rules(_alike, logical_and="And", logical_or="Or", logical_not="Not")


def _logic(kind: str, w: Writer, out: Slot, *operands: Any) -> str:
    return _alike(kind if out.dtype == "bool" else f"Bitwise{kind}", w, out, *operands)


rules(_logic, bitwise_and="And", bitwise_or="Or", bitwise_not="Not")


def _scaled(kind: str, w: Writer, out: Slot, a: Any, b: Any, alpha: Any = 1) -> str:
    term = w.cast(b, out.dtype) if alpha == 1 else _alike("Mul", w, out, b, alpha)
    return w.op(kind, w.cast(a, out.dtype), term)


rules(_scaled, add="Add", sub="Sub")


def _compare(kind: str, w: Writer, out: Slot, a: Slot, b: Any) -> str:
    whole = all(
        each.dtype != "float32" if isinstance(each, Slot) else isinstance(each, int)
        for each in (a, b)
    )
    return w.op(kind, *(w.cast(each, "int64" if whole else "float32") for each in (a, b)))


rules(_compare, eq="Equal", lt="Less", le="LessOrEqual", gt="Greater", ge="GreaterOrEqual")


@rule("ne")
def _unequal(w: Writer, out: Slot, a: Slot, b: Any) -> str:
    return w.op("Not", _compare("Equal", w, out, a, b))


@rule("isnan")
def _is_nan(w: Writer, out: Slot, x: Slot) -> str:
    return w.op("IsNaN", x)


@rule("div")
def _divide(w: Writer, out: Slot, a: Any, b: Any, rounding_mode: str | None = None) -> str:
    if rounding_mode:
        raise Unsupported("division with rounding")
    return _alike("Div", w, out, a, b)


@rule("rsqrt")
def _reciprocal_root(w: Writer, out: Slot, x: Slot) -> str:
    return w.op("Reciprocal", _alike("Sqrt", w, out, x))


@rule("log1p")
def _log_of_one_plus(w: Writer, out: Slot, x: Slot) -> str:
    # The second term puts back what adding 1 rounds away.
    one = w.constant(1, out.dtype)
    total = w.op("Add", x, one)
    lost = w.op("Sub", x, w.op("Sub", total, one))
    return w.op("Add", w.op("Log", total), w.op("Div", lost, total))


@rule("expm1")
def _exp_minus_one(w: Writer, out: Slot, x: Slot) -> str:
    # Unlike `exp(x) - 1`, this keeps its digits near 0.
    half = w.op("Tanh", _alike("Mul", w, out, x, 0.5))
    return w.op("Mul", half, w.op("Add", w.op("Exp", x), w.constant(1, out.dtype)))


@rule("softplus")
def _softplus(w: Writer, out: Slot, x: Slot, beta: float = 1, threshold: float = 20) -> str:
    return w.op("Div", w.op("Softplus", _alike("Mul", w, out, x, beta)), w.cast(beta, out.dtype))


@rule("gelu")
def _gelu(w: Writer, out: Slot, x: Slot, approximate: str = "none") -> str:
    if approximate != "none":
        raise Unsupported("the approximate `gelu`")
    twice_chance = w.op(
        "Add", w.op("Erf", _alike("Mul", w, out, x, 0.5**0.5)), w.cast(1, out.dtype)
    )
    return w.op("Mul", _alike("Mul", w, out, x, 0.5), twice_chance)


@rule("elu")
def _elu(w: Writer, out: Slot, x: Slot, alpha: float = 1, scale: float = 1, pace: float = 1) -> str:
    if pace != 1:
        raise Unsupported("`celu`")
    return w.op("Selu", x, alpha=float(alpha), gamma=float(scale))


@rule("leaky_relu")
def _leaky_relu(w: Writer, out: Slot, x: Slot, negative_slope: float = 0.01) -> str:
    return w.op("LeakyRelu", x, alpha=float(negative_slope))


@rule("hardtanh")
def _hard_tanh(w: Writer, out: Slot, x: Slot, min_val: float = -1, max_val: float = 1) -> str:
    return _alike("Clip", w, out, x, min_val, max_val)


@rule("clamp")
def _clamp(w: Writer, out: Slot, x: Slot, min: Any = None, max: Any = None) -> str:
    clamped = w.cast(x, out.dtype)
    for kind, bound in (("Max", min), ("Min", max)):
        if bound is not None:
            clamped = w.op(kind, clamped, w.cast(bound, out.dtype))
    return clamped


@rule("where")
def _where(w: Writer, out: Slot, condition: Slot, a: Slot, b: Slot) -> str:
    return w.op("Where", condition, w.cast(a, out.dtype), w.cast(b, out.dtype))


@rule("full", "full_like")
def _full(w: Writer, out: Slot, _shape: object, fill_value: Any, **_placement: object) -> str:
    return w.op("Expand", w.cast(fill_value, out.dtype), w.integers(out.shape))


@rule("empty", "empty_strided", "new_empty_strided", "empty_permuted")
def _blank(w: Writer, out: Slot, *_shape: object, **_placement: object) -> str:
    return w.op("Expand", w.cast(0, out.dtype), w.integers(out.shape))


@rule("scalar_tensor")
def _scalar(w: Writer, out: Slot, value: Any, **_placement: object) -> str:
    return w.cast(value, out.dtype)


@rule("arange")
def _range(w: Writer, out: Slot, *bounds: Any, **_placement: object) -> str:
    start, end, step = (*bounds, 1)[:3] if len(bounds) > 1 else (0, *bounds, 1)
    dtype = "float32" if out.dtype == "float32" else "int64"  # `Range` has no narrower types
    steps = w.op("Range", *(w.cast(bound, dtype) for bound in (start, end, step)))
    return w.convert(steps, out.dtype)
