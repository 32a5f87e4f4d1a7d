"""What a station ordinarily counts at a time of day."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nightfleet_core.values import Array
from nightfleet_core.workdays import Calendar
from nightfleet_tasks.traffic.records.clock import DAY
from nightfleet_tasks.traffic.records.conditions import Conditions
from nightfleet_tasks.traffic.records.series import or_zero, ratio
from nightfleet_tasks.traffic.training.exposure import open_shares
from nightfleet_tasks.traffic.training.factors import factors
from nightfleet_tasks.traffic.training.grid import Flows
from nightfleet_tasks.traffic.training.terms import TrafficTerms

_LOOK_BACK_DAYS = 56

_DAILY_DECAY, _WEEKLY_DECAY = 0.8, 0.7
# So slight that days of the other kind count only where there is no day of the same kind.
_LAST_RESORT = 1e-8
_ODD_DEVIATIONS = 6
_FULL_SUPPORT = 2.4  # the weights of three days
_FREAK_FACTOR, _FREAK_MARGIN, _YOUNG_FREAK_MARGIN = 5, 300, 9000
_BUSY_QUANTILE, _MOST_OF_BUSY = 0.99, 10
_BLOCK_VALUES = 100_000


def workdays(calendar: Calendar, days: Array) -> Array:
    return calendar.workdays(days.astype("datetime64[D]"))


def days_back(terms: TrafficTerms) -> Array:
    """How many days before a step its usual count looks. None of them is among the steps ahead."""
    nearest = math.ceil(terms.steps_out * terms.grid.interval / DAY)
    return np.arange(nearest, nearest + _LOOK_BACK_DAYS)


def earlier_steps(terms: TrafficTerms, steps: Array) -> Array:
    """For each step, those at its time of day on the `days_back`."""
    lags = np.rint(days_back(terms) * DAY / terms.grid.interval).astype(np.int64)
    return np.asarray(steps[:, None] - lags)


class Usual(NamedTuple):
    """Each station's usual counts, from its earlier days.

    Each array is (steps, stations, channels). A mean is NaN where no earlier day has a reading.
    """

    counts: Array  # the mean over recent days of the same kind, workday or rest day
    weekly: Array  # over those of the same weekday too; `counts` if there is none
    trust: Array  # 0 without a day of the same kind, and 1 from three recent ones on


def usual_counts(flows: Flows, terms: TrafficTerms, calendar: Calendar, steps: Array) -> Usual:
    """The effects of the earlier days' conditions are taken out, and those of the steps put in."""
    if not flows.conditions:
        return _of_earlier_days(flows, terms, calendar, steps)
    usual = _of_earlier_days(without_effects(flows, terms, calendar), terms, calendar, steps)
    scale = factors(flows, terms.grid, calendar, steps)
    return Usual(usual.counts * scale, usual.weekly * scale, usual.trust)


def without_effects(flows: Flows, terms: TrafficTerms, calendar: Calendar) -> Flows:
    """What would have been counted under no conditions. A closure leaves that unknown."""
    if not flows.conditions:
        return flows
    is_open = open_shares(flows, terms.grid, flows.steps)[..., None] == 1
    plain = ratio(flows.counts[:-1], factors(flows, terms.grid, calendar, flows.steps) * is_open)
    return replace(
        flows, counts=np.concatenate([plain, flows.counts[-1:]]), conditions=Conditions()
    )


def _of_earlier_days(flows: Flows, terms: TrafficTerms, calendar: Calendar, steps: Array) -> Usual:
    shape = (steps.size, *flows.counts.shape[1:])
    columns = math.prod(shape[1:])
    tables = np.empty((len(Usual._fields), steps.size, columns), np.float32)
    weights = day_weights(terms, calendar, steps)
    size = max(1, _BLOCK_VALUES // (_LOOK_BACK_DAYS * columns))
    for start in range(0, steps.size, size):
        block = slice(start, start + size)
        earlier = flows.at(earlier_steps(terms, steps[block]))
        tables[:, block] = means_of(earlier.reshape(-1, _LOOK_BACK_DAYS, columns), weights[block])
    return Usual(*(table.reshape(shape) for table in tables))


def means_of(earlier: Array, weights: Array) -> tuple[Array, Array, Array]:
    """The fields of `Usual`, from (steps, days back, series) and their `day_weights`."""
    read = (~np.isnan(earlier)).astype(np.float32)
    earlier = _without_freaks(or_zero(earlier), read)
    support = weights[:, :1] @ read
    plain = or_zero(ratio(weights[:, :1] @ earlier, support))
    # A day far from the others, such as a holiday that the calendar lacks, weighs less.
    variance = plain + 1 + (plain / 10) ** 2
    heeded = read / (1 + (earlier - plain) ** 2 / (_ODD_DEVIATIONS**2 * variance))
    daily, weekly = ratio(weights @ (heeded * earlier), weights @ heeded).swapaxes(0, 1)
    trust = np.minimum(support[:, 0].round(3) / _FULL_SUPPORT, 1) ** 4
    return daily, np.where(np.isnan(weekly), daily, weekly), trust


def _without_freaks(earlier: Array, read: Array) -> Array:
    """One day far above all the others counts as the next highest, or it would sway any mean."""
    is_highest = earlier == earlier.max(axis=1, keepdims=True)
    second = np.where(is_highest, 0, earlier).max(axis=1, keepdims=True)
    days = read.sum(axis=1, keepdims=True)
    # Among few days, the one that differs may be the station's first in service.
    margin = np.where(days > 7, _FREAK_MARGIN, _YOUNG_FREAK_MARGIN)
    is_alone = (is_highest.sum(axis=1, keepdims=True) == 1) & (days > 2)
    is_freak = is_alone & (earlier > _FREAK_FACTOR * second + margin)
    return np.where(is_freak, second, earlier)


def day_weights(terms: TrafficTerms, calendar: Calendar, steps: Array) -> Array:
    """What each earlier day weighs in the two means: (steps, 2, days back)."""
    back = days_back(terms)
    days, of_step = np.unique(terms.grid.day(steps), return_inverse=True)
    alike = workdays(calendar, days[:, None] - back) == workdays(calendar, days)[:, None]
    same_weekday = alike & (back % 7 == 0)
    daily = np.where(alike, _DAILY_DECAY ** (alike.cumsum(axis=1) - 1), _LAST_RESORT)
    weekly = same_weekday * _WEEKLY_DECAY ** (back // 7)
    return np.asarray(np.stack([daily, weekly], axis=1).astype(np.float32)[of_step])


def units_of(usual: Array, level: Array, kinds: Array) -> Array:
    """The size of an ordinary deviation. `kinds` has one for each place on the last axis."""
    # A fifth of the usual value, drawn towards the level, and a count's own (Poisson) noise.
    unit = np.sqrt(0.04 * (usual + 0.1 * level) * level + (kinds == "count") * usual)
    # A speed is least steady where it is lowest.
    return np.where(kinds == "speed", 0.2 * level, unit)


class HistoricalAverage:
    """The baseline: the mean of the training days, by kind of day and time of day."""

    def __init__(self, flows: Flows, terms: TrafficTerms, calendar: Calendar) -> None:
        self._grid = terms.grid
        self._calendar = calendar
        shape = (2, math.ceil(DAY / terms.grid.interval), *flows.counts.shape[1:])
        sums, sizes = np.zeros(shape), np.zeros(shape)
        ceiling = _ceiling(flows.at(terms.grid.steps_of(terms.training_days)))
        for day in terms.training_days:
            steps = terms.grid.steps_of(range(day, day + 1))
            counts = np.minimum(flows.at(steps), ceiling)
            cells = self._cells(steps)
            sums[cells] += np.nan_to_num(counts)
            sizes[cells] += ~np.isnan(counts)
        self.readings = int(sizes.sum())
        self.levels = ratio(sums.sum(axis=(0, 1)), sizes.sum(axis=(0, 1)))  # over all times
        any_kind = ratio(sums.sum(axis=0), sizes.sum(axis=0))
        self._means = np.where(sizes > 0, ratio(sums, sizes), any_kind)

    def at(self, steps: Array) -> Array:
        return np.asarray(self._means[self._cells(steps)])

    def _cells(self, steps: Array) -> tuple[Array, Array]:
        kinds = workdays(self._calendar, self._grid.day(steps)).astype(np.int64)
        return kinds, self._grid.start(steps) % DAY // self._grid.interval


def _ceiling(counts: Array) -> Array:
    """For each station and channel, far above its busiest steps. No count weighs more in a mean."""
    busy = ((~np.isnan(counts)).sum(axis=0, keepdims=True) - 1) * _BUSY_QUANTILE
    ordered = np.sort(counts, axis=0)
    ceiling = _MOST_OF_BUSY * np.take_along_axis(ordered, busy.astype(int), 0)[0] + _FREAK_MARGIN
    return np.where(np.isnan(ceiling), np.inf, ceiling)
