"""The traffic models: for counts, for roads, and for the last hour alone."""

from typing import Any

import torch
from torch import Tensor, nn

from export.model import Tensors
from nightfleet_core.models.graphs import Port
from nightfleet_tasks.traffic.base_model import EACH, Network, join, positive, silent

_WEIGHINGS = 4  # of a station's links


class Flow(Network):
    """The default model, which is told each station's usual counts from its earlier days."""

    def __init__(self, past: int, future: int, more_context: int = 0, **shared: Any) -> None:
        context = 2 * (past + future) + past + more_context
        described_by = {
            "deviation": Port(shape=(*EACH, past), meaning="(count - usual) / unit; 0 if missing"),
            "context": Port(
                shape=(*EACH, context),
                meaning="over the window, sqrt(usual / level) - 1 and the weekday's deviation; "
                "then the linked stations' mean deviation",
            ),
            "usual": Port(shape=(*EACH, future), meaning="the usual counts of the steps ahead"),
            "unit": Port(shape=(*EACH, future), meaning="the size of an ordinary deviation"),
        }
        super().__init__(described_by, past=past, future=future, context=context, **shared)


class Road(Flow):
    """The model for speeds, occupancies and travel times, and for links that cross owners.

    It learns how far to trust the last value against the usual day. Each station also weighs its
    links in several ways, and so learns which of them lie upstream.
    """

    def __init__(self, channels: int, slots: int, links: int, **shared: Any) -> None:
        past, future, hidden = shared["past"], shared["future"], shared["hidden"]
        told = ("batch", 2 * slots * channels // (shared["width"] + 2), shared["width"] + 2)
        more = 2 * past + future + 4 * channels
        super().__init__(
            more_context=more, heard=2 * _WEIGHINGS * channels, told_rows=told[1], **shared
        )
        self.inputs = {
            **self.inputs,
            "known": Port(shape=(*EACH, 1), meaning="1, or 0 to treat the station as a new one"),
            "last": Port(shape=(*EACH, future), meaning="the last value; `usual` for a count"),
            "own": Port(
                shape=(*EACH, 2 * channels),
                meaning="each channel's state, from 1 up, and then its trend; 0 without a reading",
            ),
            "near": Port(
                shape=(*EACH, links, 2 * channels), meaning="`own` of each link's end, if here"
            ),
            "far": Port(shape=(*EACH, links), meaning="else that end's slot, or 0", ids=slots),
            "told": Port(shape=told, meaning="`own` of this device's named stations, by slot"),
        }
        self.private = {**self.private, "listens": 0.1}
        self.channels, self.slots = channels, slots
        self.listens = nn.Parameter(torch.zeros(1, _WEIGHINGS, links))
        self.gate = silent(nn.Linear(hidden, future))
        state = self.layers["state"]
        self.layers = {"state": state.with_(outgoing=state.outgoing | {"gate.weight": 1})}

    def identity(self, inputs: Tensors) -> Tensor:
        return inputs["known"] * super().identity(inputs)

    def pooled(self, inputs: Tensors) -> Tensor:
        return inputs["peers"][:, : self.rank]

    def with_told(self, summary: Tensor, inputs: Tensors) -> Tensor:
        return torch.cat([summary, inputs["told"]], dim=1)

    def with_heard(self, message: Tensor, inputs: Tensors) -> Tensor:
        """The linked stations' mean state, less the station's own, and their mean trend."""
        size, near = self.channels, inputs["near"]
        by_slot = (inputs["present"] * inputs["peers"][:, self.rank :]).detach()
        slots = inputs["far"].flatten(1).unsqueeze(2).expand(-1, -1, 2 * size)
        ends = near + by_slot.reshape(-1, self.slots, 2 * size).gather(1, slots).view_as(near)
        own = inputs["own"][..., :size].unsqueeze(2)
        is_read = (2 * ends[..., :size] - 1).clamp(0, 1) * own.clamp(0, 1)
        parts = join(is_read, is_read * (ends[..., :size] - own), is_read * ends[..., size:])
        weights, states, trends = torch.split(positive(5 * self.listens) @ parts, size, dim=-1)
        return join(message, join(*(its / (weights + 1e-6) for its in (states, trends))).flatten(2))

    def start(self, state: Tensor, inputs: Tensors) -> Tensor:
        to_usual = torch.sigmoid(self.gate(state) - 2)
        return inputs["last"] + to_usual * (inputs["usual"] - inputs["last"])


class LastHour(Network):
    """The model that reads only the past steps and the time of day, and so learns each rhythm."""

    def __init__(self, past: int, future: int, channels: int, phases: int, **shared: Any) -> None:
        window = past + future
        described_by = {
            "past": Port(shape=(*EACH, past), meaning="the latest counts; 0 if missing"),
            "read": Port(shape=(*EACH, past), meaning="1 where there is a count, else 0"),
            "neighbours": Port(shape=(*EACH, past), meaning="linked stations' mean past / level"),
            "level": Port(shape=(*EACH, window), meaning="the mean over the training days"),
            "phases": Port(
                shape=("batch", window // channels, phases), meaning="each step's time of day"
            ),
        }
        super().__init__(described_by, past=past, future=future, context=window + past, **shared)
        self.private = {**self.private, "rhythm": 0.0}
        self.rhythm = nn.Parameter(torch.zeros(1, channels, phases))

    def describe(self, inputs: Tensors) -> Tensors:
        now, level = inputs["past"].shape[-1], inputs["level"]
        rhythm = torch.einsum("bsp,ncp->bnsc", inputs["phases"], self.rhythm).flatten(2)
        root = positive(rhythm / 2)
        usual = level * root * root
        unit = torch.sqrt(0.04 * (usual + 0.1 * level) * level + usual)
        return inputs | {
            "deviation": inputs["read"] * (inputs["past"] - usual[..., :now]) / unit[..., :now],
            "context": join(root - 1, inputs["neighbours"]),
            "usual": usual[..., now:],
            "unit": unit[..., now:],
        }
