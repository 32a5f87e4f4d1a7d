"""Which of an owner's days are believed. A mistyped date makes a day that stands alone."""

from collections.abc import Mapping

import numpy as np

from nightfleet_core.records.stray_days import judge_days, latest_possible, usual_size
from nightfleet_tasks.traffic.records import Tally


def judge(tallies: Mapping[int, Tally]) -> dict[int, int]:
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
