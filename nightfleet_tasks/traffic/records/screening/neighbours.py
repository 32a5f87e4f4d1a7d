"""What a reading is held against: those beside it, and those at its time of day on other days."""

import numpy as np

from nightfleet_core.values import Array
from nightfleet_tasks.traffic.records.clock import DAY

EARLIER_DAYS = np.array([7, 14, 21, *range(1, 7), *range(8, 14)])  # the same weekday comes first
LATER_DAYS = -np.array([7, *range(1, 7)])
SAME_WEEKDAYS, LAST_WEEK_AND_DAY = 4, [1, 4]  # among the columns of `other_days`
RUN_READINGS, BREAK_STEPS = 3, 4


def other_days(times: Array, interval: int, hindsight: bool) -> Array:
    """The rows of other days' readings at each one's time of day, the same weekday's first."""
    earlier = at_time_of_day(times, times, EARLIER_DAYS, interval)
    later = np.full((len(times), len(LATER_DAYS)), -1)
    if hindsight:  # a station's first days have only later ones to go by
        is_young = (earlier >= 0).sum(axis=1) < len(LATER_DAYS)
        later[is_young] = at_time_of_day(times, times[is_young], LATER_DAYS, interval)
    return np.hstack([later[:, :1], earlier, later[:, 1:]])


def at_time_of_day(held: Array, times: Array, days: Array, interval: int) -> Array:
    """For each time and each of so many days before it, the row of that reading, or -1."""
    # A row for each day, since rising times are found far sooner.
    wanted, reach = times - days[:, None] * DAY, min(interval, DAY) // 2
    rows = np.minimum(np.searchsorted(held, wanted - reach, "right"), len(held) - 1)
    return np.where(np.abs(held[rows] - wanted) < reach, rows, -1).T


class Runs:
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
