"""One device's examples for one night, all in memory."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nightfleet_core.seeds import Rng
from nightfleet_core.task import Dataset
from nightfleet_core.values import Array, Arrays
from nightfleet_tasks.arrays.records import Examples

BATCH, SCORING_BATCH = 32, 1024
FEWEST_STEPS = 30  # a small device goes through its examples more than once
_LARGE_EXAMPLE, _BATCH_OF_LARGE = 20_000, 8  # in numbers: a photo, whose step takes much memory
_SCORED_NUMBERS = 2**17


def batch_for(numbers: int) -> int:
    """How many examples of this size a training step takes."""
    return BATCH if numbers < _LARGE_EXAMPLE else _BATCH_OF_LARGE


class Batching(NamedTuple):
    """How a round goes through its examples."""

    batch: int
    scoring_batch: int
    passes: int
    steps: int

    @classmethod
    def of(cls, examples: int, numbers: int) -> "Batching":
        """For so many training examples, each with so many numbers in its inputs."""
        batch = batch_for(numbers)
        scored, wanted = max(batch, _SCORED_NUMBERS // numbers), FEWEST_STEPS * batch
        passes = math.ceil(wanted / max(examples, wanted / 5))
        return cls(batch, min(SCORING_BATCH, scored), passes, math.ceil(passes * examples / batch))


class ArrayDataset(Dataset):
    """A dataset of arrays with a row for each example. It lacks `baseline` and `measure`."""

    def __init__(self, examples: Examples, arrays: Arrays) -> None:
        self._arrays = arrays
        self._training = np.flatnonzero(~examples.held_out)
        self._held_out = np.flatnonzero(examples.held_out)
        self.examples, numbers = len(self._training), math.prod(examples.features.shape[1:])
        _, self._scored, self._passes, self.steps = Batching.of(self.examples, numbers)

    def batches(self, own: Rng, shared: Rng) -> Iterator[Arrays]:
        order = np.concatenate([own.permutation(self._training) for _ in range(self._passes)])
        return map(self._take, np.array_split(order, self.steps))

    def held_out(self) -> Iterator[Arrays]:
        starts = range(0, len(self._held_out), self._scored)
        return (self._take(self._held_out[start : start + self._scored]) for start in starts)

    def usual(self, name: str, count: int) -> Array:
        """An array's mean over the training examples, repeated for a batch of that size."""
        return np.repeat(self._arrays[name][self._training].mean(0, keepdims=True), count, 0)

    def _take(self, rows: Array) -> Arrays:
        return {name: array[rows] for name, array in self._arrays.items()}
