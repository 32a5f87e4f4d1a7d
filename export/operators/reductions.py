"""Operators that combine the elements along an axis, products among them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from export.operators.table import rule, rules
from export.operators.terms import Term
from export.operators.writer import Unsupported, Writer
from export.tracing.trace import Slot


@rule("mm")
def _product(w: Writer, out: Slot, a: Slot, b: Slot) -> str:
    return _gemm(w, a, b)


@rule("addmm")
def _product_with_bias(
    w: Writer, out: Slot, bias: Slot, a: Slot, b: Slot, beta: float = 1, alpha: float = 1
) -> str:
    return _gemm(w, a, b, bias, alpha=float(alpha), beta=float(beta))


def _gemm(w: Writer, a: Slot, b: Slot | str, *bias: Slot, **factors: float) -> str:
    """torch transposes for free. In ONNX that is a copy, unless the product does it."""
    (left, flip_left), (right, flip_right) = _untransposed(w, a), _untransposed(w, b)
    return w.op("Gemm", left, right, *bias, transA=flip_left, transB=flip_right, **factors)


def _untransposed(w: Writer, matrix: Slot | str) -> tuple[str, int]:
    maker = w.maker(matrix)
    if maker is not None and maker.op_type == "Transpose":
        return maker.input[0], 1
    return w.name(matrix), 0


@rule("mv")
def _product_with_vector(w: Writer, out: Slot, a: Slot, b: Slot) -> str:
    # As a `MatMul` after a `Transpose`, onnxruntime 1.32 would fuse the two and get it wrong.
    column = w.op("Unsqueeze", b, w.integers([1]))
    return w.op("Squeeze", _gemm(w, a, column), w.integers([1]))


@rule("bmm", "dot")
def _other_product(w: Writer, out: Slot, a: Slot, b: Slot) -> str:
    return w.op("MatMul", a, b)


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


rules(_reduce, sum="ReduceSum", mean="ReduceMean", amax="ReduceMax", amin="ReduceMin")


@rule("any")
def _any(w: Writer, out: Slot, x: Slot, dim: Any = None, keepdim: bool = False) -> str:
    flags = w.convert(w.cast(x, "bool"), "float32")
    axes = [] if dim is None else [w.integers(np.ravel(dim).tolist())]
    return w.convert(w.op("ReduceMax", flags, *axes, keepdims=int(keepdim)), out.dtype)


@rule("prod")
def _multiply_along(
    w: Writer, out: Slot, x: Slot, dim: int | None = None, keepdim: bool = False
) -> str:
    return _reduce("ReduceProd", w, out, x, None if dim is None else [dim], keepdim)


def _place_of(
    kind: str, w: Writer, out: Slot, x: Slot, dim: int | None = None, keepdim: bool = False
) -> str:
    source = w.op("Reshape", x, w.integers([-1])) if dim is None else x
    return w.op(f"Arg{kind}", source, axis=dim or 0, keepdims=int(keepdim))


rules(_place_of, argmax="Max", argmin="Min")


def _extreme(kind: str, w: Writer, out: Slot | list[Slot], x: Slot, *along: Any) -> str | list[str]:
    """Along an axis, torch gives the values and their places."""
    if isinstance(out, Slot):
        return _reduce(f"Reduce{kind}", w, out, x)
    values = _reduce(f"Reduce{kind}", w, out[0], x, along[:1], *along[1:])
    return [values, _place_of(kind, w, out[1], x, *along)]


rules(_extreme, max="Max", min="Min")


@rule("linalg_vector_norm")
def _norm(
    w: Writer, out: Slot, x: Slot, order: float = 2, *along: Any, dtype: object = None
) -> str:
    if order not in (1, 2):
        raise Unsupported(f"a norm of order {order}")
    return _reduce(f"ReduceL{order:.0f}", w, out, x, *along)


@rule("var")
def _variance(
    w: Writer,
    out: Slot,
    x: Slot,
    dim: Sequence[int] | None = None,
    correction: float | None = None,
    keepdim: bool = False,
) -> str:
    centred = w.op("Sub", x, _reduce("ReduceMean", w, out, x, dim, keepdim=True))
    axes = dim or range(len(x.shape))
    squares = w.op("ReduceSumSquare", centred, w.integers(axes), keepdims=int(keepdim))
    count = math.prod(x.shape[axis] for axis in axes) - (1 if correction is None else correction)
    return w.op("Div", squares, w.cast(count, out.dtype))


@rule("native_layer_norm")
def _layer_norm(
    w: Writer,
    out: list[Slot],
    x: Slot,
    shape: Sequence[int],
    weight: Slot | None,
    bias: Slot | None,
    eps: float,
) -> list[str]:
    scale, shift = weight or w.constant(np.ones(shape), x.dtype), [bias] if bias else []
    return w.op_with_outputs(
        len(out), "LayerNormalization", x, scale, *shift, axis=-len(shape), epsilon=eps
    )


def _normalise(kind: str, w: Writer, out: Slot, x: Slot, dim: int, half_to_float: bool) -> str:
    return w.op(kind, x, axis=dim)


rules(_normalise, _softmax="Softmax", _log_softmax="LogSoftmax")


@rule("_safe_softmax")
def _attend(w: Writer, out: Slot, x: Slot, dim: int, dtype: object = None) -> str:
    """A row that is masked throughout gives zeros."""
    is_open = Term(w, w.op("ReduceMax", x, w.integers([dim]))).flags("Greater", -math.inf)
    return (Term(w, x).op("Clip", -3e38).op("Softmax", axis=dim) * is_open).name


@rule("cumsum")
def _running_sum(w: Writer, out: Slot, x: Slot, dim: int, dtype: object = None) -> str:
    return w.op("CumSum", w.cast(x, out.dtype), w.constant(dim, "int64"))
