"""A made-up metro for the demo, in which one owner sees each surge an hour before the others."""

from datetime import date

import numpy as np

from nightfleet_core.seeds import rng_for
from nightfleet_core.values import Array
from nightfleet_core.workdays import weekdays
from nightfleet_tasks.traffic.records.clock import DAY, HOUR, MINUTE, day_number
from nightfleet_tasks.traffic.records.series import Records, Series

OWNERS, STATIONS_EACH = 4, 8  # enough for a secure sum

_FIRST_DAY, _DAYS = date(2025, 3, 3), 28
_OPEN_FROM, _OPEN_UNTIL, _INTERVAL = 6 * HOUR, 23 * HOUR, 15 * MINUTE
_LINES = 2  # each runs through every owner's district, and has surges of its own
_LAG_STEPS = 4
# Deviations of the logarithm of a count.
_LINE_SURGE, _LOCAL_SURGE, _WHOLE_DAY = 0.25, 0.15, 0.15


def synthetic_metro(seed: int) -> Records:
    """Stations come in linked pairs, and the second of a pair repeats the first's local surges."""
    rng = rng_for(seed, "synthetic metro")
    days = day_number(_FIRST_DAY) + np.arange(_DAYS)
    times = (days[:, None] * DAY + np.arange(_OPEN_FROM, _OPEN_UNTIL, _INTERVAL)).ravel()
    names = [f"synthetic-{number + 1}" for number in range(OWNERS * STATIONS_EACH)]
    line_surges = rng.normal(0, _LINE_SURGE, (_LINES, times.size + _LAG_STEPS))
    local_surges = rng.normal(0, _LOCAL_SURGE, (len(names) // 2, times.size + _LAG_STEPS))
    weather = rng.normal(0, _WHOLE_DAY, _DAYS).repeat(times.size // _DAYS)
    series = {}
    for number, name in enumerate(names):
        surge = weather + _seen(line_surges[number % _LINES], early=number < STATIONS_EACH)
        surge += _seen(local_surges[number // 2], early=number % 2 == 0)
        usual = rng.uniform(80, 400) * _usual_day(times, homes=rng.uniform(0.1, 0.9))
        series[name] = Series(times, rng.poisson(usual * np.exp(surge)[:, None]).astype(np.float32))
    links = zip(names[::2], names[1::2], strict=True)
    return Records(("entries", "exits"), series, tuple(links)).of(names)


def _seen(surges: Array, early: bool) -> Array:
    return surges[_LAG_STEPS:] if early else surges[:-_LAG_STEPS]


def _usual_day(times: Array, homes: float) -> Array:
    """Entries and exits: where people live, they enter in the morning and leave in the evening."""
    hour = times % DAY / HOUR
    morning, evening, noon = (
        np.exp(-(((hour - peak) / width) ** 2)) for peak, width in ((8, 1.1), (18, 1.4), (14, 4))
    )
    shares = np.array([homes, 1 - homes])
    workday = 3 * (morning[:, None] * shares + evening[:, None] * shares[::-1])
    is_weekend = weekdays(times // DAY) >= 5
    return np.asarray(0.35 + np.where(is_weekend[:, None], 0.7 * noon[:, None], workday))
