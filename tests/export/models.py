"""Small models to compile."""

import torch
from torch import nn

from export.model import Model
from nightfleet_core.models.graphs import Layer, Port


def port(*shape):
    return Port(shape=shape, meaning="for a test")


class Line(Model):
    """y = x w + b, whose gradients can be worked out by hand."""

    def __init__(self, width=3):
        super().__init__()
        self.inputs = {"x": port("batch", width), "unread": port("batch", 1)}
        self.targets = {"wanted": port("batch")}
        self.outputs = {"y": port("batch")}
        self.slope = nn.Parameter(torch.randn(width))
        self.offset = nn.Parameter(torch.zeros(()))
        self.spare = nn.Parameter(torch.zeros(2))

    def forward(self, inputs):
        return {"y": inputs["x"] @ self.slope + self.offset}

    def loss(self, outputs, batch):
        return ((outputs["y"] - batch["wanted"]) ** 2).mean()


class Pool(Model):
    """Each station reads the sum over all stations, and has a private row."""

    def __init__(self):
        super().__init__()
        self.inputs = {"x": port("batch", "stations", 3), "peers": port("batch", 4)}
        self.targets = {"wanted": port("batch", "stations", 2)}
        self.outputs = {"y": port("batch", "stations", 2), "summary": port("batch", 4)}
        self.private = {"place": 0.1}
        self.place = nn.Parameter(torch.zeros(1, 4))
        self.read = nn.Linear(3, 4)
        self.head = nn.Linear(4, 2)

    def _state(self, inputs):
        return torch.tanh(self.read(inputs["x"]) + self.place)

    def summary(self, inputs):
        return self._state(inputs).sum(1)

    def forward(self, inputs):
        own = self.summary(inputs)
        y = self.head(self._state(inputs) * (own + inputs["peers"])[:, None])
        return {"y": y, "summary": own}

    def loss(self, outputs, batch):
        return ((outputs["y"] - batch["wanted"]) ** 2).sum()


class Formula(Model):
    """Any function of a (batch, 4, 6) tensor that depends on a weight."""

    def __init__(self, function):
        super().__init__()
        self.inputs = {"x": port("batch", 4, 6)}
        self.targets = {}
        self.outputs = {"y": port()}
        self.scale = nn.Parameter(torch.linspace(-1, 1, 24).reshape(4, 6))
        self.function = function

    def forward(self, inputs):
        values = self.function(inputs["x"] * self.scale).flatten()
        # Each place counts differently, so that a wrong order shows.
        return {"y": (values * torch.arange(values.shape[0]).cos()).sum()}

    def loss(self, outputs, batch):
        return outputs["y"]


class Wide(Model):
    """One prunable layer, and a finish that a test may replace."""

    def __init__(self, finish=lambda hidden: hidden):
        super().__init__()
        self.inputs = {"x": port("batch", 3)}
        self.targets = {}
        self.outputs = {"y": port("batch", 2)}
        self.read, self.head, self.finish = nn.Linear(3, 8), nn.Linear(8, 2), finish
        self.layers = {"hidden": self.layer()}

    def layer(self, **changes):
        fields = {"incoming": {"read.weight": 0, "read.bias": 0}, "outgoing": {"head.weight": 1}}
        return Layer(**{"units": 8, **fields, **changes})

    def forward(self, inputs):
        return {"y": self.head(self.finish(torch.tanh(self.read(inputs["x"]))))}

    def loss(self, outputs, batch):
        return (outputs["y"] ** 2).sum()
