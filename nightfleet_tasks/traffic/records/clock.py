"""Times are whole seconds, and days whole days, since 1970 on the local clock."""

from datetime import date, datetime, timedelta

import numpy as np

from nightfleet_core.values import Array

MINUTE, HOUR, DAY = 60, 3600, 86400

_EPOCH = datetime(1970, 1, 1)


def day_number(day: date) -> int:
    return (day - _EPOCH.date()).days


def as_date(day: int) -> date:
    return _EPOCH.date() + timedelta(int(day))


def as_seconds(time: datetime) -> int:
    return (time - _EPOCH) // timedelta(seconds=1)


def as_time(seconds: int) -> datetime:
    return _EPOCH + timedelta(seconds=int(seconds))


def to_minute(times: Array | int) -> Array:
    """Loggers stamp their readings a few seconds early or late."""
    return np.asarray((times + MINUTE // 2) // MINUTE * MINUTE)
