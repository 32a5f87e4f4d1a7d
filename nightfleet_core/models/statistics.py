"""Running statistics, such as batch norm's. They are measured, not trained.

They lie among the shared weights, under names that start with `statistic/`. One array may hold
numbers that are a million times apart, so they are never rounded to steps of one size.
"""

import numpy as np

from nightfleet_core.values import Array, Arrays

STATISTIC = "statistic/"
_MEAN, _VARIANCE = "running_mean", "running_var"


def is_statistic(name: str) -> bool:
    return name.startswith(STATISTIC)


def statistics_in(weights: Arrays) -> Arrays:
    return {name: array for name, array in weights.items() if is_statistic(name)}


def without_statistics(weights: Arrays) -> Arrays:
    return {name: array for name, array in weights.items() if not is_statistic(name)}


def places_of_statistics(weights: Arrays) -> slice:
    """Where they lie in the flat weights: side by side, since their names start alike."""
    first = sum(array.size for name, array in weights.items() if name < STATISTIC)
    return slice(first, first + sum(array.size for array in statistics_in(weights).values()))


def about_start(weights: Arrays, start: Arrays) -> Arrays:
    """With each variance taken about the mean in `start`, so that a plain mean pools them.

    A mean of the devices' own variances would leave out how far their means lie apart.
    """
    shifts = _squared_shifts(weights, start)
    return weights | {name: weights[name] + shift for name, shift in shifts.items()}


def about_own_mean(weights: Arrays, start: Arrays) -> Arrays:
    """The reverse of `about_start`, for the mean of its results."""
    shifts = _squared_shifts(weights, start)
    return weights | {name: np.abs(weights[name] - shift) for name, shift in shifts.items()}


def _squared_shifts(weights: Arrays, start: Arrays) -> dict[str, Array]:
    means = {
        name: name.removesuffix(_VARIANCE) + _MEAN
        for name in weights
        if is_statistic(name) and name.endswith(_VARIANCE)
    }
    return {
        name: np.square(weights[mean] - start[mean])
        for name, mean in means.items()
        if mean in weights and weights[mean].shape == weights[name].shape
    }
