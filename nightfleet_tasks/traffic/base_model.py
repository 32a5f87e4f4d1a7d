"""What the traffic models share: each station's forecast draws on all, whoever owns them.

Station i depends on station j by `query[i] @ key[j]`, scaled to sum to one over j. Both are
positive, so the weighted mean of all stations' values factors: it needs only the sum over j of
`key[j]` times `[value[j], 1]`. Beside it runs a linear map of low rank from all stations'
deviations to all their forecasts, which is a sum over j as well. These sums are the summary, and
they add up over owners.

`past` and `future` are steps times channels, with the channels of a step side by side.
"""

import torch
from torch import Tensor, nn

from export.model import Model, Tensors
from nightfleet_core.models.graphs import Layer, Port

EMBEDDING = 16
EACH = ("batch", "stations")


class Network(Model):
    """Forecasts how far each station will be from the usual counts that `describe` gives."""

    def __init__(
        self,
        described_by: dict[str, Port],
        *,
        past: int,
        future: int,
        context: int,
        clock: int,
        rank: int,
        width: int,
        hidden: int,
        coverage: float,
        heard: int = 0,
        told_rows: int = 0,
    ) -> None:
        super().__init__()
        summary = ("batch", rank + told_rows, width + 2)
        self.inputs = {
            **described_by,
            "clock": Port(shape=("batch", clock), meaning="the time of the first step ahead"),
            "reporting": Port(shape=(*EACH, 1), meaning="1 if a past step has a reading, else 0"),
            "present": Port(shape=("batch", 1, 1), meaning="1, or 0 to stay out of the exchange"),
            "peers": Port(shape=summary, meaning="the sum of the other devices' summaries, or 0"),
        }
        self.targets = {
            "counts": Port(shape=(*EACH, future), meaning="the true counts"),
            "share": Port(shape=(*EACH, future), meaning="each error's weight; 0 if missing"),
        }
        self.outputs = {
            "forecast": Port(shape=(*EACH, future), meaning="the counts of the steps ahead"),
            "margin": Port(shape=(*EACH, future), meaning="half the interval, uncalibrated"),
            "summary": Port(shape=summary, meaning="this device's part of the exchange"),
            "query": Port(shape=(*EACH, rank), meaning="what each station looks for"),
            "key": Port(shape=(*EACH, rank), meaning="what each station offers"),
        }
        self.private = {"embedding": 0.1, "sends": 0.1, "receives": 0.0}
        self.coverage, self.rank = coverage, rank

        self.embedding = nn.Parameter(torch.zeros(1, EMBEDDING))
        self.sends = nn.Parameter(torch.zeros(1, past, rank - 1))
        self.receives = nn.Parameter(torch.zeros(1, future, rank - 1))
        self.from_readings = nn.Linear(past + context, hidden)
        self.from_clock = nn.Linear(clock, hidden, bias=False)
        self.from_station = nn.Linear(EMBEDDING, hidden, bias=False)
        self.deepen = nn.Linear(hidden, hidden)
        self.query = _Affinity(hidden, rank)
        self.key = _Affinity(hidden, rank)
        self.value = _StateAndMore(hidden, past, width)
        self.mix = _StateAndMore(hidden, width + heard, hidden)
        self.head = silent(nn.Linear(hidden, future))
        self.shortcut = silent(nn.Linear(past + context + width + heard, future, bias=False))
        self.margin = silent(nn.Linear(hidden, future))
        self.layers = {"state": _state_layer(hidden)}

    def describe(self, inputs: Tensors) -> Tensors:
        """The inputs, with `deviation` and `context`, and `usual` and `unit` of the steps ahead."""
        return inputs

    def identity(self, inputs: Tensors) -> Tensor:
        """What each station's embedding adds to its state."""
        added: Tensor = self.from_station(self.embedding)
        return added

    def pooled(self, inputs: Tensors) -> Tensor:
        """The part of `peers` that is a sum over stations."""
        return inputs["peers"]

    def with_heard(self, message: Tensor, inputs: Tensors) -> Tensor:
        return message

    def with_told(self, summary: Tensor, inputs: Tensors) -> Tensor:
        return summary

    def start(self, state: Tensor, inputs: Tensors) -> Tensor:
        """The forecast that the network then corrects."""
        return inputs["usual"]

    def forward(self, inputs: Tensors) -> Tensors:
        inputs = self.describe(inputs)
        state = self._state(inputs)
        query = self.query(state, self.embedding)
        key, own = self._offer(state, inputs)
        total = own + inputs["present"] * self.pooled(inputs)
        drawn = query @ total[..., 1:]
        # With no station reporting it is 0, but its gradient would be a million times too large.
        any_reporting = total[:, -1:, :1].detach().clamp(0, 1)
        message = any_reporting * drawn[..., :-1] / (drawn[..., -1:] + 1e-6)
        message = self.with_heard(message, inputs)
        state = state + torch.relu(self.mix(state, message))
        direct = self.shortcut(join(inputs["deviation"], inputs["context"], message))
        change = self.head(state) + direct + self._receive(total[..., 0])
        unclipped = self.start(state, inputs) + inputs["unit"] * change
        # Detached, so that learning the margin never bends the forecast.
        margin = inputs["unit"].detach() * positive(self.margin(state.detach()))
        return {
            "forecast": torch.relu(unclipped),
            "margin": margin,
            "summary": inputs["present"] * self.with_told(own, inputs),
            "query": query,
            "key": key,
            "unclipped": unclipped,
        }

    def loss(self, outputs: Tensors, batch: Tensors) -> Tensor:
        """The absolute error, plus the pinball loss that makes `margin` its `coverage` quantile."""
        error = (outputs["unclipped"] - batch["counts"]).abs()
        margin = outputs["margin"]
        pinball = torch.relu(error.detach() - margin) + (1 - self.coverage) * margin
        return ((error + pinball) * batch["share"]).sum()

    def summary(self, inputs: Tensors) -> Tensor:
        inputs = self.describe(inputs)
        _, own = self._offer(self._state(inputs), inputs)
        return inputs["present"] * self.with_told(own, inputs)

    def _state(self, inputs: Tensors) -> Tensor:
        state = torch.relu(
            self.from_readings(join(inputs["deviation"], inputs["context"]))
            + self.from_clock(inputs["clock"]).unsqueeze(1)
            + self.identity(inputs)
        )
        return state + torch.relu(self.deepen(state))

    def _offer(self, state: Tensor, inputs: Tensors) -> tuple[Tensor, Tensor]:
        """Each station's key, and the summary of them all."""
        key = self.key(state, self.embedding) * inputs["reporting"]
        # Without a direct path for the deviations, a lag between owners takes far longer to learn.
        value = self.value(state, 3 * inputs["deviation"])
        weighed = key.transpose(1, 2) @ join(value, inputs["reporting"])
        return key, join(self._send(inputs).unsqueeze(2), weighed)

    def _send(self, inputs: Tensors) -> Tensor:
        """The linear map's first half, and last the number of stations that went into it."""
        sent = inputs["deviation"].clamp(-3, 3).flatten(1) @ self.sends.flatten(0, 1)
        return join(sent, inputs["reporting"].sum(dim=1))

    def _receive(self, sums: Tensor) -> Tensor:
        # Scaled so that it learns at one pace in a fleet of any size, and slower than the rest.
        mixed = 0.1 * sums[:, :-1] * torch.rsqrt(sums[:, -1:].abs() + 1)
        return torch.einsum("br,nfr->bnf", mixed, self.receives)


class _Affinity(nn.Module):
    """Positive features of a station's state and identity."""

    def __init__(self, hidden: int, rank: int) -> None:
        super().__init__()
        self.from_state = nn.Linear(hidden, rank)
        self.from_station = nn.Linear(EMBEDDING, rank, bias=False)

    def forward(self, state: Tensor, embedding: Tensor) -> Tensor:
        return positive(self.from_state(state) + self.from_station(2 * embedding))


class _StateAndMore(nn.Module):
    """A linear layer over the state and further inputs. Its weight is cut where pruning ends."""

    def __init__(self, hidden: int, more: int, outputs: int) -> None:
        super().__init__()
        whole = nn.Linear(hidden + more, outputs)
        self.from_state = nn.Parameter(whole.weight[:, :hidden].clone())
        self.from_more = nn.Parameter(whole.weight[:, hidden:].clone())
        self.bias = whole.bias

    def forward(self, state: Tensor, more: Tensor) -> Tensor:
        weight = join(self.from_state, self.from_more)
        return nn.functional.linear(join(state, more), weight, self.bias)


def _state_layer(hidden: int) -> Layer:
    """The layers that add to the state share its units. The summary's axes are never pruned."""
    writers = [
        *("from_readings.weight", "from_readings.bias", "from_clock.weight", "from_station.weight"),
        *("deepen.weight", "deepen.bias", "mix.from_state", "mix.from_more", "mix.bias"),
    ]
    readers = [
        *("deepen.weight", "query.from_state.weight", "key.from_state.weight"),
        *("value.from_state", "mix.from_state", "head.weight", "margin.weight"),
    ]
    return Layer(
        units=hidden, incoming=dict.fromkeys(writers, 0), outgoing=dict.fromkeys(readers, 1)
    )


def positive(logits: Tensor) -> Tensor:
    """Near `exp`, but bounded, so that no station can swamp a sum or overflow it."""
    return torch.exp(4 * torch.tanh(logits / 4))


def join(*parts: Tensor) -> Tensor:
    return torch.cat(parts, dim=-1)


def silent(layer: nn.Linear) -> nn.Linear:
    """Start at zero, so that an untrained model forecasts the usual counts."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer
