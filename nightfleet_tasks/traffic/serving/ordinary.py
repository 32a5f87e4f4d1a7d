"""What a forecast is kept beside: the simple rule's count, and the range that is no surprise."""

import numpy as np

from nightfleet_core.values import Array
from nightfleet_core.workdays import Calendar
from nightfleet_tasks.traffic.records.series import or_zero, ratio
from nightfleet_tasks.traffic.training.tracks import Track
from nightfleet_tasks.traffic.training.usual import (
    days_back,
    earlier_steps,
    usual_counts,
    without_effects,
)
from nightfleet_tasks.traffic.training.windows import by_station, window_steps

_FEWEST_WEEKS = 3


def ordinary(track: Track, calendar: Calendar, origins: Array) -> Array:
    """Shaped (origins, stations, steps ahead, channels, 3): the usual count, the least, the most.

    On a station's first day, the mean of its latest readings stands in for the usual count.
    """
    steps, now = window_steps(track.terms, origins), track.terms.steps_in
    ahead, rows = np.unique(steps[:, now:], return_inverse=True)
    usual, weekly, trust = usual_counts(track.flows, track.terms, calendar, ahead)
    known = np.stack([usual, weekly, *_range_of_weeks(track, calendar, ahead)])
    least, most = (np.where(trust > 0, its.reduce(known), np.nan) for its in (np.fmin, np.fmax))
    table = np.stack([usual, least, most], axis=-1)
    found = by_station(table[rows.reshape(len(steps), -1)])
    past = by_station(track.flows.at(steps[:, :now]))
    latest = ratio(*(its.sum(axis=2, keepdims=True) for its in (or_zero(past), past >= 0)))
    found[..., 0] = np.where(np.isnan(found[..., 0]), or_zero(latest), found[..., 0])
    return found


def _range_of_weeks(track: Track, calendar: Calendar, steps: Array) -> tuple[Array, Array]:
    """Of the earlier weeks' counts at that time, but for one odd week to each side."""
    weeks = earlier_steps(track.terms, steps)[:, days_back(track.terms) % 7 == 0]
    counts = np.sort(without_effects(track.flows, track.terms, calendar).at(weeks), axis=1)
    sizes = (counts >= 0).sum(axis=1, keepdims=True)
    counts = np.where(sizes >= _FEWEST_WEEKS, counts, np.nan)
    return counts[:, 1], np.take_along_axis(counts, np.maximum(sizes - 2, 0), axis=1)[:, 0]
