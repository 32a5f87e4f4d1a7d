"""One device's examples for one night, all in memory."""

import math
from collections.abc import Iterator

import numpy as np

from nightfleet_core.seeds import Rng
from nightfleet_core.task import Dataset
from nightfleet_core.values import Array, Arrays
from nightfleet_tasks.arrays.records import Examples

BATCH, SCORING_BATCH = 32, 1024
FEWEST_STEPS = 30  # a small device goes through its examples more than once


class ArrayDataset(Dataset):
    """A dataset of arrays with a row for each example. It lacks `baseline` and `measure`."""

    def __init__(self, examples: Examples, arrays: Arrays) -> None:
        self._arrays = arrays
        self._training = np.flatnonzero(~examples.held_out)
        self._held_out = np.flatnonzero(examples.held_out)
        self.examples, wanted = len(self._training), FEWEST_STEPS * BATCH
        self._passes = math.ceil(wanted / max(self.examples, wanted / 5))
        self.steps = math.ceil(self._passes * self.examples / BATCH)

    def batches(self, own: Rng, shared: Rng) -> Iterator[Arrays]:
        order = np.concatenate([own.permutation(self._training) for _ in range(self._passes)])
        return map(self._take, np.array_split(order, self.steps))

    def held_out(self) -> Iterator[Arrays]:
        starts = range(0, len(self._held_out), SCORING_BATCH)
        return (self._take(self._held_out[start : start + SCORING_BATCH]) for start in starts)

    def usual(self, name: str, count: int) -> Array:
        """An array's mean over the training examples, repeated for a batch of that size."""
        return np.repeat(self._arrays[name][self._training].mean(0, keepdims=True), count, 0)

    def _take(self, rows: Array) -> Arrays:
        return {name: array[rows] for name, array in self._arrays.items()}
