"""The traffic model: each station's forecast draws on every station, whoever owns it.

Station i depends on station j by `query[i] @ key[j]`, scaled to sum to one over j. Both are
positive, so the weighted mean of all stations' values factors: it needs only the sum over j of
`key[j]` times `[value[j], 1]`. That sum is the summary, and it adds up over owners.
"""

import torch
from torch import Tensor, nn

from export.model import Model, Tensors
from nightfleet_core.models.graphs import Port

HIDDEN = 64
EMBEDDING = 16


class Flow(Model):
    """Forecasts how far each station will be from its usual counts.

    `past` and `future` are steps times channels, with the channels of a step side by side.
    """

    def __init__(
        self, past: int, future: int, context: int, clock: int, rank: int, width: int
    ) -> None:
        super().__init__()
        each = ("batch", "stations")
        summary = ("batch", rank, width + 1)
        self.inputs = {
            "deviation": Port(shape=(*each, past), meaning="(count - usual) / unit; 0 if missing"),
            "context": Port(shape=(*each, context), meaning="what else the station knows"),
            "clock": Port(shape=("batch", clock), meaning="the time of day and the kind of day"),
            "reporting": Port(shape=(*each, 1), meaning="1 if a past step has a reading, else 0"),
            "usual": Port(shape=(*each, future), meaning="the usual counts of the steps ahead"),
            "unit": Port(shape=(*each, future), meaning="the size of an ordinary deviation"),
            "present": Port(shape=("batch", 1, 1), meaning="1, or 0 to stay out of the exchange"),
            "peers": Port(shape=summary, meaning="the sum of the other devices' summaries, or 0"),
        }
        self.targets = {
            "counts": Port(shape=(*each, future), meaning="the true counts"),
            "share": Port(shape=(*each, future), meaning="each error's weight; 0 if missing"),
        }
        self.outputs = {
            "forecast": Port(shape=(*each, future), meaning="the counts of the steps ahead"),
            "summary": Port(shape=summary, meaning="this device's part of the exchange"),
            "query": Port(shape=(*each, rank), meaning="what each station looks for"),
            "key": Port(shape=(*each, rank), meaning="what each station offers"),
        }
        self.private = {"embedding": 0.1}

        self.embedding = nn.Parameter(torch.zeros(1, EMBEDDING))
        self.from_readings = nn.Linear(past + context, HIDDEN)
        self.from_clock = nn.Linear(clock, HIDDEN, bias=False)
        self.from_station = nn.Linear(EMBEDDING, HIDDEN, bias=False)
        self.deepen = nn.Linear(HIDDEN, HIDDEN)
        self.query = _Affinity(rank)
        self.key = _Affinity(rank)
        self.value = nn.Linear(HIDDEN + past, width)
        self.mix = nn.Linear(HIDDEN + width, HIDDEN)
        self.head = _silent(nn.Linear(HIDDEN, future))
        self.shortcut = _silent(nn.Linear(past + context + width, future, bias=False))

    def forward(self, inputs: Tensors) -> Tensors:
        state = self._state(inputs)
        query = self.query(state, self.embedding)
        key, own = self._offer(state, inputs)
        drawn = query @ (own + inputs["present"] * inputs["peers"])
        message = drawn[..., :-1] / (drawn[..., -1:] + 1e-6)  # 0 when no station is reporting
        state = state + torch.relu(self.mix(_join(state, message)))
        change = self.head(state) + self.shortcut(
            _join(inputs["deviation"], inputs["context"], message)
        )
        unclipped = inputs["usual"] + inputs["unit"] * change
        return {
            "forecast": torch.relu(unclipped),
            "summary": inputs["present"] * own,
            "query": query,
            "key": key,
            "unclipped": unclipped,
        }

    def loss(self, outputs: Tensors, batch: Tensors) -> Tensor:
        return ((outputs["unclipped"] - batch["counts"]).abs() * batch["share"]).sum()

    def summary(self, inputs: Tensors) -> Tensor:
        _, own = self._offer(self._state(inputs), inputs)
        return inputs["present"] * own

    def _state(self, inputs: Tensors) -> Tensor:
        state = torch.relu(
            self.from_readings(_join(inputs["deviation"], inputs["context"]))
            + self.from_clock(inputs["clock"]).unsqueeze(1)
            + self.from_station(self.embedding)
        )
        return state + torch.relu(self.deepen(state))

    def _offer(self, state: Tensor, inputs: Tensors) -> tuple[Tensor, Tensor]:
        """Each station's key, and the summary of them all."""
        key = self.key(state, self.embedding) * inputs["reporting"]
        # Without a direct path for the deviations, a lag between owners takes far longer to learn.
        value = self.value(_join(state, 3 * inputs["deviation"]))
        return key, key.transpose(1, 2) @ _join(value, inputs["reporting"])


class _Affinity(nn.Module):
    """Positive, bounded features of a station's state and identity."""

    def __init__(self, rank: int) -> None:
        super().__init__()
        self.from_state = nn.Linear(HIDDEN, rank)
        self.from_station = nn.Linear(EMBEDDING, rank, bias=False)

    def forward(self, state: Tensor, embedding: Tensor) -> Tensor:
        logits = self.from_state(state) + self.from_station(2 * embedding)
        return torch.exp(4 * torch.tanh(logits / 4))


def _join(*parts: Tensor) -> Tensor:
    return torch.cat(parts, dim=-1)


def _silent(layer: nn.Linear) -> nn.Linear:
    """Start at zero, so that an untrained model forecasts the usual day."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer
