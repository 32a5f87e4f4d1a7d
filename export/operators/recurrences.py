"""LSTM, GRU and plain recurrences.

A graph that only predicts gets ONNX's own operators. They keep no gates, so one that learns has a
`Scan` over the steps, and another that runs back through what the first one saved.
"""

from collections.abc import Callable, Sequence

from onnx import TensorProto, helper

from export.operators.table import rule
from export.operators.terms import Term
from export.operators.writer import Writer
from export.tracing.trace import Slot

Terms = list[Term]
_ACTIVATIONS = {"RNN_TANH": "Tanh", "RNN_RELU": "Relu"}


@rule("recur")
def _recur(
    w: Writer, out: list[Slot], kind: str, x: Slot, weights: Sequence[Slot], states: Sequence[Slot]
) -> list[str]:
    directions, _, units = states[0].shape
    options: dict[str, object] = {"direction": "bidirectional" if directions == 2 else "forward"}
    if kind == "GRU":
        options["linear_before_reset"] = 1
    elif kind in _ACTIVATIONS:
        kind, options["activations"] = "RNN", [_ACTIVATIONS[kind]] * directions
    return w.op_with_outputs(len(out), kind, x, *weights, "", *states, hidden_size=units, **options)


@rule("steps")
def _steps(
    w: Writer,
    out: list[Slot],
    kind: str,
    fed: Slot,
    weight: Slot,
    bias: Slot,
    states: Sequence[Slot],
) -> list[str]:
    """Gives the last states, every step's output, and what the way back needs of each step."""
    matrix, shift = Term(w, w.op("Transpose", weight, perm=[1, 0])), Term(w, w.op("Identity", bias))

    def step(given: Terms) -> Terms:
        h, *_, fed = given
        if kind == "LSTM":
            i, f, g, o = h.op("Gemm", matrix, fed).split(4)
            i, f, g, o = i.op("Sigmoid"), f.op("Sigmoid"), g.op("Tanh"), o.op("Sigmoid")
            cell = f * given[1] + i * g
            squashed = cell.op("Tanh")
            return [o * squashed, cell, o * squashed, i, f, g, o, given[1], squashed]
        if kind == "GRU":
            (r, z, n), (own_r, own_z, own_n) = fed.split(3), h.op("Gemm", matrix, shift).split(3)
            r, z = (r + own_r).op("Sigmoid"), (z + own_z).op("Sigmoid")
            n = (n + r * own_n).op("Tanh")
            return [n + z * (h - n), n + z * (h - n), r, z, n, own_n, h - n]
        return [h.op("Gemm", matrix, fed).op(_ACTIVATIONS[kind])] * 3

    return _scan(w, step, states, [fed], is_backward=False)


@rule("steps_backward")
def _steps_back(
    w: Writer,
    out: list[Slot],
    kind: str,
    of_states: Sequence[Slot],
    of_outputs: Slot,
    weight: Slot,
    saved: Sequence[Slot],
) -> list[str]:
    """Gives the gradients of the first states, of what was fed and of a GRU's own product."""
    matrix = Term(w, w.op("Identity", weight))

    def step(given: Terms) -> Terms:
        of_h = given[0] + given[len(of_states)]
        kept = given[len(of_states) + 1 :]
        if kind == "LSTM":
            i, f, g, o, earlier, squashed = kept
            through = of_h * o
            of_cell = given[1] + through - through * squashed * squashed
            at_i, at_f, at_o = of_cell * i * g, of_cell * f * earlier, through * squashed
            gates = at_f - at_f * f, of_cell * i - at_i * g, at_o - at_o * o
            of_fed = (at_i - at_i * i).op("Concat", *gates, axis=1)
            return [of_fed.op("Gemm", matrix), of_cell * f, of_fed]
        if kind == "GRU":
            r, z, n, own_n, gap = kept
            new = of_h - of_h * z
            of_n = new - new * n * n
            at_r, at_z = of_n * r * own_n, of_h * z * gap
            of_r, of_z = at_r - at_r * r, at_z - at_z * z
            of_own = of_r.op("Concat", of_z, of_n * r, axis=1)
            return [
                of_own.op("Gemm", matrix, of_h * z),
                of_r.op("Concat", of_z, of_n, axis=1),
                of_own,
            ]
        [h] = kept
        of_fed = of_h - of_h * h * h if kind == "RNN_TANH" else of_h * h.op("Sign")
        return [of_fed.op("Gemm", matrix), of_fed]

    return _scan(w, step, of_states, [of_outputs, *saved], is_backward=True)


def _scan(
    w: Writer,
    step: Callable[[Terms], Terms],
    states: Sequence[Slot],
    rows: Sequence[Slot],
    *,
    is_backward: bool,
) -> list[str]:
    """`step` is given the states and one of each of `rows`. It gives the next states, and rows."""
    inner = w.for_body()
    given = [f"{inner.prefix}in{index}" for index in range(len(states) + len(rows))]
    outputs = inner.distinct([each.name for each in step([Term(inner, name) for name in given])])
    nodes, constants, _ = inner.needed_for(outputs)
    ports = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, None]) for name in names]
        for names in (given, outputs)
    )
    return w.op_with_outputs(
        len(outputs),
        "Scan",
        *states,
        *rows,
        body=helper.make_graph(nodes, inner.prefix, next(ports), next(ports), constants),
        num_scan_inputs=len(rows),
        scan_input_directions=[int(is_backward)] * len(rows),
        scan_output_directions=[int(is_backward)] * (len(outputs) - len(states)),
    )
