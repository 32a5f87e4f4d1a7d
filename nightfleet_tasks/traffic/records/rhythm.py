"""How long a station's readings last. A file says only when each starts, so the gaps must tell."""

from collections.abc import Iterable
from statistics import median_low

import numpy as np

from nightfleet_core.values import Array
from nightfleet_tasks.traffic.records.clock import DAY, to_minute

TELLING_GAPS = 6  # fewer may be alike by chance
RECENT_READINGS = 200  # that tell a station's present interval
_STEADY_READINGS = 12


def commonest_interval(times: Array) -> int:
    """The shortest of the common gaps between readings, or 0. Missing ones make longer gaps."""
    gaps = np.diff(to_minute(times))
    gaps, sizes = np.unique(gaps[gaps > 0], return_counts=True)
    return int(gaps[2 * sizes >= sizes.max()][0]) if gaps.size else 0


def durations(times: Array, interval: int) -> Array:
    """Each reading's seconds: `interval`, unless the counter was set to another for a time."""
    times = to_minute(times)
    return _with_slower_spells(times, _shortest_steady(np.diff(times), interval))


def newest_end(stations: Iterable[Array], longest: int) -> int:
    """When the newest reading ends, given each station's last times.

    A few readings after a gap count only once most stations have got as far. So those that are
    hours ahead of their time move nobody's forecast.
    """
    ends, steady = [], []
    for times in stations:
        interval = min(commonest_interval(times) or longest, longest)
        ends.append(int(times[-1]) + interval)
        skips = np.append(0, np.diff(to_minute(times)) > interval).cumsum()
        is_steady = skips[_STEADY_READINGS:] == skips[:-_STEADY_READINGS]
        steady += (times[_STEADY_READINGS:][is_steady][-1:] + interval).tolist()
    reporting = [end for end in ends if end > max(steady or ends) - DAY]
    return max([*steady, median_low(reporting)])


def _shortest_steady(gaps: Array, interval: int) -> int:
    starts = np.flatnonzero(np.diff(gaps, prepend=-1))
    steady = gaps[starts[np.diff(starts, append=gaps.size) >= TELLING_GAPS]]
    return int(steady[steady > 0].min(initial=interval))


def _with_slower_spells(times: Array, interval: int) -> Array:
    """A spell is a day or more in which readings keep a longer gap, and never this one."""
    seconds = np.full(times.size, interval)
    stops = np.append(np.flatnonzero(np.diff(times) <= interval), times.size)
    starts = np.append(0, stops[:-1] + 1)
    for start, stop in np.column_stack([starts, stops])[stops - starts > TELLING_GAPS]:
        spell = times[start:stop]
        gaps = np.diff(spell)
        slower = _shortest_steady(gaps, commonest_interval(spell))
        if spell[-1] + slower - spell[0] >= DAY and (gaps == slower).sum() >= TELLING_GAPS:
            seconds[start:stop] = _with_slower_spells(spell, slower)
    return seconds
