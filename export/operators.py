"""How each of torch's operators is written in ONNX.

A rule takes the writer, the slot that it must fill, and the operator's arguments under the names
that ATen gives them. torch breaks down what has no rule into operators that have one.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from export.trace import Length, Slot
from export.writer import Unsupported, Writer

Rule = Callable[..., str | list[str]]
RULES: dict[str, Rule] = {}

_END = 2**63 - 1


def _rule(*operators: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(operators, rule))
        return rule

    return register


def _each(rule: Rule, **kinds: str) -> None:
    RULES.update({operator: partial(rule, kind) for operator, kind in kinds.items()})


# Element by element


def _alike(kind: str, w: Writer, out: Slot, *operands: Any) -> str:
    return w.op(kind, *(w.cast(operand, out.dtype) for operand in operands))


_each(_alike, abs="Abs", neg="Neg", sign="Sign", sgn="Sign", floor="Floor", ceil="Ceil")
_each(_alike, exp="Exp", log="Log", sqrt="Sqrt", reciprocal="Reciprocal", erf="Erf")
_each(_alike, sin="Sin", cos="Cos", tanh="Tanh", sigmoid="Sigmoid", relu="Relu")
_each(_alike, mul="Mul", pow="Pow", maximum="Max", minimum="Min")
_each(_alike, logical_and="And", logical_or="Or", logical_not="Not")


def _logic(kind: str, w: Writer, out: Slot, *operands: Any) -> str:
    return _alike(kind if out.dtype == "bool" else f"Bitwise{kind}", w, out, *operands)


_each(_logic, bitwise_and="And", bitwise_or="Or", bitwise_not="Not")


def _scaled(kind: str, w: Writer, out: Slot, a: Any, b: Any, alpha: Any = 1) -> str:
    term = w.cast(b, out.dtype) if alpha == 1 else _alike("Mul", w, out, b, alpha)
    return w.op(kind, w.cast(a, out.dtype), term)


_each(_scaled, add="Add", sub="Sub")


def _compare(kind: str, w: Writer, out: Slot, a: Slot, b: Any) -> str:
    whole = all(
        each.dtype != "float32" if isinstance(each, Slot) else isinstance(each, int)
        for each in (a, b)
    )
    return w.op(kind, *(w.cast(each, "int64" if whole else "float32") for each in (a, b)))


_each(_compare, eq="Equal", lt="Less", le="LessOrEqual", gt="Greater", ge="GreaterOrEqual")


@_rule("ne")
def _unequal(w: Writer, out: Slot, a: Slot, b: Any) -> str:
    return w.op("Not", _compare("Equal", w, out, a, b))


@_rule("isnan")
def _is_nan(w: Writer, out: Slot, x: Slot) -> str:
    return w.op("IsNaN", x)


@_rule("div")
def _divide(w: Writer, out: Slot, a: Any, b: Any, rounding_mode: str | None = None) -> str:
    if rounding_mode:
        raise Unsupported("division with rounding")
    return _alike("Div", w, out, a, b)


@_rule("rsqrt")
def _reciprocal_root(w: Writer, out: Slot, x: Slot) -> str:
    return w.op("Reciprocal", _alike("Sqrt", w, out, x))


@_rule("log1p")
def _log_of_one_plus(w: Writer, out: Slot, x: Slot) -> str:
    # The second term puts back what adding 1 rounds away.
    one = w.constant(1, out.dtype)
    total = w.op("Add", x, one)
    lost = w.op("Sub", x, w.op("Sub", total, one))
    return w.op("Add", w.op("Log", total), w.op("Div", lost, total))


@_rule("expm1")
def _exp_minus_one(w: Writer, out: Slot, x: Slot) -> str:
    # Unlike `exp(x) - 1`, this keeps its digits near 0.
    half = w.op("Tanh", _alike("Mul", w, out, x, 0.5))
    return w.op("Mul", half, w.op("Add", w.op("Exp", x), w.constant(1, out.dtype)))


@_rule("softplus")
def _softplus(w: Writer, out: Slot, x: Slot, beta: float = 1, threshold: float = 20) -> str:
    return w.op("Div", w.op("Softplus", _alike("Mul", w, out, x, beta)), w.cast(beta, out.dtype))


@_rule("clamp")
def _clamp(w: Writer, out: Slot, x: Slot, min: Any = None, max: Any = None) -> str:
    clamped = w.cast(x, out.dtype)
    for kind, bound in (("Max", min), ("Min", max)):
        if bound is not None:
            clamped = w.op(kind, clamped, w.cast(bound, out.dtype))
    return clamped


@_rule("where")
def _where(w: Writer, out: Slot, condition: Slot, a: Slot, b: Slot) -> str:
    return w.op("Where", condition, w.cast(a, out.dtype), w.cast(b, out.dtype))


# Products


@_rule("mm")
def _product(w: Writer, out: Slot, a: Slot, b: Slot) -> str:
    return _gemm(w, a, b)


@_rule("addmm")
def _product_with_bias(
    w: Writer, out: Slot, bias: Slot, a: Slot, b: Slot, beta: float = 1, alpha: float = 1
) -> str:
    return _gemm(w, a, b, bias, alpha=float(alpha), beta=float(beta))


def _gemm(w: Writer, a: Slot, b: Slot, *bias: Slot, **factors: float) -> str:
    """torch transposes for free. In ONNX that is a copy, unless the product does it."""
    (left, flip_left), (right, flip_right) = _untransposed(w, a), _untransposed(w, b)
    return w.op("Gemm", left, right, *bias, transA=flip_left, transB=flip_right, **factors)


def _untransposed(w: Writer, matrix: Slot | str) -> tuple[str, int]:
    maker = w.maker(matrix)
    if maker is not None and maker.op_type == "Transpose":
        return maker.input[0], 1
    return w.name(matrix), 0


_each(_alike, bmm="MatMul", mv="MatMul", dot="MatMul")


# Along axes


def _reduce(
    kind: str,
    w: Writer,
    out: Slot,
    x: Slot,
    dim: Sequence[int] | None = None,
    keepdim: bool = False,
    dtype: object = None,
) -> str:
    axes = [w.integers([axis % len(x.shape) for axis in dim])] if dim and x.shape else []
    return w.op(kind, w.cast(x, out.dtype), *axes, keepdims=int(keepdim))


_each(_reduce, sum="ReduceSum", mean="ReduceMean", amax="ReduceMax", amin="ReduceMin")


def _normalise(kind: str, w: Writer, out: Slot, x: Slot, dim: int, half_to_float: bool) -> str:
    return w.op(kind, x, axis=dim)


_each(_normalise, _softmax="Softmax", _log_softmax="LogSoftmax")


@_rule("cumsum")
def _running_sum(w: Writer, out: Slot, x: Slot, dim: int, dtype: object = None) -> str:
    return w.op("CumSum", w.cast(x, out.dtype), w.constant(dim, "int64"))


# The same numbers in another arrangement


@_rule("alias", "clone", "detach", "lift_fresh_copy", "_to_copy")
def _same(w: Writer, out: Slot, x: Slot, **_placement: object) -> str:
    return w.cast(x, out.dtype)


@_rule("view", "_unsafe_view", "squeeze", "unsqueeze")
def _reshape(w: Writer, out: Slot, x: Slot, *_how: object) -> str:
    return w.name(x) if x.shape == out.shape else _reshaped(w, x, out.shape)


def _reshaped(w: Writer, x: Slot | str, shape: Sequence[Length]) -> str:
    maker = w.maker(x)
    if maker is not None and maker.op_type == "Reshape":
        x = maker.input[0]
    if sum(not isinstance(length, int) for length in shape) == 1:
        shape = [length if isinstance(length, int) else -1 for length in shape]
    return w.op("Reshape", x, w.integers(shape), allowzero=int(0 in shape))


@_rule("expand")
def _expand(w: Writer, out: Slot, x: Slot, *_how: object, implicit: bool = False) -> str:
    return w.name(x) if x.shape == out.shape else w.op("Expand", x, w.integers(out.shape))


@_rule("copy")
def _copy(w: Writer, out: Slot, old: Slot, new: Slot, non_blocking: bool = False) -> str:
    return w.op("Expand", w.cast(new, out.dtype), w.integers(out.shape))


@_rule("repeat")
def _repeat(w: Writer, out: Slot, x: Slot, repeats: Sequence[Length]) -> str:
    padded = _reshaped(w, x, (1,) * (len(repeats) - len(x.shape)) + x.shape)
    return w.op("Tile", padded, w.integers(repeats))


@_rule("permute")
def _permute(w: Writer, out: Slot, x: Slot, dims: Sequence[int]) -> str:
    source, order = w.name(x), [axis % len(dims) for axis in dims]
    maker = w.maker(x)
    if maker is not None and maker.op_type == "Transpose":
        source, order = maker.input[0], [maker.attribute[0].ints[axis] for axis in order]
    return source if order == sorted(order) else w.op("Transpose", source, perm=order)


@_rule("flip")
def _flip(w: Writer, out: Slot, x: Slot, dims: Sequence[int]) -> str:
    back, start = w.integers([-1] * len(dims)), w.integers([-_END] * len(dims))
    return w.op("Slice", x, back, start, w.integers(dims), back)


# Parts of a tensor


@_rule("cat")
def _join(w: Writer, out: Slot, parts: Sequence[Slot], dim: int = 0) -> str:
    return w.op("Concat", *(w.cast(part, out.dtype) for part in parts), axis=dim)


@_rule("split_with_sizes")
def _split(w: Writer, out: list[Slot], x: Slot, sizes: Sequence[Length], dim: int = 0) -> list[str]:
    return w.op_with_outputs(len(out), "Split", x, w.integers(sizes), axis=dim)


@_rule("unbind")
def _unbind(w: Writer, out: list[Slot], x: Slot, dim: int = 0) -> list[str]:
    return [w.op("Gather", x, w.constant(index, "int64"), axis=dim) for index in range(len(out))]


@_rule("select")
def _select(w: Writer, out: Slot, x: Slot, dim: int, index: Length) -> str:
    return w.op("Gather", x, w.cast(index, "int64"), axis=dim)


@_rule("slice")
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


@_rule("slice_scatter")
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
    first, last, axis = w.integers([0]), w.integers([_END]), w.integers([dim])
    before = w.op("Slice", x, first, w.integers([start or 0]), axis)
    after = w.op("Slice", x, w.integers([_END if end is None else end]), last, axis)
    return w.op("Concat", before, part, after, axis=dim)


def _replace_strided(w: Writer, x: Slot, part: Slot, dim: int, where: slice) -> str:
    length = x.shape[dim]
    if not isinstance(length, int):
        raise Unsupported("a slice with a step along a free axis")
    order = np.arange(length)
    order[where] = length + np.arange(part.shape[dim])
    return w.op("Gather", w.op("Concat", x, part, axis=dim), w.constant(order, "int64"), axis=dim)


@_rule("select_scatter")
def _replace_index(w: Writer, out: Slot, x: Slot, part: Slot, dim: int, index: Length) -> str:
    thin = Slot(f"{out.name}.part", part.dtype, ())
    w.names[thin.name] = w.op("Unsqueeze", part, w.integers([dim]))
    return str(_replace_slice(w, out, x, thin, dim, index, None if index == -1 else index + 1))


@_rule("constant_pad_nd")
def _pad(w: Writer, out: Slot, x: Slot, pad: Sequence[Length], value: Any = 0) -> str:
    axes = [-1 - index for index in range(len(pad) // 2)]
    amounts = w.integers([*pad[::2], *pad[1::2]])
    return w.op("Pad", x, amounts, w.cast(value, out.dtype), w.integers(axes))


@_rule("gather")
def _gather(w: Writer, out: Slot, x: Slot, dim: int, index: Slot, sparse_grad: bool = False) -> str:
    return w.op("GatherElements", x, index, axis=dim)


@_rule("scatter_add")
def _scatter_add(w: Writer, out: Slot, x: Slot, dim: int, index: Slot, part: Slot) -> str:
    return w.op("ScatterElements", x, index, part, axis=dim, reduction="add")


@_rule("scatter")
def _scatter(w: Writer, out: Slot, x: Slot, dim: int, index: Slot, part: Any) -> str:
    spread = w.op("Expand", w.cast(part, out.dtype), w.integers(index.shape))
    return w.op("ScatterElements", x, index, spread, axis=dim)


# New tensors


@_rule("full", "full_like")
def _full(w: Writer, out: Slot, _shape: object, fill_value: Any, **_placement: object) -> str:
    return w.op("Expand", w.cast(fill_value, out.dtype), w.integers(out.shape))


@_rule("scalar_tensor")
def _scalar(w: Writer, out: Slot, value: Any, **_placement: object) -> str:
    return w.cast(value, out.dtype)


@_rule("arange")
def _range(w: Writer, out: Slot, start: Any, end: Any, step: Any = 1, **_placement: object) -> str:
    return _alike("Range", w, out, start, end, step)
