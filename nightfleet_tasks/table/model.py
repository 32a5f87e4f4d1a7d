"""Wraps a user's torch network, so that it can be compiled and pruned."""

import pkgutil
from itertools import pairwise

import torch
from torch import Tensor, nn

from export.model import Tensors
from export.wrapped import Wrapped
from nightfleet_core.errors import Refusal
from nightfleet_core.losses import LossSettings
from nightfleet_core.models.graphs import Layer, Port
from nightfleet_core.values import Json

_UNIT_BY_UNIT = (nn.ReLU, nn.LeakyReLU, nn.GELU, nn.SiLU, nn.Tanh, nn.Sigmoid, nn.Identity)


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
        self.layers = _prunable(self.network) if isinstance(self.network, nn.Sequential) else {}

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


def _prunable(network: nn.Sequential) -> dict[str, Layer]:
    """Each linear layer that feeds the next through nothing but an activation."""
    mixing = [
        (name, each)
        for name, each in network.named_children()
        if not isinstance(each, _UNIT_BY_UNIT)
    ]
    return {
        f"layer_{name}": Layer(
            units=layer.out_features,
            incoming={f"network.{name}.{weight}": 0 for weight, _ in layer.named_parameters()},
            outgoing={f"network.{next_name}.weight": 1},
        )
        for (name, layer), (next_name, following) in pairwise(mixing)
        if isinstance(layer, nn.Linear) and isinstance(following, nn.Linear)
    }
