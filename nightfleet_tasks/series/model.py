"""Gives a network over windows the ports and the loss of the series task."""

import pkgutil
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from export.model import Model, Tensors
from nightfleet_core.errors import Refusal
from nightfleet_core.models.graphs import Port
from nightfleet_tasks.series.networks import Convolutional, Forecaster
from nightfleet_tasks.series.training.dataset import SOFTNESS


class SeriesModel(Model):
    """A default network or a user's, with the ports and the loss of the series task."""

    def __init__(
        self,
        sensors: Sequence[str],
        steps: int,
        target: str | None,
        classes: Sequence[str],
        network: str | None,
        source: str,
    ) -> None:
        """`source` is a hash of a user's files, so that a change to them compiles anew."""
        super().__init__()
        self.has_target, self.has_classes = target is not None, bool(classes)
        count, width = len(sensors), (len(classes) or 1) if target else len(sensors)
        default = Convolutional if target else Forecaster
        self.network = (pkgutil.resolve_name(network) if network else default)(count, steps, width)
        shape = _shape_of_output(self.network, count, steps)
        self.reconstructs = not target and shape == (count, steps)
        if shape != (width,) and not self.reconstructs:
            whole = "" if target else f", or the whole window of {(count, steps)}"
            raise Refusal(f"The network must give {width} outputs{whole}, and gives {shape}.")

        meaning = "each of `sensors` on its machine's scale, oldest step first"
        self.inputs = {"window": Port(shape=("batch", count, steps + (not target)), meaning=meaning)}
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
            return -(batch["target"] * outputs["logs"]).sum(1).mean()
        if self.has_target:
            errors = outputs["prediction"] - batch["target"]
            return (errors * errors).mean()
        if self.reconstructs:
            errors = _softly(outputs["whole"] - batch["window"][:, :, 1:]).mean(2)
        else:
            errors = _softly(outputs["prediction"] - batch["window"][:, :, -1])
        return (errors * batch["known"]).mean()


def _softly(errors: Tensor) -> Tensor:
    """Unlike squares, it lets neither a spike nor a noisy sensor drown out the smooth ones."""
    return torch.sqrt(errors * errors + SOFTNESS**2) - SOFTNESS


def _shape_of_output(network: object, sensors: int, steps: int) -> tuple[int, ...]:
    if not isinstance(network, nn.Module):
        raise Refusal(f"The network's function must return a torch module, not {network!r}.")
    try:
        with torch.no_grad():
            output = network.eval()(torch.zeros(2, sensors, steps))
    except RuntimeError as error:
        cause = str(error).splitlines()[0].rstrip(".")
        shape = f"(batch, {sensors} sensors, {steps} steps)"
        raise Refusal(f"The network does not run on windows of {shape}: {cause}.") from error
    network.train()
    if not isinstance(output, Tensor):
        raise Refusal(f"The network must give one tensor, and gives a {type(output).__name__}.")
    return tuple(output.shape[1:])
