"""The series task's own networks. Each takes (batch, sensors, steps), oldest step first."""

import torch
from torch import Tensor, nn


class Forecaster(nn.Module):
    """The default without a target: it gives the next row.

    It starts as the rule that nothing changes. A linear filter for each sensor, and a small dense
    network over all of them, learn what to add to that.
    """

    def __init__(self, sensors: int, steps: int, outputs: int, units: int = 32) -> None:
        super().__init__()
        self.filters = nn.Parameter(torch.randn(sensors, steps) * 1e-3)
        self.hidden = nn.Linear(sensors * steps, units)
        self.head = nn.Linear(units, outputs)
        self._gain = (sensors * steps) ** -0.25  # or each of Adam's steps would saturate the units

    def forward(self, window: Tensor) -> Tensor:
        # Without its level, so that a drifting sensor does not upset the others' forecasts.
        shape = (window - window.mean(2, keepdim=True)).flatten(1)
        together: Tensor = self.head(torch.tanh(self.hidden(shape * self._gain)))
        return window[:, :, -1] + (window * self.filters).sum(2) + together


class Convolutional(nn.Module):
    """The default for a class or a number: two convolutions over time, and a dense layer.

    The dense layer sees what they found anywhere in the window and at its end, and the last row.
    """

    def __init__(self, sensors: int, steps: int, outputs: int, units: int = 32) -> None:
        super().__init__()
        self.first = nn.Conv1d(sensors, units, 5, stride=2, padding=2)
        self.second = nn.Conv1d(units, units, 5, stride=2, padding=2)
        self.anywhere = nn.Linear(units, 2 * units)
        self.at_end = nn.Linear(units, 2 * units, bias=False)
        self.last_row = nn.Linear(sensors, 2 * units, bias=False)
        self.head = nn.Linear(2 * units, outputs)
        self.linear = nn.Linear(sensors * steps, outputs, bias=False)
        self._gain = steps**-0.5

    def forward(self, window: Tensor) -> Tensor:
        maps = torch.relu(self.second(torch.relu(self.first(window))))
        hidden = self.anywhere(maps.mean(2)) + self.at_end(maps[:, :, -1])
        hidden = torch.relu(hidden + self.last_row(window[:, :, -1]))
        found: Tensor = self.head(hidden) + self.linear(window.flatten(1) * self._gain)
        return found
