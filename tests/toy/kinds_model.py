import torch
from torch import nn

from export.model import Model
from nightfleet_core.models.graphs import Layer, Port


class KindsModel(Model):
    inputs = {"x": Port(shape=("batch", 12), meaning="features")}
    targets = {"y": Port(shape=("batch", 8), meaning="1 at the class")}
    outputs = {"logs": Port(shape=("batch", 8), meaning="of each class's probability")}
    layers = {
        "hidden": Layer(
            units=64,
            incoming={"hidden.weight": 0, "hidden.bias": 0, "scale": 0},
            outgoing={"head.weight": 1},
            scale="scale",
        )
    }

    def __init__(self):
        super().__init__()
        self.hidden = nn.Linear(12, 64)
        self.scale = nn.Parameter(torch.ones(64))
        self.head = nn.Linear(64, 8)

    def forward(self, inputs):
        hidden = torch.relu(self.hidden(inputs["x"]) * self.scale)
        return {"logs": torch.log_softmax(self.head(hidden), 1)}

    def loss(self, outputs, batch):
        return -(batch["y"] * outputs["logs"]).sum(1).mean()
