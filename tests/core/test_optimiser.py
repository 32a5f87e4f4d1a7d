import numpy as np
import torch

from nightfleet_core.methods.optimiser import AdamW, Recipe


def test_steps_match_torch_also_across_a_stored_state():
    rng = np.random.default_rng(0)
    weights = {"shared": rng.normal(size=(3, 4)), "private": rng.normal(size=5)}
    theirs = {name: torch.tensor(array, requires_grad=True) for name, array in weights.items()}
    groups = [{"params": [theirs["shared"]]}, {"params": [theirs["private"]], "lr": 0.03}]
    reference = torch.optim.AdamW(groups, lr=0.01, weight_decay=0.05)
    recipe = Recipe(rate=0.01, weight_decay=0.05, private_rate=3)

    moments = {}
    for _ in range(2):
        ours = AdamW(weights, recipe, ["private"], moments)
        for _ in range(10):
            gradients = {name: rng.normal(size=array.shape) for name, array in weights.items()}
            ours.step(gradients, recipe.rate)
            for name, gradient in gradients.items():
                theirs[name].grad = torch.tensor(gradient)
            reference.step()
        weights, moments = ours.weights, ours.moments()

    for name, array in weights.items():
        np.testing.assert_allclose(array, theirs[name].detach(), atol=1e-5)
