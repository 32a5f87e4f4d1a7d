"""Judges the counts of one channel: spikes, runs of zeros, and a counter that is stuck."""

from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nightfleet_core.values import Array
from nightfleet_tasks.traffic.records.clock import DAY
from nightfleet_tasks.traffic.records.screening.neighbours import (
    BREAK_STEPS,
    LAST_WEEK_AND_DAY,
    RUN_READINGS,
    SAME_WEEKDAYS,
    Runs,
)
from nightfleet_tasks.traffic.records.series import or_zero


class Verdict(IntEnum):
    """Whether a count is believed, or else why it is set aside."""

    BELIEVED = 0
    SPIKE = 1
    ZERO = 2
    STUCK = 3
    LONE = 4  # its time is in doubt, and so all its channels


NEW_NORMAL = 7 * DAY  # zeros that last so long are a closure

_SPIKE_FACTOR, _SPIKE_MARGIN, _SPIKE_SHARE_OF_LEVEL = 2.5, 30, 0.3
_RAISED_FACTOR, _TAIL_FACTOR = 1.25, 8
_MARGIN_WITHOUT_PAST = 1000
_ABSURD_FACTOR, _LEAST_ABSURD, _LARGEST_CROWD = 30, 9000, 1e6
# What a counter gives when it overflows or has no value.
_CODES = [255, 999, 9999, 2**15 - 1, 2**16 - 1, 2**16, 99_999, 999_999, 2**24 - 1]
_LEAST_SURE_CODE, _OVERFLOW = 9999, 1e9
_MISSED_COUNTS = 60  # that even a quiet day would have had during a run of zeros
_LULL_READINGS, _LULL_SHARE = 6, 0.05
_STUCK_SURPRISE, _STUCK_DEVIATIONS = 10, 4


def _is_code(counts: Array) -> Array:
    return np.asarray(np.isin(counts, _CODES) | (counts >= _OVERFLOW))


def is_sure_code(counts: Array) -> Array:
    """Of the codes, those that are too large to be taken for a count."""
    return np.asarray(_is_code(counts) & (counts >= _LEAST_SURE_CODE))


class _Range(NamedTuple):
    """What other days counted at each reading's time of day. It is NaN where there are none."""

    low: Array
    middle: Array
    high: Array
    quiet: Array  # the middle, or the same weekday's if that is less
    repeats: Array  # the share of those counts that equal the one before them


class Channel:
    """The counts of one channel of one station, in the order of their times."""

    def __init__(
        self, times: Array, counts: Array, others: Array, interval: int, hindsight: bool
    ) -> None:
        counts = np.minimum(counts, _OVERFLOW)
        self._times, self._counts, self._hindsight = times, counts, hindsight
        self._interval, self._are_near = interval, np.diff(times) <= BREAK_STEPS * interval
        self._repeats = np.diff(counts, prepend=np.nan) == 0
        self._runs = Runs(~self._repeats)
        self._is_code = _is_code(counts)
        self._is_sure_code = self._is_code & (counts >= _LEAST_SURE_CODE)
        self._usable = np.append(np.where(self._is_sure_code, np.nan, counts), np.float32("nan"))
        self._others = others

    @cached_property
    def _range(self) -> _Range:
        return self._range_of(self._others)

    def may_doubt(self, is_wanted: Array) -> bool:
        """False only if `verdicts` would believe all of these, at a fraction of its cost."""
        counts, is_zero = self._counts, self._counts == 0
        if (is_wanted & self._is_monotonous()).any():
            return True
        # `high` is at least the lesser of any two other days, so few counts need their range.
        floor = np.minimum(*self._usable[self._others[:, LAST_WEEK_AND_DAY].T], dtype=float)
        may_be_high = is_wanted & ~(counts <= _SPIKE_FACTOR * floor + _SPIKE_MARGIN)
        rows = np.flatnonzero(may_be_high | is_zero)
        if not rows.size:
            return False
        usual, quiet = self._range_of(self._others[rows]), np.zeros(len(counts))
        least_limit = _SPIKE_FACTOR * usual.high + _SPIKE_MARGIN
        is_high = counts[rows] > np.where(np.isnan(least_limit), _MARGIN_WITHOUT_PAST, least_limit)
        quiet[rows] = or_zero(usual.quiet)
        missed = self._runs.total(quiet, self._hindsight)[rows] + 1  # sums round otherwise here
        is_empty = is_zero[rows] & (usual.middle > 0) & (missed >= _MISSED_COUNTS)
        return bool((is_wanted[rows] & (is_high | is_empty)).any())

    def verdicts(self) -> Array:
        kinds = [self._zeros(), self._stuck(), self._spikes()]
        return np.select(kinds, [Verdict.ZERO, Verdict.STUCK, Verdict.SPIKE], Verdict.BELIEVED)

    def _spikes(self) -> Array:
        counts, high = self._counts, self._range.high
        level = _mean_of_last_day(self._times, or_zero(self._range.middle))
        margin = np.maximum(_SPIKE_MARGIN, _SPIKE_SHARE_OF_LEVEL * level)
        sides = [1, -1] if self._hindsight else [1]
        beside = [self._beside(np.where(self._is_sure_code, np.nan, counts), by) for by in sides]
        # With no other day to go by, only a count far above those beside it stands out.
        limit = np.where(
            np.isnan(high),
            _ABSURD_FACTOR * np.fmax.reduce(beside) + _MARGIN_WITHOUT_PAST,
            _SPIKE_FACTOR * high + margin,
        )
        is_high = (counts > limit) | (np.isnan(limit) & self._is_sure_code)
        largest = np.fmax(_ABSURD_FACTOR * np.fmax(high, 2 * level), _LEAST_ABSURD)
        is_absurd = is_high & (self._is_code | (counts > largest))
        is_absurd &= ~self._in_crowds(is_high)
        is_borne_out = np.zeros(len(counts), bool)
        is_raised = counts > _RAISED_FACTOR * high + _SPIKE_MARGIN
        for by in sides:
            other = self._beside(np.where(is_absurd, np.nan, counts), by)
            is_near = (2 * other + margin >= counts) | (self._beside(is_high, by) == 1)
            # A crowd that leaves within one step still shows in the next.
            is_near |= (self._beside(is_raised, by) == 1) & (_TAIL_FACTOR * other >= counts)
            is_borne_out |= is_near & ~np.isnan(other)
        return np.asarray(is_absurd | (is_high & ~is_borne_out))

    def _in_crowds(self, is_high: Array) -> Array:
        """High counts that go on, each of a size with the last and yet another number."""
        may_be = is_high & ~self._is_code & (self._counts < _LARGEST_CROWD)
        last = self._beside(np.where(may_be, self._counts, np.nan), 1)
        goes_on = may_be & ~self._repeats & (self._counts < 4 * last) & (last < 4 * self._counts)
        return np.asarray(Runs(~goes_on).length(self._hindsight) >= RUN_READINGS)

    def _zeros(self) -> Array:
        runs, is_zero = self._runs, self._counts == 0
        missed = runs.total(or_zero(self._range.quiet), self._hindsight)
        lasted = runs.at_end(self._times, self._hindsight) - self._times[runs.first]
        is_fault = (missed >= _MISSED_COUNTS) & (lasted + self._interval < NEW_NORMAL)
        has_counted = np.maximum.accumulate(self._counts) > 0  # else it is yet to start
        # A counter fails at once. Zeros beside next to nothing are a lull, as in deep snow.
        is_faint = self._counts < _LULL_SHARE * self._range.quiet
        in_lull = (self._beside(is_faint, 1) == 1)[runs.first]
        if self._hindsight:
            in_lull |= (self._beside(is_faint, -1) == 1)[runs.last]
        in_lull &= runs.length(self._hindsight) <= _LULL_READINGS
        return np.asarray(is_zero & is_fault & has_counted & ~in_lull & (self._range.middle > 0))

    def _stuck(self) -> Array:
        """One number again and again, while other days went elsewhere."""
        runs, counts, usual = self._runs, self._counts, self._range
        outside = np.fmax(usual.low - counts, counts - usual.high) / np.sqrt(usual.middle + 1)
        # Some stations do repeat themselves, as one that rounds its counts does.
        telling = np.where(usual.repeats < 0.5, np.maximum(or_zero(outside), 0), 0)
        is_far = runs.total(telling**2, self._hindsight) >= _STUCK_DEVIATIONS**2
        return np.asarray(is_far & self._is_monotonous())

    def _is_monotonous(self) -> Array:
        """Small counts often repeat by chance: about once in 2.5 times their square root."""
        counts = self._counts
        surprise = (self._runs.length(self._hindsight) - 1) * np.log(2.5 * np.sqrt(counts + 1))
        return np.asarray((surprise >= _STUCK_SURPRISE) & (counts > 0) & self._repeats)

    def _beside(self, values: Array, by: int) -> Array:
        """The value of the reading before each (1) or after it (-1), if that is a near one."""
        near = np.where(self._are_near, values[:-1] if by > 0 else values[1:], np.nan)
        none = np.full(1, np.nan, near.dtype)
        return np.concatenate([none, near] if by > 0 else [near, none])

    def _range_of(self, rows: Array) -> _Range:
        table = self._usable[rows]
        ordered, on_weekday = _Ordered(table), _Ordered(table[:, :SAME_WEEKDAYS])
        # One odd day to each side is passed over, where there are enough.
        odd = (ordered.sizes >= 5).astype(int)
        middle = ordered.middle()
        least = np.where(on_weekday.sizes > 0, on_weekday.middle(), ordered.at(0 * odd))
        return _Range(
            low=ordered.at(odd),
            middle=middle,
            high=np.fmax(ordered.at(ordered.sizes - 1 - odd), on_weekday.middle()),
            quiet=np.minimum(middle, least),
            repeats=np.append(self._repeats, False)[rows].sum(axis=1)
            / np.maximum(ordered.sizes, 1),
        )


class _Ordered:
    """Each row's numbers in order."""

    def __init__(self, table: Array) -> None:
        self._table, self.sizes = np.sort(table, axis=1), (~np.isnan(table)).sum(axis=1)

    def at(self, places: Array) -> Array:
        return np.asarray(self._table[np.arange(len(places)), np.maximum(places, 0)], np.float64)

    def middle(self) -> Array:
        return self.at((self.sizes - 1) // 2)


def _mean_of_last_day(times: Array, values: Array) -> Array:
    first, sums = np.searchsorted(times, times - DAY, "right"), values.cumsum()
    return np.asarray((sums - (sums - values)[first]) / (np.arange(len(times)) + 1 - first))
