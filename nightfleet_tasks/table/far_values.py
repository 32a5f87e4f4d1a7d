"""Finds the values of a column that lie beyond a gap which its other values cannot explain.

A distance from the mean would cut off every heavy tail. A gap does not: such a tail has values all
the way out, and wide gaps before its widest.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from nightfleet_core.values import Array

_FEWEST = 10  # values, to judge others by or to bear each other out
_SPANS, _SPANS_OF_FEW_LEVELS, _EARLIER_GAPS = 10, 1000, 50  # that a wide gap exceeds
_SHARE, _SHARE_OF_ONE_LEVEL = 0.03, 0.25  # of the rows, which bears far values out
_RUN = 30  # far values in a row, which does so too unless they are stuck

# What a full or failed register reads, also with its decimal point moved.
_FULL = [2**bits - less for bits in (15, 16, 24, 31, 32) for less in (0, 1, 2)]
_OVERFLOWS = [full / 10**places for full in _FULL for places in range(4)]
_NINES = [10**digits - last for digits in range(3, 10) for last in (1, 0.1)]


def far_values(values: Array, groups: Sequence[Array] = ()) -> Array:
    """A flag for each value, given in the order of arrival.

    Each of `groups` numbers the rows, by class or by device. What is usual in a group is not far.
    """
    known, size = ~np.isnan(values), np.abs(values)
    overflows, nines = np.isin(size, _OVERFLOWS), np.isin(size, _NINES)
    codes = overflows | (nines & (2 * nines.sum() < known.sum()))
    ordinary = known & ~codes
    if ordinary.sum() < _FEWEST:
        return np.zeros(len(values), bool)
    far = np.zeros(len(values), bool)
    for side in (values[ordinary], -values[ordinary]):
        far[ordinary] |= side > _highest_believed(side)
    for group in groups:
        far &= (2 * np.bincount(group, far) <= np.bincount(group, ordinary))[group]
    low, high = values[ordinary & ~far].min(), values[ordinary & ~far].max()
    # A code needs less of a gap, and no number of repeats bears it out.
    beyond = np.maximum(values - high, low - values)
    return np.asarray(far | (codes & (beyond > (high - low) * np.where(overflows, 1, _SPANS))))


def _highest_believed(values: Array) -> float:
    low, high = np.quantile(values, [0.25, 0.75], method="nearest")
    levels = np.unique(values[values >= low])
    gaps, spans = np.diff(levels), levels[:-1] - low
    widest_before = np.maximum.accumulate(np.concatenate([[0], gaps]))[:-1]
    # A column that has shown few levels, such as rain in a dry month, says little of its range.
    allowed = np.where(np.arange(len(gaps)) < _FEWEST // 2, _SPANS_OF_FEW_LEVELS, _SPANS) * spans
    is_wide = gaps > np.maximum(allowed, _EARLIER_GAPS * widest_before)
    starts = np.flatnonzero(is_wide & (spans > 0) & (levels[:-1] >= high)) + 1
    for start, stop in reversed(list(pairwise([*starts, len(levels)]))):
        if _bear_each_other_out(values, (values >= levels[start]) & (values <= levels[stop - 1])):
            return float(levels[stop - 1])
    return float(levels[starts[0] - 1] if len(starts) else levels[-1])


def _bear_each_other_out(values: Array, among: Array) -> bool:
    if len(np.unique(values[among])) < 3:
        return bool(among.sum() >= max(_FEWEST, _SHARE_OF_ONE_LEVEL * len(values)))
    longest_run = np.diff(np.flatnonzero(np.concatenate([[True], ~among, [True]]))).max() - 1
    return bool(among.sum() >= max(_FEWEST, _SHARE * len(values)) or longest_run >= _RUN)
