"""Where a value lies along an axis, and which round values to label."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from nightfleet_core.values import Array

_MOST_STEPS = 6
_LARGEST = 1e150  # anything beyond is left out like infinity, so that no span overflows
_PREFIXES = ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"))


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    ticks: Mapping[float, str]

    def across(self, value: float) -> float:
        """In percent from the left."""
        return 100 * float(value - self.low) / (self.high - self.low)

    def down(self, value: float) -> float:
        """In percent from the top."""
        return 100 - self.across(value)


def numbers(values: ArrayLike) -> Array:
    """The values as floats, with NaN for each that cannot be drawn."""
    array = np.asarray(values, float)
    return np.where(np.abs(array) <= _LARGEST, array, np.nan)


def scale_for(
    values: ArrayLike, ticks: Mapping[float, str] | None = None, *, tight: bool = False
) -> Scale:
    """Holds the values and any given ticks. Unless `tight`, it ends on round ticks."""
    known = np.append(numbers(values), list(ticks or ()))
    known = known[~np.isnan(known)]
    whole = bool((known == known.round()).all())
    low, high = (float(known.min()), float(known.max())) if known.size else (0.0, 0.0)
    if high - low <= max(1e-9 * abs(high), 1 / _LARGEST):
        room = max(abs(high) / 10, 1 if whole or abs(high) < 1 / _LARGEST else 0)
        low, high = low - room if low else 0.0, high + room
    if ticks:
        return Scale(low, high, dict(sorted(ticks.items())))

    step = _round_step((high - low) / _MOST_STEPS, whole)
    first, last = round(low / step, 6), round(high / step, 6)
    if tight:
        counts = range(math.ceil(first), math.floor(last) + 1)
    else:
        counts = range(math.floor(first), math.ceil(last) + 1)
        low, high = counts[0] * step, counts[-1] * step
    reach = max(abs(low), abs(high))
    return Scale(low, high, {count * step: _label(count * step, step, reach) for count in counts})


def spell(value: float) -> str:
    """A value as a tooltip gives it."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def _round_step(least: float, whole: bool) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least * (1 - 1e-9))
    return max(step, 1) if whole else step


def _label(value: float, step: float, reach: float) -> str:
    if value == 0:
        return "0"
    if not 1e-4 <= reach < 1e15:
        return f"{value:.11g}"
    for size, prefix in _PREFIXES:
        if reach >= 10_000 and step >= size:
            return f"{value / size:,.0f}{prefix}"
    decimals = max(0, -math.floor(math.log10(step) + 1e-9))
    return f"{value:,.{decimals}f}"
