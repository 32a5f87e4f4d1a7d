"""The torch model. Only the coordinator imports this file."""

from torch import nn

from knocks_task.task import Knocks
from nightfleet import Model


class KnockModel(Model):
    inputs, targets, outputs = Knocks.inputs, Knocks.targets, Knocks.targets

    def __init__(self):
        super().__init__()
        self.network = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 3))

    def forward(self, inputs):
        logs = self.network(inputs["wave"]).log_softmax(1)
        return {"state": logs.exp(), "logs": logs}

    def loss(self, outputs, batch):
        return -(batch["state"] * outputs["logs"]).sum(1).mean()
