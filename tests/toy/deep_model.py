import torch
from torch import nn

from export.model import Model
from nightfleet_core.models.graphs import Port


class DeepModel(Model):
    """A little of everything that is no plain weight."""

    inputs = {
        "x": Port(shape=("batch", 3), meaning="features"),
        "word": Port(shape=("batch",), meaning="an id", ids=5),
    }
    targets = {"y": Port(shape=("batch",), meaning="the truth")}
    outputs = {"guess": Port(shape=("batch",), meaning="the prediction")}

    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(3, momentum=1.0)
        self.words = nn.Embedding(5, 3)
        self.fixed = nn.Linear(3, 3).requires_grad_(False)
        self.detached = nn.Parameter(torch.ones(3))
        self.head = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Dropout(0.1), nn.Linear(8, 1))

    def forward(self, inputs):
        x = self.norm(inputs["x"]) * self.detached.detach()
        guess = self.head(x + self.fixed(self.words(inputs["word"])))[:, 0]
        return {"guess": guess if self.training else guess + 0.01}

    def loss(self, outputs, batch):
        return ((outputs["guess"] - batch["y"]) ** 2).mean()
