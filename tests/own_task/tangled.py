"""A network with all that sets a state dict apart from the weights that train."""

import torch
from torch import nn


class Tangle(nn.Module):
    def __init__(self, inputs):
        super().__init__()
        self.frozen = nn.Linear(inputs, 8).requires_grad_(False)
        self.norm, self.drop = nn.BatchNorm1d(8), nn.Dropout(0.1)
        self.first, self.second = nn.Linear(8, 8), nn.Linear(8, 8)
        self.second.weight = self.first.weight
        self.register_buffer("shift", torch.rand(8))
        self.register_buffer("order", torch.arange(8))
        self.register_buffer("gain", torch.linspace(1, 2, 8), persistent=False)

    def forward(self, x):
        x = self.norm(self.frozen(x) + self.shift + self.order) * self.gain
        return x + self.second(self.drop(torch.tanh(self.first(x))))


def build(inputs, outputs):
    return nn.Sequential(Tangle(inputs), nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, outputs))
