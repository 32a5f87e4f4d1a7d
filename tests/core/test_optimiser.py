import tracemalloc
from functools import partial

import numpy as np
import pytest
import torch

from nightfleet_core.methods.optimiser import OPTIMISERS, AdamW, Recipe
from nightfleet_core.models.weights import flat

TORCHS = {
    "adamw": torch.optim.AdamW,
    "adam": torch.optim.Adam,
    "sgd": partial(torch.optim.SGD, momentum=0.9),
}
# Some share a piece, one fills two and a half, and the private one lies between others.
SHAPES = {"a": (3, 4), "b": (), "c": (200, 400), "d": (0,), "e": (7,), "own": (5,), "z": (2, 2)}


def drawn(rng, scale=1.0):
    return {name: rng.normal(0, scale, shape).astype("f4") for name, shape in SHAPES.items()}


@pytest.mark.parametrize("decay", [0, 0.05])
@pytest.mark.parametrize("kind", OPTIMISERS)
def test_steps_match_torch_also_across_a_stored_state(kind, decay):
    rng = np.random.default_rng(0)
    weights = drawn(rng)
    theirs = {name: torch.tensor(array, requires_grad=True) for name, array in weights.items()}
    shared = [tensor for name, tensor in theirs.items() if name != "own"]
    groups = [{"params": shared}, {"params": [theirs["own"]], "lr": 0.03}]
    reference = TORCHS[kind](groups, lr=0.01, weight_decay=decay)
    recipe = Recipe(rate=0.01, weight_decay=decay, private_rate=3)

    moments = {}
    for _ in range(2):
        ours = OPTIMISERS[kind](weights, recipe, ["own"], moments)
        for _ in range(10):
            gradients = drawn(rng)
            gradients["c"] = np.asfortranarray(gradients["c"])
            ours.step(gradients, recipe.rate)
            for name, gradient in gradients.items():
                theirs[name].grad = torch.tensor(gradient)
            reference.step()
        weights, moments = ours.weights, ours.moments()

    for name, array in weights.items():
        np.testing.assert_allclose(array, theirs[name].detach(), atol=2e-5)
    if kind != "sgd":  # as earlier versions stored them
        means = {name: reference.state[each]["exp_avg"].numpy() for name, each in theirs.items()}
        np.testing.assert_allclose(moments["mean"], flat(means), atol=1e-5)


@pytest.mark.parametrize("kind", OPTIMISERS)
@pytest.mark.parametrize(("weight", "gradient"), [(1, 1e-3), (1, 1e3), (1e3, 1)])
def test_the_stride_is_near_the_longest_move(kind, weight, gradient):
    rng = np.random.default_rng(0)
    start, gradients = drawn(rng, weight), drawn(rng, gradient)
    optimiser = OPTIMISERS[kind](start, Recipe(0.01, weight_decay=0.1), (), {})
    for _ in range(10):
        optimiser.step(gradients, 0.01)
    change = flat(optimiser.weights) - flat(start)
    assert 0.8 < np.sqrt(np.mean(change**2)) / optimiser.stride.over(change.size) < 1.01


def test_a_step_needs_no_memory_of_the_models_size():
    weights = {"large": np.ones(10**6, np.float32), "small": np.ones(10, np.float32)}
    optimiser = AdamW(weights, Recipe(0.01, weight_decay=0.1), (), {})
    tracemalloc.start()
    optimiser.step(weights, 0.01)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < weights["large"].nbytes / 20
