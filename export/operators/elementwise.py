"""Operators that work element by element, or fill a new tensor."""

import math
from typing import Any

from export.operators.table import rule, rules
from export.operators.terms import Term
from export.operators.writer import Writer
from export.tracing.trace import Slot


def _alike(kind: str, w: Writer, out: Slot, *operands: Any) -> str:
    return w.op(kind, *(w.cast(operand, out.dtype) for operand in operands))


rules(_alike, abs="Abs", neg="Neg", sign="Sign", sgn="Sign", floor="Floor", ceil="Ceil")
rules(_alike, exp="Exp", log="Log", sqrt="Sqrt", reciprocal="Reciprocal", erf="Erf")
rules(_alike, sin="Sin", cos="Cos", tanh="Tanh", sigmoid="Sigmoid", relu="Relu")
rules(_alike, tan="Tan", asin="Asin", acos="Acos", atan="Atan", round="Round")
rules(_alike, sinh="Sinh", cosh="Cosh", asinh="Asinh", acosh="Acosh", atanh="Atanh")
rules(_alike, pow="Pow", maximum="Max", minimum="Min")
rules(_alike, logical_and="And", logical_or="Or", logical_not="Not", logical_xor="Xor")


def _logic(kind: str, w: Writer, out: Slot, *operands: Any) -> str:
    return _alike(kind if out.dtype == "bool" else f"Bitwise{kind}", w, out, *operands)


rules(_logic, bitwise_and="And", bitwise_or="Or", bitwise_not="Not", bitwise_xor="Xor")


@rule("mul")
def _multiply(w: Writer, out: Slot, a: Any, b: Any) -> str:
    return _alike("And" if out.dtype == "bool" else "Mul", w, out, a, b)


def _scaled(kind: str, w: Writer, out: Slot, a: Any, b: Any, alpha: Any = 1) -> str:
    if out.dtype == "bool":
        return _alike("Or", w, out, a, b)
    term = w.cast(b, out.dtype) if alpha == 1 else _alike("Mul", w, out, b, alpha)
    return w.op(kind, w.cast(a, out.dtype), term)


rules(_scaled, add="Add", sub="Sub")


def _compare(kind: str, w: Writer, out: Slot, a: Slot, b: Any) -> str:
    whole = all(
        not each.dtype.startswith("float") if isinstance(each, Slot) else isinstance(each, int)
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
    if rounding_mode is None:
        return _alike("Div", w, out, a, b)
    rest = _remainder(w, out, a, b) if rounding_mode == "floor" else _rest(w, out, a, b)
    whole = w.op("Div", w.op("Sub", w.cast(a, out.dtype), rest), w.cast(b, out.dtype))
    return w.op("Round", whole) if out.dtype.startswith("float") else whole


@rule("fmod")
def _rest(w: Writer, out: Slot, a: Any, b: Any) -> str:
    """With the sign of `a`."""
    return w.op("Mod", w.cast(a, out.dtype), w.cast(b, out.dtype), fmod=1)


@rule("remainder")
def _remainder(w: Writer, out: Slot, a: Any, b: Any) -> str:
    """With the sign of `b`."""
    if not out.dtype.startswith("float"):
        return _alike("Mod", w, out, a, b)
    laps = w.op("Floor", _alike("Div", w, out, a, b))
    return w.op("Sub", w.cast(a, out.dtype), w.op("Mul", laps, w.cast(b, out.dtype)))


@rule("trunc")
def _truncate(w: Writer, out: Slot, x: Slot) -> str:
    return w.op("Sub", x, _rest(w, out, x, 1))


def _logarithm(base: str, w: Writer, out: Slot, x: Slot) -> str:
    return (Term(w, x).op("Log") / math.log(int(base))).name


rules(_logarithm, log2="2", log10="10")


@rule("exp2")
def _power_of_two(w: Writer, out: Slot, x: Slot) -> str:
    return _alike("Pow", w, out, 2, x)


@rule("atan2")
def _angle(w: Writer, out: Slot, y: Slot, x: Slot) -> str:
    up, right = Term(w, y), Term(w, x)
    half_turns = right.flags("Less", 0) * (up.flags("GreaterOrEqual", 0) * 2 - 1)
    slope = up / (right + right.flags("Equal", 0) * 1e-30)
    return (slope.op("Atan") + half_turns * math.pi).name


@rule("isinf")
def _is_infinite(w: Writer, out: Slot, x: Slot) -> str:
    return w.op("IsInf", x)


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


@rule("clamp")
def _clamp(w: Writer, out: Slot, x: Slot, min: Any = None, max: Any = None) -> str:
    clamped = w.cast(x, out.dtype)
    for kind, bound in (("Max", min), ("Min", max)):
        if bound is not None:
            clamped = w.op(kind, clamped, w.cast(bound, out.dtype))
    return clamped


@rule("where")
def _where(w: Writer, out: Slot, condition: Slot, a: Slot, b: Slot) -> str:
    dtype = "uint8" if out.dtype == "bool" else out.dtype  # onnxruntime chooses between no flags
    chosen = w.op("Where", condition, w.cast(a, dtype), w.cast(b, dtype))
    return chosen if dtype == out.dtype else w.convert(chosen, out.dtype)


@rule("full", "full_like", "fill")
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
