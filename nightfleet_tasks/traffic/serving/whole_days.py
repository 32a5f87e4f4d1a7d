"""Forecasts a whole day ahead, from one owner's earlier days.

The usual day is corrected by a dozen terms, such as the weekday's own shape and the latest trend.
Their weights start from `_PRIOR` and are fitted, by least absolute error, to how the last two weeks
would have been forecast from as far ahead. Those errors also give the interval.
docs/results/tomorrow.md says on which records the constants were chosen.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from nightfleet_core.values import Array
from nightfleet_core.workdays import Calendar
from nightfleet_tasks.traffic.records.channel_kinds import kind_of
from nightfleet_tasks.traffic.records.clock import HOUR
from nightfleet_tasks.traffic.records.series import or_zero, ratio
from nightfleet_tasks.traffic.training.factors import factors
from nightfleet_tasks.traffic.training.tracks import Track
from nightfleet_tasks.traffic.training.usual import (
    day_weights,
    days_back,
    earlier_steps,
    means_of,
    units_of,
    without_effects,
)
from nightfleet_tasks.traffic.training.windows import margin_factor

MOST_DAYS_AHEAD = 14

_PRIOR = {
    "weekday": 0.2,
    "weekday, smoothed": 0.4,
    "weekday, at all stations": 0.1,
    "weekday's median": 0.2,
    "last day": 0.0,
    "last day, at all stations": 0.1,
    "last day's total": 0.1,
    "median": 0.0,
    "long mean": -0.1,
    "long mean, smoothed": -0.1,
    "smoothing": 0.15,
    "newest total": 0.1,
    "bias": 0.0,
}
_PRIOR_DAYS = 4  # the prior weighs as much as so many fitted days
_FITTED_DAYS, _CALIBRATING_DAYS, _LOOK_BACK_DAYS = 14, 10, 35
_FITTED_VALUES, _REFITS = 12_000, 5
_OWN_SPREAD = 0.8  # how far a margin follows the step's own spread, and not the unit
_UNCALIBRATED = 2.0
_STATIONS_AT_ONCE = 64


class WholeDay(NamedTuple):
    """Arrays are (steps, stations, channels), NaN where no earlier day has a reading."""

    steps: Array
    counts: Array
    margins: Array
    usual: Array
    is_calibrated: bool


class _Sight(NamedTuple):
    """One day as it looked from some days before. Arrays are (steps, series), without effects."""

    usual: Array
    terms: Array  # along a further axis
    unit: Array
    spread: Array
    alike_days: Array


def blocks_of(stations: Sequence[str]) -> Iterator[Sequence[str]]:
    """Each is fitted by itself, so a question about one station reads only its block."""
    count = -(-len(stations) // _STATIONS_AT_ONCE)
    for number in range(count):
        yield stations[number * len(stations) // count : (number + 1) * len(stations) // count]


def days_read(day: int, distance: int) -> range:
    return range(day - 2 * distance - _FITTED_DAYS - _LOOK_BACK_DAYS, day - distance + 1)


class DayForecaster:
    """Forecasts the days of one block of stations."""

    def __init__(self, track: Track, calendar: Calendar) -> None:
        self._flows, self._calendar = track.flows, calendar
        self._terms = track.terms.with_(steps_out=1)  # so that the days back start with yesterday
        self._plain = without_effects(track.flows, track.terms, calendar)
        self._kinds = np.tile([*map(kind_of, track.terms.channels)], len(track.flows.stations))
        self._reach = max(1, round(HOUR / 2 / track.terms.grid.interval))
        self._sight = lru_cache(_FITTED_DAYS + MOST_DAYS_AHEAD + 1)(self._look)

    def forecast(self, day: int, distance: int) -> WholeDay:
        """From the readings up to the end of the day that lies `distance` before it."""
        steps, sight = self._steps(day), self._sight(day, distance)
        earlier = [
            (self._sight(each, distance), self._counts(self._steps(each)))
            for each in range(day - distance, day - distance - _FITTED_DAYS, -1)
        ]
        counts, margins, is_calibrated = sight.usual.copy(), sight.spread.copy(), True
        for kind in set(self._kinds.tolist()):
            its = self._kinds == kind
            weights, factor = _fit(earlier, its)
            counts[:, its] += sight.terms[:, its] @ weights
            margins[:, its] *= factor or _UNCALIBRATED
            is_calibrated &= factor is not None
        scale = factors(self._flows, self._terms.grid, self._calendar, steps)
        made = np.maximum(counts, 0), margins + 0 * counts, sight.usual
        counts, margins, usual = (its.reshape(scale.shape) * scale for its in made)
        return WholeDay(steps, counts, margins, usual, is_calibrated)

    def _steps(self, day: int) -> Array:
        return self._terms.grid.steps_of(range(day, day + 1))

    def _counts(self, steps: Array) -> Array:
        return self._plain.at(steps).reshape(*steps.shape, len(self._kinds))

    def _earlier(self, day: int, distance: int) -> tuple[Array, Array, Array]:
        """(steps, days, series) of the days that have readings, their weights, and their lags."""
        steps, kept = self._steps(day), slice(distance - 1, distance - 1 + _LOOK_BACK_DAYS)
        lagged = earlier_steps(self._terms, steps)[:, kept]
        is_held = np.isin(lagged, self._plain.steps).any(axis=0)
        is_held[0] = True
        weights = day_weights(self._terms, self._calendar, steps)[..., kept][..., is_held]
        return self._counts(lagged[:, is_held]), weights, days_back(self._terms)[kept][is_held]

    def _look(self, day: int, distance: int) -> _Sight:
        earlier, weights, back = self._earlier(day, distance)
        known, weekly, _ = means_of(earlier, weights)
        is_alike = weights[:1, 0].sum(axis=0) > 1e-6
        usual = or_zero(known)
        alike, weeks = (earlier[:, its] for its in (is_alike, is_alike & (back % 7 == 0)))
        sure = (sizes := (weeks >= 0).sum(axis=1, dtype="f")) / (sizes + 1)
        weekday, last = or_zero(weekly - usual) * sure, or_zero(_median(alike[:, :1]) - usual)
        long = or_zero(_mean(alike[:, :20]) - usual)
        terms = [
            weekday,
            self._smoothed(weekday),
            self._at_all_stations(weekday, usual),
            or_zero(_median(weeks) - usual) * sure,
            last,
            self._at_all_stations(last, usual),
            usual * _share_of_day(last, usual),
            or_zero(_median(alike[:, :7]) - usual),
            long,
            self._smoothed(long),
            or_zero(ratio(*(_box(its, 1) for its in (usual, known >= 0))) - usual),
            usual * self._surprise(day - distance),
            usual / 10,
        ]
        level = or_zero(_mean(known[None]))
        unit = units_of(usual, level, self._kinds) + 1e-6
        spread = self._smoothed(or_zero(_mean(abs(alike[:, :8] - known[:, None])))) + unit / 10
        alike_days = (alike >= 0).sum(axis=1)
        spread = np.where(alike_days > 1, unit * (spread / unit) ** _OWN_SPREAD, unit / 2)
        return _Sight(known, np.stack(terms, axis=-1), unit, spread, alike_days)

    def _surprise(self, day: int) -> Array:
        """By what share each series' total on that day was above its usual one."""
        earlier, weights, _ = self._earlier(day, 1)
        usual, _, trust = means_of(earlier, weights)
        excess = or_zero(self._counts(self._steps(day)) - usual) * (trust > 0)
        return _share_of_day(excess, or_zero(usual))

    def _smoothed(self, values: Array) -> Array:
        return np.asarray(
            _box(values, self._reach) / _box(np.ones_like(values[:, :1]), self._reach)
        )

    def _at_all_stations(self, values: Array, usual: Array) -> Array:
        pooled = np.zeros_like(usual)
        for kind in set(self._kinds.tolist()):
            its = self._kinds == kind
            sums = (each[:, its].sum(axis=1, keepdims=True) for each in (values, usual))
            pooled[:, its] = usual[:, its] * or_zero(ratio(*map(self._smoothed, sums)))
        return pooled


def _fit(days: Sequence[tuple[_Sight, Array]], series: Array) -> tuple[Array, float | None]:
    """The terms' weights and the factor of the margins, from days that come newest first."""
    weights = prior = np.array([*_PRIOR.values()], np.float32)
    rows = []
    for sight, truth in days:
        # With one earlier day, all terms are zero.
        if (its := series & (sight.alike_days > 1) & (truth >= 0)).any():
            rows.append(
                (sight.terms[its], (truth - sight.usual)[its], sight.unit[its], sight.spread[its])
            )
    if not rows:
        return weights, None
    terms, excess, unit, spread = map(np.concatenate, zip(*rows, strict=True))
    some = np.random.default_rng(0).permutation(len(excess))[:_FITTED_VALUES]
    table, wanted, least = terms[some].astype(float), excess[some], unit[some] / 10
    for _ in range(_REFITS):
        weighed = table.T / np.maximum(abs(wanted - table @ weights), least)
        gram = weighed @ table
        pull = _PRIOR_DAYS / len(rows) * (np.diag(gram) + 1e-9)
        weights = np.linalg.solve(gram + np.diag(pull), weighed @ wanted + pull * prior)
    newest = sum(len(each[1]) for each in rows[:_CALIBRATING_DAYS])
    errors = abs(excess - terms @ weights) / spread
    return weights, margin_factor(errors[:newest]) or margin_factor(errors)


def _share_of_day(excess: Array, usual: Array) -> Array:
    """Bounded, since a station may have opened or failed that day."""
    return np.asarray(or_zero(ratio(excess.sum(axis=0), usual.sum(axis=0))).clip(-1, 1))


def _box(values: Array, reach: int) -> Array:
    """The sum over so many steps to each side."""
    sums = np.pad(values.astype(float), [(reach + 1, reach), (0, 0)]).cumsum(axis=0)
    return np.asarray(sums[2 * reach + 1 :] - sums[: -2 * reach - 1], np.float32)


def _mean(days: Array) -> Array:
    return ratio(or_zero(days).sum(axis=1), (days >= 0).sum(axis=1))


def _median(days: Array) -> Array:
    """NaN without any day. `np.nanmedian` is many times slower, and warns."""
    ordered = np.sort(np.pad(days, [(0, 0), (0, 1), (0, 0)], constant_values=np.nan), axis=1)
    sizes = (days >= 0).sum(axis=1, keepdims=True)
    middle = np.concatenate([np.maximum(sizes - 1, 0), sizes], axis=1) // 2
    return np.asarray(np.take_along_axis(ordered, middle, axis=1).mean(axis=1))
