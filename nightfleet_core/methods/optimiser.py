"""The optimisers, in NumPy. Each takes the steps of its namesake in `torch.optim`.

Weights and moments lie in flat arrays, and a step goes through them in pieces that fit the
processor's cache. A large weight is cut into several pieces, and small ones share a piece.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from nightfleet_core.models.weights import sum_of_squares
from nightfleet_core.values import Array, Arrays

OptimiserName = Literal["adamw", "adam", "sgd"]

_BETA1, _BETA2, _EPSILON = 0.9, 0.999, 1e-8
_PIECE = 2**15  # numbers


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
    optimiser: OptimiserName = "adamw"
    momentum: float = 0.9  # of SGD

    def rate_at(self, progress: float) -> float:
        """The learning rate, which falls along a cosine as a night goes from 0 to 1."""
        rising = min(1.0, progress / self.warm_up) if self.warm_up else 1.0
        return self.rate * rising * (1 + math.cos(math.pi * progress)) / 2


@dataclass(frozen=True)
class Stride:
    """About how far some steps can have moved the weights."""

    each: float = 0.0  # every single weight
    together: float = 0.0  # and beyond that all of them, as the length of a vector

    def __add__(self, other: "Stride") -> "Stride":
        return Stride(self.each + other.each, self.together + other.together)

    def over(self, weights: int) -> float:
        """As the root mean square change of so many of the weights."""
        return self.each + self.together / math.sqrt(max(1, weights))


class _Run(NamedTuple):
    """Weights that lie side by side and move at one pace: several small ones, or one large."""

    names: list[str]
    start: int
    stop: int
    pace: float


class Optimiser(ABC):
    """Steps weights along their gradients. Its `weights` are a copy, which each step changes."""

    # For each moment, the share of a new gradient in it. It is held divided by that share, which
    # saves every step a multiplication.
    _shares: ClassVar[dict[str, float]]

    def __init__(
        self, weights: Arrays, recipe: Recipe, private: Collection[str], moments: Arrays
    ) -> None:
        names = sorted(weights)
        self._recipe, self._runs = recipe, list(_runs(weights, private, recipe.private_rate))
        edges = np.cumsum([0, *(weights[name].size for name in names)])
        self._flat = np.empty(edges[-1], np.float32)
        self.weights: Arrays = {}
        for name, start, stop in zip(names, edges, edges[1:], strict=False):
            self.weights[name] = self._flat[start:stop].reshape(weights[name].shape)
            self.weights[name][...] = weights[name]
        self._moments = {
            name: moments[name] / share if moments else np.zeros(edges[-1], np.float32)
            for name, share in self._shares.items()
        }
        self._steps = int(moments["steps"][0]) if moments else 0
        self._gathered, self._spare = np.empty((2, min(edges[-1], _PIECE)), np.float32)
        self.stride = Stride()

    @abstractmethod
    def step(self, gradients: Arrays, rate: float) -> None:
        """Take one step, and add it to `stride`. The gradients are only read."""

    def moments(self) -> Arrays:
        """What another optimiser needs, to go on where this one is."""
        held = {name: self._moments[name] * share for name, share in self._shares.items()}
        return held | {"steps": np.array([self._steps])}

    def _pieces(self, gradients: Arrays) -> Iterator[tuple[slice, Array, float]]:
        """Each piece's place in the flat arrays, its gradient and its pace."""
        for names, start, stop, pace in self._runs:
            parts = [gradients[name].ravel() for name in names]
            if len(parts) > 1:
                parts = [np.concatenate(parts, out=self._gathered[: stop - start])]
            for at in range(0, stop - start, _PIECE):
                piece = parts[0][at : at + _PIECE]
                yield slice(start + at, min(stop, start + at + _PIECE)), piece, pace

    def _with_decay(self, gradient: Array, weights: Array) -> Array:
        """The gradient of the loss and of an L2 penalty."""
        if not self._recipe.weight_decay:
            return gradient
        penalty: Array = self._spare[: weights.size]
        np.multiply(weights, self._recipe.weight_decay, out=penalty)
        penalty += gradient
        return penalty


class Adam(Optimiser):
    """Adam (Kingma and Ba, 2015). Its weight decay is an L2 penalty."""

    _shares = {"mean": 1 - _BETA1, "square": 1 - _BETA2}

    def step(self, gradients: Arrays, rate: float) -> None:
        self._steps += 1
        self.stride += Stride(each=rate)
        # What turns the held moments into the unbiased mean, and the root of the unbiased square.
        to_mean = (1 - _BETA1) / (1 - _BETA1**self._steps)
        to_spread = math.sqrt((1 - _BETA2) / (1 - _BETA2**self._steps))
        means, squares = self._moments.values()
        for place, gradient, pace in self._pieces(gradients):
            weights, mean, square = self._flat[place], means[place], squares[place]
            gradient, move = self._decay(gradient, weights, rate * pace), self._spare[: mean.size]
            mean *= _BETA1
            mean += gradient
            square *= _BETA2
            square += np.square(gradient, out=move)
            np.sqrt(square, out=move)
            move += _EPSILON / to_spread
            np.divide(mean, move, out=move)
            move *= rate * pace * to_mean / to_spread
            weights -= move

    def _decay(self, gradient: Array, weights: Array, rate: float) -> Array:
        return self._with_decay(gradient, weights)


class AdamW(Adam):
    """Adam whose weight decay shrinks the weights directly (Loshchilov and Hutter, 2019)."""

    def step(self, gradients: Arrays, rate: float) -> None:
        if self._recipe.weight_decay:
            self.stride += Stride(together=rate * self._recipe.weight_decay * self._first_length)
        super().step(gradients, rate)

    @cached_property
    def _first_length(self) -> float:
        return math.sqrt(sum_of_squares(self._flat))

    def _decay(self, gradient: Array, weights: Array, rate: float) -> Array:
        if self._recipe.weight_decay:
            weights *= 1 - rate * self._recipe.weight_decay
        return gradient


class Sgd(Optimiser):
    """Stochastic gradient descent with momentum. Its weight decay is an L2 penalty."""

    _shares = {"velocity": 1.0}

    def step(self, gradients: Arrays, rate: float) -> None:
        self._steps += 1
        squares = 0.0
        for place, gradient, pace in self._pieces(gradients):
            weights, velocity = self._flat[place], self._moments["velocity"][place]
            velocity *= self._recipe.momentum
            velocity += self._with_decay(gradient, weights)
            move = np.multiply(velocity, rate * pace, out=self._spare[: weights.size])
            weights -= move
            squares += sum_of_squares(move)
        # Unlike Adam's, these steps grow with the gradients, so only measuring bounds them.
        self.stride += Stride(together=math.sqrt(squares))


OPTIMISERS: dict[OptimiserName, type[Optimiser]] = {"adamw": AdamW, "adam": Adam, "sgd": Sgd}


def _runs(weights: Arrays, private: Collection[str], private_pace: float) -> Iterator[_Run]:
    start = stop = 0
    for pace, alike in groupby(sorted(weights), lambda n: private_pace if n in private else 1.0):
        names: list[str] = []
        for name in alike:
            if names and stop - start + weights[name].size > _PIECE:
                yield _Run(names, start, stop, pace)
                names, start = [], stop
            names.append(name)
            stop += weights[name].size
        yield _Run(names, start, stop, pace)
        start = stop
