"""Forecasts a whole day ahead, from one owner's earlier days.

The usual day is corrected by terms such as the weekday's own shape and the latest trend.
Their weights start from a prior and are fitted, by least absolute error, to how the last two weeks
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
from nightfleet_tasks.traffic.records.series import mean_along, or_zero, ratio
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

# Each term's prior weight, and as how many fitted days that counts. A term that all stations share
# is seen only once a day, so it is slow to leave its prior.
_SLOW, _MIDDLING, _QUICK = 30, 10, 4
_PRIOR, _PRIOR_DAYS = np.array(
    [
        # The five parts of `_in_parts`, of the weekday, of the last like day, and of the long mean.
        *[(0.7, _SLOW), (0.9, _MIDDLING), (0.7, _QUICK), (0.6, _QUICK), (0.2, _QUICK)],
        *[(0, _SLOW), (0, _SLOW), (0.1, _QUICK), (0, _QUICK), (0, _QUICK)],
        *[(0, _SLOW), (0, _SLOW), (-0.5, _QUICK), (-0.3, _QUICK), (-0.2, _QUICK)],
        (0.1, _SLOW),  # the newest day's surprise, at all stations
        (0.15, _QUICK),  # and at this one
        (0, _QUICK),  # the median of the last like days
        (0, _QUICK),  # the weekday's median
        (0.12, _QUICK),  # the steps beside this one
        (0, _SLOW),  # a bias
    ]
).T
_FITTED_DAYS, _LOOK_BACK_DAYS = 14, 35
_FITTED_VALUES, _REFITS = 12_000, 5
_LEAST_TERM = 0.02  # as a share of the errors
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
        is_held = np.asarray(np.isin(lagged, self._plain.steps).any(axis=0))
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
        long = or_zero(mean_along(alike[:, :20], 1) - usual)
        terms = [
            *(part for its in (weekday, last, long) for part in self._in_parts(its, usual)),
            *(usual * share for share in self._surprise(day - distance)),
            or_zero(_median(alike[:, :7]) - usual),
            or_zero(_median(weeks) - usual) * sure - weekday,
            or_zero(ratio(*(_box(its, 1) for its in (usual, known >= 0))) - usual),
            usual / 10,
        ]
        level = or_zero(mean_along(known, 0))
        unit = units_of(usual, level, self._kinds) + 1e-6
        scatter = or_zero(mean_along(abs(alike[:, :8] - known[:, None]), 1))
        spread = self._smoothed(scatter) + unit / 10
        alike_days = (alike >= 0).sum(axis=1)
        spread = np.where(alike_days > 1, unit * (spread / unit) ** _OWN_SPREAD, unit / 2)
        return _Sight(known, np.stack(terms, axis=-1), unit, spread, alike_days)

    def _surprise(self, day: int) -> tuple[Array, Array]:
        """By what share that day was above the usual: at all stations, and further at each."""
        earlier, weights, _ = self._earlier(day, 1)
        usual, _, trust = means_of(earlier, weights)
        excess = or_zero(self._counts(self._steps(day)) - usual) * (trust > 0)
        totals = [its.sum(axis=0, keepdims=True) for its in (excess, or_zero(usual))]
        shared = _share(*map(self._of_all_stations, totals))
        return shared, _share(*totals) - shared

    def _in_parts(self, excess: Array, usual: Array) -> list[Array]:
        """All stations' whole day, their hours, this station's day, its hours, and the rest."""
        days = [its.sum(axis=0, keepdims=True) for its in (excess, usual)]
        hours = [self._smoothed(its) for its in (excess, usual)]
        all_day, all_hours = (_share(*map(self._of_all_stations, its)) for its in (days, hours))
        own_day, own_hours = _share(*days) - all_day, _share(*hours)
        shares = all_day, all_hours - all_day, own_day, own_hours - all_hours - own_day
        return [*(usual * share for share in shares), excess - usual * own_hours]

    def _smoothed(self, values: Array) -> Array:
        return np.asarray(
            _box(values, self._reach) / _box(np.ones_like(values[:, :1]), self._reach)
        )

    def _of_all_stations(self, values: Array) -> Array:
        """For each series, the sum over those of its kind."""
        kinds = (self._kinds[:, None] == np.unique(self._kinds)).astype(np.float32)
        return np.asarray(values @ kinds @ kinds.T)


def _fit(days: Sequence[tuple[_Sight, Array]], series: Array) -> tuple[Array, float | None]:
    """The terms' weights and the factor of the margins."""
    weights = _PRIOR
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
        # A term that was next to nothing on these days, as a weekday's first is, keeps its prior.
        sizes = np.maximum(np.diag(gram), _LEAST_TERM * np.maximum(abs(wanted), least).sum())
        pull = _PRIOR_DAYS / len(rows) * sizes
        weights = np.linalg.solve(gram + np.diag(pull), weighed @ wanted + pull * _PRIOR)
    return weights, margin_factor(abs(excess - terms @ weights) / spread)


def _share(excess: Array, usual: Array) -> Array:
    """Bounded, since a station may have opened or failed."""
    return np.asarray(or_zero(ratio(excess, usual)).clip(-1, 1))


def _box(values: Array, reach: int) -> Array:
    """The sum over so many steps to each side."""
    sums = np.pad(values.astype(float), [(reach + 1, reach), (0, 0)]).cumsum(axis=0)
    return np.asarray(sums[2 * reach + 1 :] - sums[: -2 * reach - 1], np.float32)


def _median(days: Array) -> Array:
    """NaN without any day. `np.nanmedian` is many times slower, and warns."""
    ordered = np.sort(np.pad(days, [(0, 0), (0, 1), (0, 0)], constant_values=np.nan), axis=1)
    sizes = (days >= 0).sum(axis=1, keepdims=True)
    middle = np.concatenate([np.maximum(sizes - 1, 0), sizes], axis=1) // 2
    return np.asarray(np.take_along_axis(ordered, middle, axis=1).mean(axis=1))
