"""Numbers as unsigned integers, which pads can hide. No sum of them can overflow."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from nightfleet_core.gate import EXCESS
from nightfleet_core.protocol.messages import Tally
from nightfleet_core.seeds import Rng
from nightfleet_core.values import Array

WIDE = "<u8"  # of summaries, tallies and running statistics
MOST_IN_AN_EXCHANGE = 2**10 - 1
LARGEST_SUMMARY = 2.0**24

_SUMMARY_UNIT = LARGEST_SUMMARY * (MOST_IN_AN_EXCHANGE + 1) / 2**63
_LARGEST_TALLY, _FRACTION = 2.0**48, 2.0**40  # which leave room for 32,000 devices
_LARGEST_STATISTIC = 2.0**62  # the devices' shares of a change add up to no more than that
_PIECE = 2**15  # numbers, which stay in the processor's cache
_MOST_DEVICES_BY_WIDTH = {1: 24, 2: 8000}  # so that rounding stays under a fifth of the change


def encode_summary(summary: Array) -> Array:
    units = np.rint(within_range(summary).ravel().astype(np.float64) / _SUMMARY_UNIT)
    return np.asarray(units.astype("<i8").view(WIDE))


def within_range(summary: Array) -> Array:
    """One wild batch must not cost a round."""
    return np.asarray(summary.clip(-LARGEST_SUMMARY, LARGEST_SUMMARY))


def add_summaries(parts: Sequence[Array]) -> Array:
    return np.asarray(np.sum(parts, axis=0, dtype=WIDE).view("<i8") * _SUMMARY_UNIT)


def reach_of(change: Array) -> float:
    """The power of two that bounds a change, which is all that its device tells of it."""
    largest = float(max(change.max(initial=0), -change.min(initial=0)))
    return float(2.0 ** math.ceil(math.log2(largest))) if largest else 0.0


def width_for(devices: int, *, is_compressed: bool) -> int:
    """The bytes of each weight's change."""
    fitting = (width for width, most in _MOST_DEVICES_BY_WIDTH.items() if devices <= most)
    return next(fitting, 4) if is_compressed else 4


def unit_for(reach: float, devices: int, width: int) -> float:
    """The finest at which changes that add up to `reach` fit, if every device rounds up."""
    return float(max(reach, 1e-30) / (2 ** (8 * width - 1) - 1 - devices))


def encode_change(change: Array, unit: float, width: int, rng: Rng) -> Array:
    """Each rounds up or down by chance, so that small changes add up and are not lost."""
    units = np.empty(change.size, f"<i{width}")
    for start in range(0, change.size, _PIECE):
        exact = np.divide(change[start : start + _PIECE], unit, dtype=np.float64)
        exact += rng.random(exact.size)
        units[start : start + _PIECE] = np.floor(exact, out=exact)
    return units.view(f"<u{width}")


def decode_change(total: Array, unit: float) -> Array:
    return np.asarray(total.view(f"<i{total.itemsize}") * unit)


def encode_statistics(change: Array, share: float) -> Array:
    """Whole parts, and then fractions: the variance of raw prices or pressures needs both."""
    numbers = share * change.astype(np.float64).clip(-_LARGEST_STATISTIC, _LARGEST_STATISTIC)
    whole, fraction = np.divmod(numbers, 1)
    return np.concatenate([whole, np.rint(fraction * _FRACTION)]).astype("<i8").view(WIDE)


def decode_statistics(total: Array) -> Array:
    whole, fraction = np.split(total.view("<i8"), 2)
    return np.asarray(whole + fraction / _FRACTION)


def encode_tallies(tallies: Mapping[str, Tally], names: Sequence[str]) -> Array:
    """Counts, whole parts, fractions, and then a zero by which to know that the pads came off.

    The parts are those of each total, and of the one sum of squares that the gate needs.
    """
    figures = [tallies.get(name, Tally()) for name in names]
    numbers = np.array([*(each.total for each in figures), tallies.get(EXCESS, Tally()).squares])
    whole, fraction = np.divmod(numbers.clip(-_LARGEST_TALLY, _LARGEST_TALLY), 1)
    parts = [each.count for each in figures], whole, np.rint(fraction * _FRACTION), [0]
    return np.concatenate(parts).astype("<i8").view(WIDE)


def decode_tallies(total: Array, names: Sequence[str]) -> dict[str, Tally] | None:
    """None if some pad is still on them."""
    counts, parts = np.split(total[:-1].view("<i8"), [len(names)])
    if total[-1] or not ((counts >= 0) & (counts < 2**53)).all():
        return None
    whole, fraction = parts.reshape(2, -1)
    *totals, squares = whole + fraction / _FRACTION
    return {
        name: Tally(count=int(count), total=sum_, squares=squares * (name == EXCESS))
        for name, count, sum_ in zip(names, counts, totals, strict=True)
    }
