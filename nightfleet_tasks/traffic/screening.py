"""Finds the readings of one station that cannot be believed.

Each reading is held against the same time of day in the weeks before it, and against the readings
beside it. A crowd or a closure lasts and varies. A fault stands alone, or repeats one number.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from nightfleet_core.values import Array
from nightfleet_tasks.traffic.clock import DAY, to_minute
from nightfleet_tasks.traffic.missing import or_zero
from nightfleet_tasks.traffic.records import Series
from nightfleet_tasks.traffic.rhythm import commonest_interval


class Verdict(IntEnum):
    BELIEVED = 0
    SPIKE = 1
    ZERO = 2
    STUCK = 3
    LONE = 4  # its time is in doubt, and so all its channels


NEW_NORMAL = 7 * DAY  # zeros that last so long are a closure
# A verdict depends on no reading further off than these.
LOOKS_BACK, LOOKS_AHEAD = 21 * DAY + NEW_NORMAL, 7 * DAY

_EARLIER_DAYS = np.array([7, 14, 21, *range(1, 7), *range(8, 14)])  # the same weekday comes first
_LATER_DAYS = -np.array([7, *range(1, 7)])
_BLOCK = 20_000

_SPIKE_FACTOR, _SPIKE_MARGIN, _SPIKE_SHARE_OF_LEVEL = 2.5, 30, 0.3
_MARGIN_WITHOUT_PAST = 1000
_ABSURD_FACTOR, _LEAST_ABSURD = 30, 9000
# What a counter gives when it overflows or has no value.
_CODES = [255, 999, 9999, 2**15 - 1, 2**16 - 1, 2**16, 99_999, 999_999, 2**24 - 1]
_LEAST_SURE_CODE, _OVERFLOW = 9999, 1e9
_MISSED_COUNTS = 60  # that even a quiet day would have had during a run of zeros
_STUCK_READINGS, _STUCK_DEVIATIONS = 3, 4
_RUN_READINGS, _BREAK_STEPS, _SPARSE_SHARE = 3, 4, 0.2


def screen(series: Series, *, hindsight: bool = True, was_stuck: Array | None = None) -> Array:
    """A `Verdict` for each count. Without `hindsight`, it is what held when the count was new.

    `was_stuck` flags the counts that are known to be stuck since before the series starts.
    """
    verdicts = np.zeros(series.counts.shape, np.int8)
    times = to_minute(series.times)
    if not (interval := commonest_interval(times)):
        verdicts[series.counts >= _OVERFLOW] = Verdict.SPIKE
        return verdicts
    lone = _lone(times, interval, hindsight)
    for channel, counts in enumerate(series.counts.T):
        # A misdated count must not vouch for another, but only hindsight can tell which it is.
        rows = np.flatnonzero(~np.isnan(counts) & ~(lone & hindsight))
        if rows.size:
            stuck = np.zeros(rows.size, bool) if was_stuck is None else was_stuck[rows, channel]
            judged = _Channel(times[rows], counts[rows].astype(np.float64), interval, hindsight)
            verdicts[rows, channel] = judged.verdicts(stuck)
    verdicts[lone] = Verdict.LONE
    return np.where(np.isnan(series.counts), np.int8(Verdict.BELIEVED), verdicts)


class _Range(NamedTuple):
    """What other days counted at each reading's time of day. It is NaN where there are none."""

    low: Array
    middle: Array
    high: Array
    quiet: Array  # the middle, or the same weekday's if that is less
    repeats: Array  # the share of those counts that equal the one before them


class _Channel:
    def __init__(self, times: Array, counts: Array, interval: int, hindsight: bool) -> None:
        self._times, self._counts, self._hindsight = times, counts, hindsight
        self._interval = interval
        self._repeats = np.diff(counts, prepend=np.nan) == 0
        self._runs = _Runs(~self._repeats)
        self._is_code = np.isin(counts, _CODES) | (counts >= _OVERFLOW)
        self._is_sure_code = self._is_code & (counts >= _LEAST_SURE_CODE)
        blocks = (self._range_of(times[at : at + _BLOCK]) for at in range(0, len(times), _BLOCK))
        self._range = _Range(*map(np.concatenate, zip(*blocks, strict=True)))

    def verdicts(self, was_stuck: Array) -> Array:
        spikes = self._spikes()
        kinds = [self._zeros(), self._stuck(was_stuck), spikes]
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
        is_borne_out = np.zeros(len(counts), bool)
        for by in sides:
            other = self._beside(np.where(is_absurd, np.nan, counts), by)
            is_near = (2 * other + margin >= counts) | (self._beside(is_high, by) == 1)
            is_borne_out |= is_near & ~np.isnan(other)
        return np.asarray(is_absurd | (is_high & ~is_borne_out))

    def _zeros(self) -> Array:
        runs, is_zero = self._runs, self._counts == 0
        missed = runs.total(or_zero(self._range.quiet), self._hindsight)
        lasted = runs.at_end(self._times, self._hindsight) - self._times[runs.first]
        is_fault = (missed >= _MISSED_COUNTS) & (lasted + self._interval < NEW_NORMAL)
        return np.asarray(is_zero & is_fault & (self._range.middle > 0))

    def _stuck(self, was_stuck: Array) -> Array:
        """One number again and again, while other days went elsewhere."""
        runs, counts, usual = self._runs, self._counts, self._range
        length = runs.total(np.ones(len(counts)), self._hindsight)
        outside = np.fmax(usual.low - counts, counts - usual.high) / np.sqrt(usual.middle + 1)
        # Some stations do repeat themselves, as one that rounds its counts does.
        telling = np.where(usual.repeats < 0.5, np.maximum(or_zero(outside), 0), 0)
        is_far = runs.total(telling**2, self._hindsight) >= _STUCK_DEVIATIONS**2
        is_stuck = (is_far & (length >= _STUCK_READINGS)) | (runs.total(was_stuck, True) > 0)
        return np.asarray(is_stuck & (counts > 0) & (self._repeats | was_stuck))

    def _beside(self, values: Array, by: int) -> Array:
        """The value of the reading before each (1) or after it (-1), if that is a near one."""
        is_near = np.abs(np.roll(self._times, by) - self._times) <= _BREAK_STEPS * self._interval
        is_near[0 if by > 0 else -1] = False
        return np.where(is_near, np.roll(values, by), np.nan)

    def _range_of(self, times: Array) -> _Range:
        rows = _at_time_of_day(self._times, times, _EARLIER_DAYS, self._interval)
        weekday = rows[:, :3]
        if self._hindsight and (is_young := (rows >= 0).sum(axis=1) < len(_LATER_DAYS)).any():
            later = _at_time_of_day(self._times, times, _LATER_DAYS, self._interval)
            later[~is_young] = -1
            rows, weekday = np.hstack([rows, later]), np.hstack([weekday, later[:, :1]])
        counts = np.append(np.where(self._is_sure_code, np.nan, self._counts), np.nan)
        ordered, on_weekday = _Ordered(counts[rows]), _Ordered(counts[weekday])
        # One odd day to each side is passed over, where there are enough.
        odd = (ordered.sizes >= 5).astype(int)
        middle = ordered.middle()
        least = np.where(on_weekday.sizes > 0, on_weekday.middle(), ordered.at(0 * odd))
        return _Range(
            low=ordered.at(odd),
            middle=middle,
            high=np.fmax(ordered.at(ordered.sizes - 1 - odd), on_weekday.middle()),
            quiet=np.minimum(middle, least),
            repeats=np.append(self._repeats, 0)[rows].sum(axis=1) / np.maximum(ordered.sizes, 1),
        )


class _Ordered:
    """Each row's numbers in order."""

    def __init__(self, table: Array) -> None:
        self._table, self.sizes = np.sort(table, axis=1), (~np.isnan(table)).sum(axis=1)

    def at(self, places: Array) -> Array:
        return np.asarray(self._table[np.arange(len(places)), np.maximum(places, 0)])

    def middle(self) -> Array:
        return self.at((self.sizes - 1) // 2)


class _Runs:
    """Consecutive readings in runs. Without hindsight, a run ends at the reading that asks."""

    def __init__(self, starts: Array) -> None:
        firsts, run = np.flatnonzero(starts), starts.cumsum() - 1
        self.first, self.last = firsts[run], np.append(firsts[1:], len(starts))[run] - 1

    def at_end(self, values: Array, hindsight: bool) -> Array:
        return np.asarray(values[self.last]) if hindsight else values

    def total(self, values: Array, hindsight: bool) -> Array:
        # Capped, since one huge number in a running sum would swallow all the small ones after it.
        values = np.minimum(values, 1e6)
        sums = values.cumsum()
        return np.asarray(self.at_end(sums, hindsight) - (sums - values)[self.first])


def _lone(times: Array, interval: int, hindsight: bool) -> Array:
    """One or two readings by themselves, at a time when the station is not known to start."""
    breaks = np.diff(times, prepend=-np.inf) > _BREAK_STEPS * interval
    runs = _Runs(breaks)
    is_short = runs.total(np.ones(len(times)), hindsight) < _RUN_READINGS
    rows, in_runs = np.flatnonzero(is_short), times[runs.total(np.ones(len(times)), True) >= 3]
    bounds = np.concatenate([[-np.inf], in_runs, [np.inf]])
    after = np.searchsorted(bounds, times[rows])
    since, until = times[rows] - bounds[after - 1], bounds[after] - times[rows]
    if not hindsight:
        until[:] = np.inf

    days = np.concatenate([_EARLIER_DAYS, _LATER_DAYS]) if hindsight else _EARLIER_DAYS
    others = _at_time_of_day(times, times[runs.first[rows]], days, interval)
    is_opening = np.append(breaks, False)[others].sum(axis=1) >= 2
    is_within = (np.maximum(since, until) <= max(DAY, 7 * interval)) & (others >= 0).any(axis=1)
    recent = np.searchsorted(times, times[rows] - 7 * DAY)
    earlier_breaks = breaks.cumsum()[rows] - breaks.cumsum()[recent]
    is_sparse = earlier_breaks >= np.maximum(_SPARSE_SHARE * (rows - recent), _RUN_READINGS)
    # Further off, the day as a whole is judged: the station may be starting again.
    is_near = np.minimum(since, until) <= LOOKS_AHEAD
    lone = np.zeros(len(times), bool)
    lone[rows] = is_near & ~(is_opening | is_within | is_sparse)
    return lone


def _at_time_of_day(held: Array, times: Array, days: Array, interval: int) -> Array:
    """For each time and each of so many days before it, the row of that reading, or -1."""
    wanted, reach = times[:, None] - days * DAY, min(interval, DAY) // 2
    rows = np.minimum(np.searchsorted(held, wanted - reach, "right"), len(held) - 1)
    return np.where(np.abs(held[rows] - wanted) < reach, rows, -1)


def _mean_of_last_day(times: Array, values: Array) -> Array:
    first, sums = np.searchsorted(times, times - DAY, "right"), values.cumsum()
    return np.asarray((sums - (sums - values)[first]) / (np.arange(len(times)) + 1 - first))
