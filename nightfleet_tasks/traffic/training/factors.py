"""By how much an owner's conditions multiply its usual counts, for any steps."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nightfleet_core.values import Array
from nightfleet_core.workdays import Calendar, weekdays
from nightfleet_tasks.traffic.records.clock import DAY, HOUR
from nightfleet_tasks.traffic.records.reading.condition_names import AND, is_holiday
from nightfleet_tasks.traffic.records.reading.condition_rows import EVERYWHERE
from nightfleet_tasks.traffic.training.effects import Effect, Holidays
from nightfleet_tasks.traffic.training.exposure import Exposure, exposures, open_shares
from nightfleet_tasks.traffic.training.grid import Flows, Grid

_PARTS_OF_DAY = 8
_DETAIL = 0.5  # the scale of a finer feature, which makes its weight four times as dear
_COMING_AND_GOING = HOUR
_LINGERS = 2 * HOUR  # a road stays wet, and one odd report of the weather counts less
_MOST_LOG = 3.0


class Part(NamedTuple):
    """What the conditions of one name do at some stations."""

    exposure: Exposure
    logs: Array  # (steps, its places, channels)


def factors(flows: Flows, grid: Grid, calendar: Calendar, steps: Array) -> Array:
    """(steps, stations, channels): 1 where nothing is known, and for a count 0 during a closure.

    What is learned comes from `flows.effects`, which a `Forecaster` sets on its `tracks`.
    """
    logs = np.zeros((steps.size, *flows.counts.shape[1:]), np.float32)
    for part in parts(flows, grid, calendar, steps):
        logs[:, part.exposure.places] += part.logs
    shares = np.where(flows.are_counts, open_shares(flows, grid, steps)[..., None], np.float32(1))
    return np.asarray(np.exp(logs.clip(-_MOST_LOG, _MOST_LOG)) * shares)


def parts(flows: Flows, grid: Grid, calendar: Calendar, steps: Array) -> Iterator[Part]:
    effects, is_rested = flows.effects, np.zeros((steps.size, len(flows.stations), 1), bool)
    names = [n for n in flows.conditions.spans if n in effects.by_name or is_holiday(n)]
    for each in exposures(flows, grid, steps, names):
        logs = np.zeros((steps.size, len(each.places), flows.counts.shape[2]), np.float32)
        stations = [flows.stations[place] for place in each.places]
        if is_holiday(each.name):
            # Two files may name the same holiday in columns of different names.
            logs += (
                as_rest_day(each, effects.holidays, stations, calendar) * ~is_rested[:, each.places]
            )
            is_rested[:, each.places] |= (logs != 0).any(axis=2, keepdims=True)
        if effect := effects.by_name.get(each.name):
            table = design(features(each, effect), grid, calendar, steps)
            for place, station in enumerate(stations):
                if rows := effect.weights.get(station, effect.weights.get(EVERYWHERE)):
                    logs[:, place] += table @ np.array(rows, np.float32).T
        yield Part(each, logs)


def holiday_shares(each: Exposure, calendar: Calendar) -> tuple[Array, Array]:
    """Of each step, unless the weekend has it anyway; and whether the calendar rests then."""
    days = (each.starts // DAY).astype("datetime64[D]")
    rests = ~calendar.workdays(days)
    return each.share(each.telling()) * ~(rests & np.isin(weekdays(days), calendar.weekend)), rests


def rest_logs(holidays: Holidays, stations: list[str], starts: Array) -> Array:
    """(steps, stations, channels or 1). It is 0 for a station that the night did not have."""
    known = np.array(next(iter(holidays.rest.values()), [[0]]), np.float32)
    table = np.array([holidays.rest.get(its, 0 * known) for its in stations], np.float32)
    return np.asarray(table[..., starts % DAY * table.shape[2] // DAY].transpose(2, 0, 1))


def as_rest_day(
    each: Exposure, holidays: Holidays, stations: list[str], calendar: Calendar
) -> Array:
    telling, (share, rests) = each.telling(), holiday_shares(each, calendar)
    likeness = [holidays.likeness.get(word, holidays.of_others) for word in each.spans.words]
    sums, sizes = each.shares(np.column_stack([likeness * telling, telling])).T
    missing = share * (sums / np.maximum(sizes, 1e-6) - rests)
    return np.asarray(missing[:, None, None] * rest_logs(holidays, stations, each.starts))


def span_features(each: Exposure, effect: Effect) -> Array:
    """(spans, features): whether anything is on, each word, and the nearness to each knot."""
    spans = each.spans
    said, which = np.unique(spans.words, return_inverse=True)
    has = [[word in its.split(AND) for word in effect.words] for its in said]
    is_number, numbers = ~np.isnan(spans.numbers), np.nan_to_num(spans.numbers)
    near = [np.interp(numbers, effect.knots, one) * is_number for one in np.eye(len(effect.knots))]
    words = np.array(has, float).reshape(len(said), len(effect.words))[which]
    return np.column_stack([each.telling(), words, *near])


def features(each: Exposure, effect: Effect) -> Array:
    """(steps, features), all 0 where nothing is known."""
    spans, values = each.spans, span_features(each, effect)
    if effect.centre:
        each = replace(each, starts=each.starts - _LINGERS, seconds=each.seconds + _LINGERS)
        known = each.shares(np.ones((len(values), 1)))
        return np.asarray(each.shares(values - effect.centre) / np.maximum(known, 1e-3))
    during = np.minimum(each.shares(values), 1)
    is_short = values[:, :1] * (spans.until - spans.since < DAY)[:, None]
    before = each.shares(is_short, spans.since - _COMING_AND_GOING, spans.since)
    after = each.shares(is_short, spans.until, spans.until + _COMING_AND_GOING)
    around = np.minimum(np.hstack([before, after]), 1) * (1 - during[:, :1])
    return np.hstack([during, around])


def design(features: Array, grid: Grid, calendar: Calendar, steps: Array) -> Array:
    """Each feature by itself, on rest days, and in each part of the day."""
    rests = ~calendar.workdays(grid.day(steps).astype("datetime64[D]"))
    count = min(_PARTS_OF_DAY, DAY // grid.interval)
    part = grid.start(steps)[:, None] % DAY * count / DAY
    distance = np.abs((part - np.arange(count) + count / 2) % count - count / 2)
    finer = np.column_stack([rests, np.maximum(1 - distance, 0)[:, : count * (count > 1)]])
    basis = np.column_stack([np.ones(steps.size), _DETAIL * finer])
    table = features[:, :, None].astype(np.float32) * basis[:, None].astype(np.float32)
    return np.asarray(table.reshape(steps.size, features.shape[1] * basis.shape[1]))
