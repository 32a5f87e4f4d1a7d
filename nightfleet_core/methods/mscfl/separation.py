"""Judges one way of grouping signatures.

Two groups are apart when their difference is real, and also large enough to be worth a model of
their own. docs/how/mscfl.md says where the thresholds come from.
"""

import math

import numpy as np

from nightfleet_core.values import Array

NOISES_APART = 1.25
_DEVIATIONS_APART = 4.0
_DEVIATIONS_OF_FEW = 20.0  # more, over the degrees of freedom: few devices fall apart by chance
_ENOUGH = 4  # devices, for a group's spread to be known
_MOST_ALIKE = 0.965
_MOST_ALIKE_ALONE = 0.92  # a device on its own gives up all its peers, so it must differ more
_TINY = 1e-6


class Cut:
    """One division of devices into groups, which can tell whether each two groups are apart."""

    def __init__(self, between: Array, noise: Array, groups: Array) -> None:
        self._between, self._device_noise = between, noise  # `between`: each two devices' distance
        sizes = np.bincount(groups)
        self.groups, self._sizes = np.cumsum(sizes > 0)[groups] - 1, sizes[sizes > 0]
        self._belongs = self.groups[:, None] == np.arange(len(self._sizes))
        self._mean_by_group = (self._belongs / self._sizes).T
        # A device's mean distance to each group's members. With itself in, any cut would look good.
        self._to_groups = between @ self._belongs / np.maximum(self._sizes - self._belongs, 1)
        self._across = self._mean_by_group @ self._to_groups
        self._noise = np.sqrt(self._mean_by_group @ noise**2)

    def closest_not_apart(self) -> tuple[int, int] | None:
        is_apart = (self._beyond_noise() | self._beyond_spread()) & self._worth_a_model()
        np.fill_diagonal(is_apart, True)
        if is_apart.all():
            return None
        costs = np.where(is_apart, np.inf, self._costs_of_joining())
        return divmod(int(costs.argmin()), len(costs))

    def joining(self, one: int, other: int) -> "Cut":
        return self._regrouped(np.where(self.groups == other, one, self.groups))

    def settled(self) -> "Cut":
        """Move devices to the nearest centre: one that the tree misplaced would hide a gap."""
        has_centre = self._sizes > 2
        to_centres = np.where(has_centre, self._to_groups - self._across.diagonal() / 2, np.inf)
        return self._regrouped(np.where(has_centre[self.groups], to_centres.argmin(1), self.groups))

    def _regrouped(self, groups: Array) -> "Cut":
        if np.array_equal(groups, self.groups):
            return self
        return Cut(self._between, self._device_noise, groups)

    def _beyond_noise(self) -> Array:
        noise = np.hypot.outer(self._noise, self._noise) / math.sqrt(2)
        return np.asarray(self._across > NOISES_APART * noise)

    def _beyond_spread(self) -> Array:
        """Whether a gap parts two groups on the line between their centres."""
        places = self._to_groups - self._to_groups[self._belongs][:, None]
        means = self._mean_by_group @ places
        squares = self._belongs.T @ (places - means[self.groups]) ** 2
        freedom = np.maximum(np.add.outer(self._sizes, self._sizes) - 2, 1)
        deviation = np.sqrt((squares + squares.T) / freedom)
        needed = (_DEVIATIONS_APART + _DEVIATIONS_OF_FEW / freedom) * deviation
        return np.asarray((self._smaller_size() >= _ENOUGH) & (means + means.T > needed))

    def _worth_a_model(self) -> Array:
        """Whether two groups differ enough, net of noise: with enough records, any two differ.

        Signs that differ in a share d come from numbers whose correlation is cos(pi * d).
        """
        halves = np.cos(np.pi * self._noise).clip(min=_TINY)
        with_its_like = 2 * halves / (1 + halves)  # Spearman and Brown's step from half to whole
        across = np.cos(np.pi * self._across)
        within = np.where(self._sizes > 1, across.diagonal(), with_its_like).clip(min=_TINY)
        most = np.where(self._smaller_size() > 1, _MOST_ALIKE, _MOST_ALIKE_ALONE)
        return np.asarray(across < most * np.sqrt(np.outer(within, within)))

    def _costs_of_joining(self) -> Array:
        """Ward's: how much the sum of squared distances to the centres would grow."""
        spread = self._across.diagonal() * (self._sizes - 1) / self._sizes / 2
        squares = self._across - np.add.outer(spread, spread)
        return np.asarray(squares / np.add.outer(1 / self._sizes, 1 / self._sizes))

    def _smaller_size(self) -> Array:
        return np.asarray(np.minimum.outer(self._sizes, self._sizes))
