import torch
from torch import nn

from export.model import Model
from nightfleet_core.models.graphs import Port


class ToyModel(Model):
    inputs = {
        "x": Port(shape=("batch", "stations", 3), meaning="features"),
        "peers": Port(shape=("batch", 2), meaning="the others' summaries"),
    }
    targets = {"y": Port(shape=("batch", "stations"), meaning="the truth")}
    outputs = {
        "guess": Port(shape=("batch", "stations"), meaning="the prediction"),
        "summary": Port(shape=("batch", 2), meaning="this device's summary"),
    }
    private = {"level": 0.1}

    def __init__(self):
        super().__init__()
        self.own = nn.Linear(3, 1)
        self.told = nn.Linear(3, 2)
        self.heard = nn.Linear(2, 1)
        self.level = nn.Parameter(torch.zeros(2, 1))

    def summary(self, inputs):
        return self.told(inputs["x"]).sum(1)

    def forward(self, inputs):
        summary = self.summary(inputs)
        guess = (self.own(inputs["x"]) + self.level).sum(-1) + self.heard(summary + inputs["peers"])
        return {"guess": guess, "summary": summary}

    def loss(self, outputs, batch):
        error = outputs["guess"] - batch["y"]
        return (error * error).mean()
