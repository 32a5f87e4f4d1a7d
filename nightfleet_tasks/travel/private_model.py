"""The model of a private job: a few dozen weights, which say how far to trust clues to the slot.

Noise falls on every weight, and a night has only one step for each round. So the weights are few,
the logits are linear in them, and the clues are contrasts of about one size that hardly overlap.
One rate then suits them all. Untrained, it answers as the rules do, and its other heads always do.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from export.model import Model, Tensors
from nightfleet_tasks.travel.model import TINY, ports
from nightfleet_tasks.travel.training.features import HABIT_STRENGTHS, TRIPS_STRENGTHS

_CLUES, _OCCASIONS = 11, 3  # see `_clues` and `_occasions`
# The recipe's rate and norm suit a network. Scaling here keeps them right for whichever model a
# device is sent, also in a night that began before an upgrade.
_PACE = 12.0  # at twice this, the steps overshoot where residents go out daily
_LOSS_SCALE = 1 / (16 * _PACE)


class PrivateTravelModel(Model):
    """The travel model of a private job, whose few weights take little noise."""

    def __init__(self, edge_minutes: list[int], days: int, places: int) -> None:
        super().__init__()
        slots = len(edge_minutes) - 1
        self.inputs, self.targets, self.outputs = ports(slots, days, places)
        self.trust = nn.Parameter(torch.zeros(_OCCASIONS, _CLUES))
        self.stand_in = nn.Parameter(torch.zeros(2, slots))

        hours, edges = torch.arange(24.0)[:, None], torch.tensor(edge_minutes) / 60
        self._in_slot = (edges[1:] - hours).clamp(0, 1) - (edges[:-1] - hours).clamp(0, 1)
        self._near_slot = torch.softmax(-(hours - hours.T).abs() / 2, 1) @ self._in_slot
        self._fading = 0.5 ** (torch.arange(days - 1.0, -1, -1) / 2)

    def forward(self, inputs: Tensors) -> Tensors:
        chance, shares = inputs["going_out"][:, 2:], inputs["places"][:, :, 0]
        places = torch.cat([shares, (1 - shares.sum(1, keepdim=True)).clamp(min=1e-3)], 1)
        return {
            "slot_probabilities": self._log_slot(inputs).exp(),
            "chance_of_trip": chance.clone(),
            "expected_trips": chance * inputs["usual_trips"],
            "place_probabilities": places / places.sum(1, keepdim=True),
        }

    def loss(self, outputs: Tensors, batch: Tensors) -> Tensor:
        """Of one resident. It is a sum over their days, since the often out are oftenest predicted.

        A private example may not know its community's ways, and an answer does. Trust that was
        learned without them would mislead, so the fleet's shares are learned to stand in for them.
        """
        went, even = batch["slot"].sum(1, keepdim=True), batch["community"]
        shares = even + _PACE * _occasions(batch)[:, :2] @ self.stand_in
        miss = went * (shares - batch["slot"]) ** 2 / 2
        shares = shares.detach().clamp(min=0.005)
        log_slot = self._log_slot(_with_community(batch, shares / shares.sum(1, keepdim=True)))
        return (miss - batch["slot"] * log_slot).sum() * _LOSS_SCALE

    def _log_slot(self, inputs: Tensors) -> Tensor:
        trust = _PACE * _occasions(inputs) @ self.trust
        learned = (trust[:, :, None] * self._clues(inputs)).sum(1)
        return torch.log_softmax(torch.log(inputs["habit"] + TINY) + learned, 1)

    def _clues(self, inputs: Tensors) -> Tensor:
        """Rows of evidence by slot: what one count of the past says beyond a plainer one.

        The factors are no trust. They only take out overlap and even out size, so that few steps
        suffice.
        """
        counts, habit, trips = inputs["histograms"], inputs["habit"], inputs["usual_trips"]
        totals = counts.sum(2, keepdim=True)
        shares = (counts + 1 / counts.shape[2]) / (totals + 1)
        like_days, lately = shares[:, 1], shares[:, 3]

        history, hours = inputs["history"], inputs["first_hours"]
        is_like = 1 - (history[:, :, 0] - inputs["day"][:, :1]).abs()
        first_hour = history[:, :, 1:] * (2 - history[:, :, 1:].cumsum(2)).clamp(0, 1)
        latest = ((is_like * self._fading)[:, :, None] * first_hour).sum(1) @ self._in_slot
        unseen = (1 - hours.sum(1, keepdim=True)).clamp(min=0)  # a trial's inputs are no shares
        nearby = hours @ self._near_slot + unseen / counts.shape[2]
        crowd = torch.log1p(trips)
        earlier = crowd.cumsum(1) - crowd
        return torch.stack(
            [
                _log(habit),
                2 * (_log(like_days) - 0.85 * _log(habit)),
                3 * (_log(lately) - 0.75 * _log(habit)),
                4 * (_log(nearby) - 0.55 * _log(lately)),
                2 * (_log(trips) - 0.8 * _log(habit)),
                11 * (habit - 0.2 * _log(habit)),
                13 * (crowd - 0.2 * _log(trips)),
                9 * _surplus(counts[:, 2], like_days, 2),
                6 * _surplus(latest, habit, 0.5),
                3 * earlier + 0.4 * _log(habit),
                6 * _log(inputs["community"]) / (1 + totals[:, 3] / 2) - 0.4 * _log(habit),
            ],
            1,
        )


def _occasions(inputs: Tensors) -> Tensor:
    """What trust varies with: nothing, the type of day, and how often the resident was out."""
    workday, days_out = inputs["day"][:, :1], inputs["histograms"][:, 3].sum(1, keepdim=True)
    return torch.cat(
        [torch.ones_like(workday), 2.2 * (workday - 5 / 7), 4 * days_out / (days_out + 4) - 2], 1
    )


def _with_community(inputs: Tensors, shares: Tensor) -> Tensors:
    """The inputs as they would be in a community whose trips had these shares."""
    totals = inputs["histograms"][:, 3:].sum(2, keepdim=True)

    def change(strengths: Sequence[float]) -> Tensor:
        left = shares - inputs["community"]
        for level, strength in enumerate(strengths):
            left = left * strength / (totals[:, level] + strength)
        return left

    return inputs | {
        "community": shares,
        "habit": (inputs["habit"] + change(HABIT_STRENGTHS)).clamp(min=0),
        "usual_trips": (inputs["usual_trips"] + change(TRIPS_STRENGTHS)).clamp(min=0),
    }


def _surplus(counts: Tensor, expected: Tensor, strength: float) -> Tensor:
    total = counts.sum(1, keepdim=True)
    return (counts - total * expected) / (total + strength)


def _log(shares: Tensor) -> Tensor:
    return torch.log(shares + 0.01)
