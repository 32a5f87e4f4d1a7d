"""Door records in memory, and which days they cover."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import date, timedelta

import numpy as np

from nightfleet_core.values import Array

DAY = 86_400  # seconds
EVENT = np.dtype(  # which `bundles` stores, so a change needs a migration
    [("time", "<i8"), ("resident", "<i4"), ("place", "<i4"), ("access", "<i4"), ("leaving", "i1")]
)
PERSON = np.dtype([("female", "?"), ("male", "?"), ("age", "f4"), ("born", "f4")])  # NaN: unknown

_EPOCH = date(1970, 1, 1)
_QUIET_EVENTS = 10  # after a day with fewer events than this, a silence is believable
_QUIET_DAYS = 3  # for at most this long


def day_number(day: date) -> int:
    return (day - _EPOCH).days


def day_date(number: int) -> date:
    return _EPOCH + timedelta(int(number))


@dataclass(frozen=True)
class Timeline:
    """A community's recorded days, in which all history is counted.

    A day without events is a gap in the feed, not a day on which everyone stayed home, so it is
    left out. Only in a tiny community does a short silence between two events count as recorded.
    """

    days: Array  # day numbers, rising
    events: Array  # how many each day has

    @classmethod
    def of(cls, days: Array, events: Array) -> "Timeline":
        """Takes the days that have events."""
        steps = np.diff(days, append=days[-1:] + 1)
        steps[(steps > _QUIET_DAYS + 1) | (events >= _QUIET_EVENTS)] = 1
        starts = np.cumsum(steps) - steps
        filled = np.repeat(days - starts, steps) + np.arange(steps.sum())
        counts = np.zeros_like(filled)
        counts[starts] = events
        return cls(filled, counts)

    def before(self, day: int) -> "Timeline":
        """Ends on an event, since whether a silence counts depends on the event that ends it."""
        heard = np.flatnonzero(self.events[: np.searchsorted(self.days, day)])
        end = heard[-1] + 1 if heard.size else 0
        return Timeline(self.days[:end], self.events[:end])

    def newest(self) -> int:
        return int(self.days[-1])

    def start_of_last(self, count: int, before: int) -> int:
        """The first of the last `count` recorded days before a day."""
        days = self.before(before).days[-count:]
        return int(days[0]) if days.size else before


@dataclass(frozen=True)
class Community:
    """One village. Names are sorted, so nothing depends on the order in which rows came."""

    village: str
    households: tuple[str, ...]
    people: Array  # a PERSON for each household
    names: tuple[str, ...]  # of places and ways of access; the first is "", for not said
    events: Array  # of EVENT, in order of time; only those that were asked for
    timeline: Timeline  # of all the village's events

    def before(self, day: int) -> "Community":
        end = np.searchsorted(self.events["time"], day * DAY)
        return replace(self, events=self.events[:end], timeline=self.timeline.before(day))

    def ages(self, day: int) -> Array:
        born = self.people["born"]
        return np.where(np.isnan(born), self.people["age"], day_date(day).year - born)


Records = Mapping[str, Community]  # by village


def recorded_days(timelines: Iterable[Timeline]) -> Array:
    """The days that any of these communities recorded."""
    return np.unique(np.concatenate([np.empty(0, np.int64), *(line.days for line in timelines)]))
