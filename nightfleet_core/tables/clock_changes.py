"""The hour that comes twice when the clocks go back, and the one that is skipped in spring."""

from datetime import datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

import numpy as np

from nightfleet_core.tables.dates import DAY
from nightfleet_core.values import Array

# With no zone given, the clocks may change whenever they do in one of these.
ZONES_WITH_SUMMER_TIME = (
    *("Europe/London", "Europe/Berlin", "Europe/Helsinki", "America/New_York"),
    *("America/Mexico_City", "America/Santiago", "America/Sao_Paulo", "Australia/Sydney"),
    *("Asia/Jerusalem", "Africa/Cairo"),
)

_STEP = 900  # no zone changes its offset inside a quarter of an hour


def come_twice(times: Array, zone: ZoneInfo | None) -> Array:
    """A flag for each time, in seconds on the local clock."""
    days = np.unique(times // DAY).tolist()
    steps = [step for day in days for step, is_repeated in _changed(day, zone) if is_repeated]
    return np.isin(times // _STEP, steps)


def change_between(start: int, end: int, zone: ZoneInfo | None) -> bool:
    """Whether a time from `start` to just before `end` comes twice, or never."""
    steps = (step for day in range(start // DAY, end // DAY + 1) for step, _ in _changed(day, zone))
    return any(start // _STEP <= step and step * _STEP < end for step in steps)


@lru_cache(64)
def _changed(day: int, zone: ZoneInfo | None) -> list[tuple[int, bool]]:
    """That day's quarters of an hour which are repeated (true) or skipped."""
    found, midnight = [], datetime(1970, 1, 1) + timedelta(day)
    for each in [zone] if zone else map(ZoneInfo, ZONES_WITH_SUMMER_TIME):
        if each.utcoffset(midnight - timedelta(1)) == each.utcoffset(midnight + timedelta(2)):
            continue
        for step in range(DAY // _STEP):
            clock = midnight.replace(tzinfo=each) + timedelta(seconds=step * _STEP)
            if later := clock.replace(fold=1).timestamp() - clock.timestamp():
                found.append((day * DAY // _STEP + step, later > 0))
    return found
