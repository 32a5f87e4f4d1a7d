"""AdamW in NumPy (Loshchilov and Hutter, 2019), on one flat array."""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from nightfleet_core.values import Array, Arrays

_BETA1, _BETA2, _EPSILON = 0.9, 0.999, 1e-8


@dataclass(frozen=True)
class Recipe:
    """How a task wants its model trained."""

    rate: float
    weight_decay: float = 0.0
    warm_up: float = 0.0  # the share of a night over which the rate rises from zero
    private_rate: float = 1.0  # how much faster private weights move
    later_rate: float = 0.3  # the share of the rate left to a night that starts from a release
    keeps_moments: bool = False  # whether a round goes on with the last one's optimiser
    clip_norm: float = 3.0  # of one person's gradient, in a private job
    noisy_rate: float = 0.1  # how far a private round moves if all people's gradients agree

    def rate_at(self, progress: float) -> float:
        """The learning rate, which falls along a cosine as a night goes from 0 to 1."""
        rising = min(1.0, progress / self.warm_up) if self.warm_up else 1.0
        return self.rate * rising * (1 + math.cos(math.pi * progress)) / 2


class AdamW:
    """The optimiser of every method. Its `weights` are a copy, which each step changes."""

    def __init__(
        self, weights: Arrays, recipe: Recipe, private: Collection[str], moments: Arrays
    ) -> None:
        names = sorted(weights)
        sizes = [weights[name].size for name in names]
        self._flat = _flatten(weights, names)
        parts = np.split(self._flat, np.cumsum(sizes)[:-1])
        self.weights = {
            name: part.reshape(weights[name].shape) for name, part in zip(names, parts, strict=True)
        }
        pace = [recipe.private_rate if name in private else 1.0 for name in names]
        self._pace = np.repeat(np.array(pace, np.float32), sizes)
        self._decay = recipe.weight_decay
        self._mean = moments.get("mean", np.zeros_like(self._flat)).copy()
        self._square = moments.get("square", np.zeros_like(self._flat)).copy()
        self._steps = int(moments["steps"][0]) if moments else 0

    def step(self, gradients: Arrays, rate: float) -> None:
        gradient = _flatten(gradients, self.weights)
        self._steps += 1
        self._mean += (1 - _BETA1) * (gradient - self._mean)
        self._square += (1 - _BETA2) * (gradient * gradient - self._square)
        spread = np.sqrt(self._square / (1 - _BETA2**self._steps)) + _EPSILON
        direction = self._mean / (1 - _BETA1**self._steps) / spread
        self._flat -= rate * self._pace * (direction + self._decay * self._flat)

    def moments(self) -> Arrays:
        return {"mean": self._mean, "square": self._square, "steps": np.array([self._steps])}


def _flatten(arrays: Arrays, names: Collection[str]) -> Array:
    return np.concatenate([arrays[name].ravel() for name in names], dtype=np.float32)
