"""The weighted mean of updates. It is the same, to the last bit, in whatever order they come."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from nightfleet_core.methods.update import Update
from nightfleet_core.models.graphs import Layout
from nightfleet_core.models.pruning import kept_places
from nightfleet_core.models.statistics import about_own_mean, is_statistic
from nightfleet_core.values import Array, Arrays

# A term keeps 29 to 36 of a float64's 53 bits, so 2**17 terms add up without rounding.
_TERM_BITS, _BITS_BETWEEN_GRIDS = 36, 8
_FINEST_STEP = 2.0**-60


class RunningMean:
    """Each weight's mean over the updates that kept it; one that none kept stays as it was.

    It holds a few running sums, however many updates there are.
    """

    def __init__(self, previous: Arrays, layout: Layout) -> None:
        self._previous, self._layout = previous, layout
        self._changes = {name: _ExactSum(array.shape) for name, array in previous.items()}
        self._wholes = {name: np.zeros(()) for name in previous}  # one number, until a mask differs

    def add(self, sent: Update, share: float) -> None:
        update = sent.for_pooling(self._previous, self._layout)
        for name, array in self._previous.items():
            kept = kept_places(name, array.shape, self._layout, update.mask)
            if is_statistic(name):
                change = np.subtract(update.weights[name], array[kept], dtype=np.float64)
                self._changes[name].add_whole(np.asarray(change * share), kept)
            else:
                self._changes[name].add(np.asarray(update.weights[name] - array[kept]), share, kept)
            if kept[0] is not ... and not self._wholes[name].shape:
                self._wholes[name] = np.full(array.shape, self._wholes[name])
            self._wholes[name][kept] += share

    def result(self) -> Arrays:
        mean = {}
        for name, array in self._previous.items():
            change, whole = self._changes[name].total(), self._wholes[name]
            np.divide(change, whole, out=change, where=whole > 0)
            change += array
            mean[name] = change.astype(array.dtype)
        return about_own_mean(mean, self._previous)


def average(previous: Arrays, layout: Layout, shares: Iterable[tuple[Update, float]]) -> Arrays:
    mean = RunningMean(previous, layout)
    for update, share in shares:
        mean.add(update, share)
    return mean.result()


class _ExactSum:
    """Rounds each term to a grid that suits its size, and keeps one total for each grid."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._shape = shape
        self._by_step: dict[float, Array] = {}

    def add(self, term: Array, share: float, places: Any) -> float:
        """Turn the term, times its share, into whole steps and add those. Return their size."""
        if not (largest := float(max(term.max(initial=0), -term.min(initial=0)))):
            return 0.0
        top = _BITS_BETWEEN_GRIDS * math.ceil(math.frexp(largest * share)[1] / _BITS_BETWEEN_GRIDS)
        step = max(2.0 ** (top - _TERM_BITS), _FINEST_STEP)
        term *= share / step
        if step not in self._by_step:
            self._by_step[step] = np.zeros(self._shape)
        self._by_step[step][places] += np.rint(term, out=term)
        return step

    def add_whole(self, term: Array, places: Any) -> None:
        """For numbers of very different sizes: what one grid leaves goes to a finer one."""
        while (step := self.add(steps := term.copy(), 1, places)) > _FINEST_STEP:
            term -= steps * step
            np.nan_to_num(term, copy=False, posinf=0, neginf=0)  # the total has those already

    def total(self) -> Array:
        total = np.zeros(self._shape)
        for step in sorted(self._by_step):
            total += self._by_step[step] * step
        return total
