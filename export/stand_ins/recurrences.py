"""torch's recurrent layers, which it would otherwise trace step by step."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from export.stand_ins.table import STAND_INS, stands_in_for, whole
from nightfleet_core.errors import Refusal

_SAVED = {"LSTM": 6, "GRU": 5}  # arrays for each step; the plain kinds save one
_ONNX_ORDER = {"LSTM": (0, 3, 1, 2), "GRU": (1, 0, 2)}  # of the gates


def _blank(*tensors: Tensor) -> list[Tensor]:
    return [each.new_empty(each.shape) for each in tensors]


def _blank_steps(
    kind: str, fed: Tensor, _w: Tensor, _b: Tensor, states: list[Tensor]
) -> list[Tensor]:
    rows = (fed.new_empty(fed.shape[0], *states[0].shape) for _ in range(1 + _SAVED.get(kind, 1)))
    return [*_blank(*states), *rows]


def _blank_steps_back(
    kind: str, states: list[Tensor], rows: Tensor, weight: Tensor, _: Any
) -> list[Tensor]:
    of_gates = (
        rows.new_empty(*rows.shape[:2], weight.shape[0]) for _ in range(1 + (kind == "GRU"))
    )
    return [*_blank(*states), *of_gates]


_recur = whole(
    "recur(str kind, Tensor x, Tensor[] weights, Tensor[] states) -> Tensor[]",
    lambda _kind, x, _, states: [x.new_empty(x.shape[0], *states[0].shape), *_blank(*states)],
)
_steps = whole(
    "steps(str kind, Tensor fed, Tensor weight, Tensor bias, Tensor[] states) -> Tensor[]",
    _blank_steps,
)
_steps_back = whole(
    "steps_backward(str kind, Tensor[] of_states, Tensor of_outputs, Tensor weight, Tensor[] saved)"
    " -> Tensor[]",
    _blank_steps_back,
)


class _Steps(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, kind: str, fed: Tensor, weight: Tensor, bias: Tensor, *states: Tensor
    ) -> Any:
        results = _steps(kind, fed, weight, bias, list(states))
        context.save_for_backward(weight, states[0], *results[len(states) :])
        context.kind = kind
        return tuple(results[: len(states) + 1])

    @staticmethod
    def backward(context: Any, *upstream: Tensor) -> Any:
        (weight, first, outputs, *saved), (*of_states, of_outputs) = context.saved_tensors, upstream
        results = _steps_back(context.kind, of_states, of_outputs, weight, saved)
        of_own, earlier = results[-1].flatten(0, 1), torch.cat([first[None], outputs[:-1]])
        of_weight = of_own.T @ earlier.flatten(0, 1)
        of_bias = of_own.sum(0) if context.kind == "GRU" else None
        return None, results[len(of_states)], of_weight, of_bias, *results[: len(of_states)]


def _layers(
    kind: str,
    x: Tensor,
    first: Any,
    weights: Sequence[Tensor],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> Any:
    states, directions = list(first) if kind == "LSTM" else [first], 1 + bidirectional
    count = 2 + 2 * has_biases
    if len(weights) != count * num_layers * directions:  # it has projections
        return NotImplemented
    ways = [list(weights[at : at + count]) for at in range(0, len(weights), count)]
    ways = [way if has_biases else way + 2 * [x.new_zeros(way[0].shape[0])] for way in ways]
    x, ends = x.transpose(0, 1) if batch_first else x, []
    for layer in range(num_layers):
        x = functional.dropout(x, dropout, train) if layer else x
        own = slice(layer * directions, (layer + 1) * directions)
        starts = [state[own] for state in states]
        learns = any(each.requires_grad for way in ways[own] for each in (x, *way, *starts))
        if kind == "LSTM" and not bidirectional and _must_unroll(x, starts[0]):
            x, last = _unrolled(x, ways[layer], starts)
        else:
            x, last = (_to_learn if learns else _to_predict)(kind, x, ways[own], starts)
        ends.append(last)
    return x.transpose(0, 1) if batch_first else x, *map(torch.cat, zip(*ends, strict=True))


def _must_unroll(x: Tensor, state: Tensor) -> bool:
    """ONNX's own LSTM has a fixed width, so it cannot be pruned."""
    return isinstance(x.shape[0], int) and not isinstance(state.shape[2], int)


def _unrolled(
    x: Tensor, weights: Sequence[Tensor], starts: Sequence[Tensor]
) -> tuple[Tensor, list[Tensor]]:
    """With the batch last, so that each gate is one piece of memory."""
    feeding, own, bias, own_bias = weights
    joined = torch.cat([own, feeding, (bias + own_bias)[:, None]], 1)
    rows, outputs = x.transpose(0, 1).flatten(1).T, []
    state, cell = (start[0].T for start in starts)
    for fed in torch.split(rows, x.shape[2]):
        state, cell = _Cell.apply(joined, fed, state, cell)  # type: ignore[no-untyped-call]
        outputs.append(state.T)
    return torch.stack(outputs), [state.T[None], cell.T[None]]


class _Cell(torch.autograd.Function):
    """One step of an LSTM. Its way back takes a quarter fewer operators than autograd's."""

    @staticmethod
    def forward(context: Any, weight: Tensor, fed: Tensor, state: Tensor, earlier: Tensor) -> Any:
        read = torch.cat([state, fed, fed.new_ones(1, fed.shape[1])])
        i, f, g, o = (weight @ read).chunk(4)
        i, f, g, o = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
        squashed = (cell := f * earlier + i * g).tanh()
        context.save_for_backward(weight, read, i, f, g, o, earlier, squashed)
        return o * squashed, cell

    @staticmethod
    def backward(context: Any, *upstream: Tensor) -> Any:
        weight, read, i, f, g, o, earlier, squashed = context.saved_tensors
        (of_state, of_cell), units = upstream, i.shape[0]
        at_o = (through := of_state * o) * squashed
        of_cell = of_cell + through - at_o * squashed
        at_i, at_f = (of_g := of_cell * i) * g, (of_earlier := of_cell * f) * earlier
        gates = torch.cat([at_i - at_i * i, at_f - at_f * f, of_g - at_i * g, at_o - at_o * o])
        own, feeding, _ = weight.split([units, read.shape[0] - units - 1, 1], 1)
        of_fed = feeding.T @ gates if context.needs_input_grad[1] else None
        return gates @ read.T, of_fed, own.T @ gates, of_earlier


def _to_learn(
    kind: str, x: Tensor, ways: Sequence[Sequence[Tensor]], starts: Sequence[Tensor]
) -> tuple[Tensor, list[Tensor]]:
    outputs, ends = [], []
    for way, (feeding, own, bias, own_bias) in enumerate(ways):
        # Only a GRU needs the two biases apart.
        fed = functional.linear(
            x.flip(0) if way else x, feeding, bias if kind == "GRU" else bias + own_bias
        )
        *last, output = _Steps.apply(  # type: ignore[no-untyped-call]
            kind, fed, own, own_bias, *(start[way] for start in starts)
        )
        outputs.append(output.flip(0) if way else output)
        ends.append(last)
    return torch.cat(outputs, 2), [torch.stack(each) for each in zip(*ends, strict=True)]


def _to_predict(
    kind: str, x: Tensor, ways: Sequence[Sequence[Tensor]], starts: Sequence[Tensor]
) -> tuple[Tensor, list[Tensor]]:
    order = _ONNX_ORDER.get(kind, (0,))

    def reordered(each_way: Sequence[Tensor]) -> Tensor:
        gates = torch.stack(list(each_way)).chunk(len(order), 1)
        return torch.cat([gates[place] for place in order], 1)

    feeding, own, *biases = map(reordered, zip(*ways, strict=True))
    torch._check(feeding.shape[2] == x.shape[2])  # type: ignore[no-untyped-call]
    outputs, *ends = _recur(kind, x, [feeding, own, torch.cat(biases, 1)], list(starts))
    return outputs.transpose(1, 2).flatten(2), ends


STAND_INS[torch.lstm] = partial(_layers, "LSTM")
STAND_INS[torch.gru] = partial(_layers, "GRU")
STAND_INS[torch.rnn_tanh] = partial(_layers, "RNN_TANH")
STAND_INS[torch.rnn_relu] = partial(_layers, "RNN_RELU")


@stands_in_for(torch._pack_padded_sequence)
def _pack(*_given: object) -> Any:
    raise Refusal(
        "it packs sequences, whose shapes a graph cannot follow. Run the padded sequences, and "
        "pick each one's last output by its length."
    )
