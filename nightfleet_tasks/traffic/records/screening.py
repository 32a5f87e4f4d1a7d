"""Finds the readings of one station that cannot be believed.

Each reading is held against the same time of day in the weeks before it, and against the readings
beside it. A crowd or a closure lasts and varies. A fault stands alone, or repeats one number.
"""

from collections.abc import Iterable, Mapping
from enum import IntEnum
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from nightfleet_core.records.stray_days import judge_days, latest_possible, usual_size
from nightfleet_core.values import Array
from nightfleet_tasks.traffic.records.clock import DAY, to_minute
from nightfleet_tasks.traffic.records.rhythm import commonest_interval
from nightfleet_tasks.traffic.records.series import DayTally, Series, or_zero


class Verdict(IntEnum):
    """Whether a count is believed, or else why it is set aside."""

    BELIEVED = 0
    SPIKE = 1
    ZERO = 2
    STUCK = 3
    LONE = 4  # its time is in doubt, and so all its channels


NEW_NORMAL = 7 * DAY  # zeros that last so long are a closure
# Readings are judged a spell at a time, from those of that spell and so far around it. So a
# verdict is the same whichever way the readings came, and a new one reopens only a few spells.
SPELL, LOOKS_BACK, LOOKS_AHEAD = 14 * DAY, 21 * DAY, NEW_NORMAL

_EARLIER_DAYS = np.array([7, 14, 21, *range(1, 7), *range(8, 14)])  # the same weekday comes first
_LATER_DAYS = -np.array([7, *range(1, 7)])
_SAME_WEEKDAYS, _LAST_WEEK_AND_DAY = 4, [1, 4]  # among the columns of `_other_days`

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
_RUN_READINGS, _BREAK_STEPS, _SPARSE_SHARE = 3, 4, 0.2


def screen(series: Series, spells: Iterable[int] | None = None, *, hindsight: bool = True) -> Array:
    """A `Verdict` for each count, or only for those of some spells (a time // `SPELL`).

    Without `hindsight`, it is the verdict that held when the count was the newest.
    """
    return Screener(hindsight=hindsight).screen(series, spells)


class Screener:
    """Screens station after station. Most have the same times, which are then studied once."""

    def __init__(self, *, hindsight: bool = True) -> None:
        self._hindsight = hindsight
        # A new reading reopens at most two spells.
        self._studied = lru_cache(2)(lambda key: _Times(np.frombuffer(key, np.int64), hindsight))

    def screen(self, series: Series, spells: Iterable[int] | None = None) -> Array:
        verdicts = np.zeros(series.counts.shape, np.int8)
        for spell in np.unique(series.times // SPELL).tolist() if spells is None else spells:
            edges = [spell * SPELL, (spell + 1) * SPELL, *reach_of(spell)]
            start, stop, first, last = np.searchsorted(series.times, edges)
            if start < stop:
                around = slice(first, last if self._hindsight else stop)
                times = self._studied(to_minute(series.times[around]).astype(np.int64).tobytes())
                wanted = slice(start - first, stop - first)
                verdicts[start:stop] = times.screen(series.counts[around], wanted)
        return verdicts


def reach_of(spell: int) -> tuple[int, int]:
    """The times of the readings by which that spell's are judged."""
    return spell * SPELL - LOOKS_BACK, (spell + 1) * SPELL + LOOKS_AHEAD


def spells_that_see(day: int) -> range:
    return range((day * DAY - LOOKS_AHEAD) // SPELL, (day * DAY + LOOKS_BACK) // SPELL + 1)


class _Times:
    """What a station's times say, whatever was counted at them."""

    def __init__(self, times: Array, hindsight: bool) -> None:
        self._times, self._hindsight, self._interval = times, hindsight, commonest_interval(times)
        self._lone = np.zeros(len(times), bool)
        if self._interval:
            self._lone = _lone(times, self._interval, hindsight)
        self._others: dict[bytes, Array] = {}  # most channels have their counts in the same rows

    def screen(self, counts: Array, wanted: slice) -> Array:
        """The verdicts of the wanted rows."""
        verdicts = np.zeros(counts.shape, np.int8)
        interval, hindsight = self._interval, self._hindsight
        if not interval:
            verdicts[_is_code(counts) & (counts >= _LEAST_SURE_CODE)] = Verdict.SPIKE
            return verdicts[wanted]
        for channel, its in enumerate(counts.T):
            # A misdated count must not vouch for another, but only hindsight can tell which it is.
            rows = np.flatnonzero(~np.isnan(its) & ~(self._lone & hindsight))
            if (key := rows.tobytes()) not in self._others:
                self._others = {key: _other_days(self._times[rows], interval, hindsight)}
            if rows.size:
                judged = _Channel(
                    self._times[rows], its[rows], self._others[key], interval, hindsight
                )
                if judged.may_doubt((rows >= wanted.start) & (rows < wanted.stop)):
                    verdicts[rows, channel] = judged.verdicts()
        verdicts[self._lone] = Verdict.LONE
        return np.where(np.isnan(counts), np.int8(Verdict.BELIEVED), verdicts)[wanted]


def _is_code(counts: Array) -> Array:
    return np.asarray(np.isin(counts, _CODES) | (counts >= _OVERFLOW))


def _other_days(times: Array, interval: int, hindsight: bool) -> Array:
    """The rows of other days' readings at each one's time of day, the same weekday's first."""
    earlier = _at_time_of_day(times, times, _EARLIER_DAYS, interval)
    later = np.full((len(times), len(_LATER_DAYS)), -1)
    if hindsight:  # a station's first days have only later ones to go by
        is_young = (earlier >= 0).sum(axis=1) < len(_LATER_DAYS)
        later[is_young] = _at_time_of_day(times, times[is_young], _LATER_DAYS, interval)
    return np.hstack([later[:, :1], earlier, later[:, 1:]])


class _Range(NamedTuple):
    """What other days counted at each reading's time of day. It is NaN where there are none."""

    low: Array
    middle: Array
    high: Array
    quiet: Array  # the middle, or the same weekday's if that is less
    repeats: Array  # the share of those counts that equal the one before them


class _Channel:
    def __init__(
        self, times: Array, counts: Array, others: Array, interval: int, hindsight: bool
    ) -> None:
        counts = np.minimum(counts, _OVERFLOW)
        self._times, self._counts, self._hindsight = times, counts, hindsight
        self._interval, self._are_near = interval, np.diff(times) <= _BREAK_STEPS * interval
        self._repeats = np.diff(counts, prepend=np.nan) == 0
        self._runs = _Runs(~self._repeats)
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
        floor = np.minimum(*self._usable[self._others[:, _LAST_WEEK_AND_DAY].T], dtype=float)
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
        return np.asarray(_Runs(~goes_on).length(self._hindsight) >= _RUN_READINGS)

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
        ordered, on_weekday = _Ordered(table), _Ordered(table[:, :_SAME_WEEKDAYS])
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


class _Runs:
    """Consecutive readings in runs. Without hindsight, a run ends at the reading that asks."""

    def __init__(self, starts: Array) -> None:
        firsts, run = np.flatnonzero(starts), starts.cumsum() - 1
        self.first, self.last = firsts[run], np.append(firsts[1:], len(starts))[run] - 1

    def at_end(self, values: Array, hindsight: bool) -> Array:
        return np.asarray(values[self.last]) if hindsight else values

    def length(self, hindsight: bool) -> Array:
        return np.asarray(self.at_end(np.arange(len(self.first)), hindsight) - self.first + 1)

    def total(self, values: Array, hindsight: bool) -> Array:
        # Capped, since one huge number in a running sum would swallow all the small ones after it.
        values = np.minimum(values, 1e6)
        sums = values.cumsum()
        return np.asarray(self.at_end(sums, hindsight) - (sums - values)[self.first])


def _lone(times: Array, interval: int, hindsight: bool) -> Array:
    """One or two readings by themselves, at a time when the station is not known to start."""
    gaps = np.diff(times, prepend=-np.inf)
    breaks = gaps > _BREAK_STEPS * interval
    runs = _Runs(breaks)
    # Even gaps are a run too: the counter was set to a longer interval.
    is_even = (gaps == np.roll(gaps, 1)) & (gaps <= DAY) & breaks
    if hindsight:
        is_even |= np.roll(is_even, -1) | np.roll(is_even, -2)
    is_short = (runs.length(hindsight) < _RUN_READINGS) & ~is_even
    lone, rows = np.zeros(len(times), bool), np.flatnonzero(is_short)
    if is_short.all() or not rows.size:  # with no run to be apart from, its day is judged
        return lone
    bounds = np.concatenate([[-np.inf], times[~is_short], [np.inf]])
    after = np.searchsorted(bounds, times[rows])
    since, until = times[rows] - bounds[after - 1], bounds[after] - times[rows]
    if not hindsight:
        until[:] = np.inf

    days = np.concatenate([_EARLIER_DAYS, _LATER_DAYS]) if hindsight else _EARLIER_DAYS
    firsts = runs.first[rows]
    others = _at_time_of_day(times, times[firsts], days, interval)
    closings = _at_time_of_day(times, times[firsts - 1], days, interval)
    # In its first days, a station has no hours yet to be held to.
    is_new = times[rows] - times[0] < 2 * DAY
    opens = np.append(breaks, False)[others].sum(axis=1) >= 2 - is_new
    closed = np.append(breaks[1:], [False, False])[closings].any(axis=1) | is_new
    is_within = (np.maximum(since, until) <= max(DAY, 7 * interval)) & (others >= 0).any(axis=1)
    recent = np.searchsorted(times, times[rows] - 7 * DAY)
    earlier_breaks = breaks.cumsum()[rows] - breaks.cumsum()[recent]
    is_sparse = earlier_breaks >= np.maximum(_SPARSE_SHARE * (rows - recent), _RUN_READINGS)
    is_apart = np.isfinite(np.minimum(since, until))
    lone[rows] = is_apart & ~((opens & closed) | is_within | is_sparse)
    return lone


def _at_time_of_day(held: Array, times: Array, days: Array, interval: int) -> Array:
    """For each time and each of so many days before it, the row of that reading, or -1."""
    # A row for each day, since rising times are found far sooner.
    wanted, reach = times - days[:, None] * DAY, min(interval, DAY) // 2
    rows = np.minimum(np.searchsorted(held, wanted - reach, "right"), len(held) - 1)
    return np.where(np.abs(held[rows] - wanted) < reach, rows, -1).T


def _mean_of_last_day(times: Array, values: Array) -> Array:
    first, sums = np.searchsorted(times, times - DAY, "right"), values.cumsum()
    return np.asarray((sums - (sums - values)[first]) / (np.arange(len(times)) + 1 - first))


def judge(tallies: Mapping[int, DayTally]) -> dict[int, int]:
    """A verdict of `judge_days` for each of these rising days."""
    if not tallies:
        return {}
    days = np.array(list(tallies))
    readings, stations = np.array(list(tallies.values())).T
    usual, each = usual_size(readings), readings / stations
    is_ordinary = 2 * readings >= usual
    usual_each, usual_stations = np.median(each[is_ordinary]), np.median(stations[is_ordinary])
    # A few stations that go on while the rest have closed make a small day, but no thin one.
    thin = readings < max(usual / 25, min(usual_each / 4, 5))
    thin &= each < np.clip(usual_each / 2, 2, 20)
    full = (2 * stations >= usual_stations) & (each >= min(usual_each / 2, 4))
    full &= readings >= np.clip(usual / 2, 3, 30)
    verdicts = judge_days(days, readings, thin, full, latest_possible(days, readings))
    return dict(zip(tallies, verdicts.tolist(), strict=True))
