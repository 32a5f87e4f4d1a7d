"""Judges the times of readings: a few that stand alone, and whole days that stray."""

from collections.abc import Mapping

import numpy as np

from nightfleet_core.records.stray_days import judge_days, latest_possible, usual_size
from nightfleet_core.values import Array
from nightfleet_tasks.traffic.records.clock import DAY
from nightfleet_tasks.traffic.records.screening.neighbours import (
    BREAK_STEPS,
    EARLIER_DAYS,
    LATER_DAYS,
    RUN_READINGS,
    Runs,
    at_time_of_day,
)
from nightfleet_tasks.traffic.records.series import DayTally

_SPARSE_SHARE = 0.2


def find_lone(times: Array, interval: int, hindsight: bool) -> Array:
    """One or two readings by themselves, at a time when the station is not known to start."""
    gaps = np.diff(times, prepend=-np.inf)
    breaks = gaps > BREAK_STEPS * interval
    runs = Runs(breaks)
    # Even gaps are a run too: the counter was set to a longer interval.
    is_even = (gaps == np.roll(gaps, 1)) & (gaps <= DAY) & breaks
    if hindsight:
        is_even |= np.roll(is_even, -1) | np.roll(is_even, -2)
    is_short = (runs.length(hindsight) < RUN_READINGS) & ~is_even
    lone, rows = np.zeros(len(times), bool), np.flatnonzero(is_short)
    if is_short.all() or not rows.size:  # with no run to be apart from, its day is judged
        return lone
    bounds = np.concatenate([[-np.inf], times[~is_short], [np.inf]])
    after = np.searchsorted(bounds, times[rows])
    since, until = times[rows] - bounds[after - 1], bounds[after] - times[rows]
    if not hindsight:
        until[:] = np.inf

    days = np.concatenate([EARLIER_DAYS, LATER_DAYS]) if hindsight else EARLIER_DAYS
    firsts = runs.first[rows]
    others = at_time_of_day(times, times[firsts], days, interval)
    closings = at_time_of_day(times, times[firsts - 1], days, interval)
    # In its first days, a station has no hours yet to be held to.
    is_new = times[rows] - times[0] < 2 * DAY
    opens = np.append(breaks, False)[others].sum(axis=1) >= 2 - is_new
    closed = np.append(breaks[1:], [False, False])[closings].any(axis=1) | is_new
    is_within = (np.maximum(since, until) <= max(DAY, 7 * interval)) & (others >= 0).any(axis=1)
    recent = np.searchsorted(times, times[rows] - 7 * DAY)
    earlier_breaks = breaks.cumsum()[rows] - breaks.cumsum()[recent]
    is_sparse = earlier_breaks >= np.maximum(_SPARSE_SHARE * (rows - recent), RUN_READINGS)
    is_apart = np.isfinite(np.minimum(since, until))
    lone[rows] = is_apart & ~((opens & closed) | is_within | is_sparse)
    return lone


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
