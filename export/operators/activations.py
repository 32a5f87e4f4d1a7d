"""Activations, and those of their gradients that torch would write with `where`, which is slow."""

import math

from export.operators.remaking import remade
from export.operators.table import rule
from export.operators.terms import Term
from export.operators.writer import Writer
from export.tracing.trace import Slot


@rule("softplus")
def _softplus(w: Writer, out: Slot, x: Slot, beta: float = 1, threshold: float = 20) -> str:
    return ((Term(w, x) * beta).op("Softplus") / beta).name


@rule("gelu")
def _gelu(w: Writer, out: Slot, x: Slot, approximate: str = "none") -> str:
    v = Term(w, x)
    if approximate == "none":
        return (v * ((v / math.sqrt(2)).op("Erf") + 1) * 0.5).name
    return (v * (((v + v * v * v * 0.044715) * math.sqrt(2 / math.pi)).op("Tanh") + 1) * 0.5).name


@rule("elu")
def _elu(w: Writer, out: Slot, x: Slot, alpha: float = 1, scale: float = 1, pace: float = 1) -> str:
    return (Term(w, x) * pace).op("Selu", alpha=float(alpha * pace), gamma=scale / pace).name


@rule("leaky_relu")
def _leaky_relu(w: Writer, out: Slot, x: Slot, negative_slope: float = 0.01) -> str:
    return w.op("LeakyRelu", x, alpha=float(negative_slope))


@rule("hardtanh")
def _hard_tanh(w: Writer, out: Slot, x: Slot, min_val: float = -1, max_val: float = 1) -> str:
    return Term(w, x).op("Clip", min_val, max_val).name


@rule("hardsigmoid")
def _hard_sigmoid(w: Writer, out: Slot, x: Slot) -> str:
    return w.op("HardSigmoid", x, alpha=1 / 6, beta=0.5)


@rule("hardswish")
def _hard_swish(w: Writer, out: Slot, x: Slot) -> str:
    return w.op("Mul", x, _hard_sigmoid(w, out, x))


@rule("threshold_backward")
def _relu_back(w: Writer, out: Slot, upstream: Slot, x: Slot, threshold: float) -> str:
    return (Term(w, remade(w, x)).flags("Greater", threshold) * upstream).name


@rule("hardtanh_backward")
def _hard_tanh_back(w: Writer, out: Slot, upstream: Slot, x: Slot, low: float, high: float) -> str:
    """From the result, which the next layer keeps anyway."""
    return (_between(Term(w, x).op("Clip", low, high), low, high) * upstream).name


@rule("hardsigmoid_backward")
def _hard_sigmoid_back(w: Writer, out: Slot, upstream: Slot, x: Slot) -> str:
    return (_between(Term(w, x), -3, 3) * upstream / 6).name


@rule("hardswish_backward")
def _hard_swish_back(w: Writer, out: Slot, upstream: Slot, x: Slot) -> str:
    v = Term(w, x)
    return ((_between(v, -3, 3) * v / 6 + Term(w, _hard_sigmoid(w, out, x))) * upstream).name


def _between(v: Term, low: float, high: float) -> Term:
    return v.op("Greater", low).flags("And", v.op("Less", high))
