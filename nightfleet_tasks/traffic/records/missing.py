"""Arithmetic on arrays in which NaN means missing."""

import numpy as np

from nightfleet_core.values import Array


def ratio(sums: Array, sizes: Array) -> Array:
    """Means as float32, NaN where there was nothing to average."""
    means = np.full(np.broadcast_shapes(sums.shape, sizes.shape), np.nan, np.float32)
    return np.asarray(np.divide(sums, sizes, out=means, where=sizes > 0, casting="unsafe"))


def or_zero(values: Array) -> Array:
    return np.where(np.isnan(values), np.float32(0), values)
