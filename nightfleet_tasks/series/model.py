"""Gives a network over windows the ports and the loss of the series task."""

import pkgutil
from collections.abc import Sequence

import torch
from torch import Tensor

from export.model import Tensors
from export.wrapped import Wrapped
from nightfleet_core.errors import Refusal
from nightfleet_core.losses import LossSettings
from nightfleet_core.models.graphs import Port
from nightfleet_core.values import Json
from nightfleet_tasks.series.networks import Convolutional, Forecaster
from nightfleet_tasks.series.training.dataset import SOFTNESS


class SeriesModel(Wrapped):
    """A default network or a user's, with the ports and the loss of the series task."""

    def __init__(
        self,
        sensors: Sequence[str],
        steps: int,
        target: str | None,
        classes: Sequence[str],
        network: str | None,
        source: str,
        loss: Json | None = None,
    ) -> None:
        """`source` is a hash of a user's file, so that a change to it compiles anew."""
        count, width = len(sensors), (len(classes) or 1) if target else len(sensors)
        default = Convolutional if target else Forecaster
        super().__init__(
            (pkgutil.resolve_name(network) if network else default)(count, steps, width)
        )
        self.has_target, self.has_classes = target is not None, bool(classes)
        self._loss = LossSettings(**loss or {})
        shape = self.output_shape(Port(shape=("batch", count, steps), meaning="a window"))
        self.reconstructs = not target and shape == (count, steps)
        if shape != (width,) and not self.reconstructs:
            whole = "" if target else f", or the whole window of {(count, steps)}"
            raise Refusal(f"The network must give {width} outputs{whole}, and gives {shape}.")

        meaning = "each of `sensors` on its machine's scale, oldest step first"
        self.inputs = {
            "window": Port(shape=("batch", count, steps + (not target)), meaning=meaning)
        }
        meaning = "the probability of each class" if classes else "the target, scaled"
        if target:
            self.targets = {"target": Port(shape=("batch", width), meaning=meaning)}
        else:
            meaning = "what the window's last row was expected to be"
            self.targets = {"known": Port(shape=("batch", width), meaning="1 for a real reading")}
        self.outputs = {"prediction": Port(shape=("batch", width), meaning=meaning)}

    def forward(self, inputs: Tensors) -> Tensors:
        window = inputs["window"]
        if self.reconstructs:
            whole = self.network(window[:, :, 1:])
            return {"prediction": whole[:, :, -1], "whole": whole}
        if not self.has_target:
            return {"prediction": self.network(window[:, :, :-1])}
        if not self.has_classes:
            return {"prediction": self.network(window)}
        logs = torch.log_softmax(self.network(window), 1)
        return {"prediction": logs.exp(), "logs": logs}

    def loss(self, outputs: Tensors, batch: Tensors) -> Tensor:
        if self.has_classes:
            given = batch["target"], outputs["prediction"], outputs["logs"]
            return torch.mean(self._loss.loss_of_classes(*given))
        if self.has_target:
            return torch.mean(self._loss.loss_of_errors(outputs["prediction"] - batch["target"]))
        if self.reconstructs:
            errors = _softly(outputs["whole"] - batch["window"][:, :, 1:]).mean(2)
        else:
            errors = _softly(outputs["prediction"] - batch["window"][:, :, -1])
        return (errors * batch["known"]).mean()


def _softly(errors: Tensor) -> Tensor:
    """Unlike squares, it lets neither a spike nor a noisy sensor drown out the smooth ones."""
    return torch.sqrt(errors * errors + SOFTNESS**2) - SOFTNESS
