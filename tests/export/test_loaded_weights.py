"""A release answers as the user's module does once its weights are loaded, or it is refused."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn

from export.building.declared import build, frozen_weights
from export.compiler import compile_model
from export.wrapped import Checked
from nightfleet_core.errors import Refusal
from nightfleet_core.models.graphs import Blueprint
from nightfleet_core.models.onnx_file import assemble
from nightfleet_core.models.runtime import Session
from nightfleet_core.models.state_dict import as_state_dict


class Plain(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)
        self.register_buffer("level", torch.ones(4))


class NamedTwice(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm = nn.Linear(4, 4), nn.BatchNorm1d(4)
        self.all = nn.Sequential(self.first, self.norm)

    def forward(self, x):
        return self.all(x)


class Caching(Plain):
    def train(self, mode=True):
        if mode:
            self.cache = None
        return super().train(mode)

    def forward(self, x):
        if self.training or self.cache is None:
            self.cache = self.weight.tanh()
        return x @ self.cache


class Averaging(Plain):
    def forward(self, x):
        if self.training:
            self.level.data = 0.9 * self.level + 0.1 * x.mean(0)
        return super().forward(x - self.level)


@pytest.mark.parametrize("kind", [NamedTwice, Caching, Averaging])
def test_a_release_answers_as_a_fresh_module_with_its_weights(kind):
    model, fresh, x = compile_model(Checked(kind(), (4,))), kind().train(), torch.randn(3, 4)
    weights = {name: each + 0.3 for name, each in model.weights.items()} | model.frozen
    state = as_state_dict(weights, model.layout.state)
    fresh.load_state_dict({name: torch.tensor(each) for name, each in state.items()})

    found = Session(assemble(model.graphs["release"], weights, {})).run({"input": x.numpy()})

    assert_allclose(found["output"], fresh.eval()(x).detach(), atol=1e-5)


class Listing(Plain):
    def __init__(self):
        super().__init__()
        self.matrices = [self.weight]

    def forward(self, x):
        return x @ self.matrices[0] + self.bias


class Merging(Plain):
    def __init__(self):
        super().__init__()
        self.is_merged = False
        nn.init.zeros_(self.bias)  # as an adapter starts

    def train(self, mode=True):
        if mode == self.is_merged:
            self.level.data += -self.bias if mode else self.bias
            self.is_merged = not mode
        return super().train(mode)

    def forward(self, x):
        return x @ self.weight + self.level + (0 if self.is_merged else self.bias)


class Constrained(Plain):
    def forward(self, x):
        self.weight.data = self.weight.data.clamp(min=0)
        return super().forward(x)


class Tracking(Plain):
    def forward(self, x):
        if self.training:
            self.level = torch.maximum(self.level, x.abs().amax(0))
        return super().forward(x / self.level)


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        (Listing, "once weights are loaded"),
        (Merging, r"`eval\(\)`"),
        (Constrained, "changes a weight while it runs"),
        (Tracking, "`network.level` changes for some inputs only"),
    ],
)
def test_a_module_whose_graphs_would_miss_a_change_is_refused(kind, cause):
    with pytest.raises(Refusal, match=cause):
        compile_model(Checked(kind(), (4,)))


def reservoir():
    network = Plain()
    network.level += torch.tensor(np.random.rand(4))
    return Checked(network, (4,))


def test_a_frozen_weight_that_numpy_draws_is_the_same_in_every_build():
    blueprint = Blueprint(builder=f"{__name__}:reservoir", arguments={})
    first, second = (frozen_weights(build(blueprint, 7))["network.level"] for _ in range(2))
    assert_array_equal(first, second)
