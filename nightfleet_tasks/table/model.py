"""Wraps a user's torch network, so that it can be compiled."""

import pkgutil

import torch
from torch import Tensor

from export.model import Tensors
from export.wrapped import Wrapped
from nightfleet_core.errors import Refusal
from nightfleet_core.losses import LossSettings
from nightfleet_core.models.graphs import Port
from nightfleet_core.values import Json


class TableModel(Wrapped):
    """A user's network, with the ports and the loss of a `TableTask`."""

    def __init__(
        self, network: str, source: str, features: int, classes: int, loss: Json | None = None
    ) -> None:
        """`source` is a hash of the network's file, so that a change to it compiles anew."""
        width = classes or 1
        super().__init__(pkgutil.resolve_name(network)(features, width))
        self.classes, self._loss = classes, LossSettings(**loss or {})
        meaning = "the probability of each class" if classes else "the target, scaled"
        self.inputs = {"features": Port(shape=("batch", features), meaning="the features, scaled")}
        self.targets = {"target": Port(shape=("batch", width), meaning=meaning)}
        self.outputs = {"prediction": Port(shape=("batch", width), meaning=meaning)}
        if (shape := self.output_shape(self.inputs["features"])) != (width,):
            raise Refusal(f"The network must end in {width} outputs, and gives {shape}.")

    def forward(self, inputs: Tensors) -> Tensors:
        scores = self.network(inputs["features"])
        if not self.classes:
            return {"prediction": scores}
        logs = torch.log_softmax(scores, 1)
        return {"prediction": logs.exp(), "logs": logs}

    def loss(self, outputs: Tensors, batch: Tensors) -> Tensor:
        truth, said = batch["target"], outputs["prediction"]
        if self.classes:
            return torch.mean(self._loss.loss_of_classes(truth, said, outputs["logs"]))
        return torch.mean(self._loss.loss_of_errors(said - truth))
