"""A community's trips by day, and the view of them that one day's prediction may use."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, lru_cache
from zoneinfo import ZoneInfo

import numpy as np

from nightfleet_core.values import Array
from nightfleet_core.workdays import Calendar, weekdays
from nightfleet_tasks.travel.records.communities import DAY, Community, day_number
from nightfleet_tasks.travel.settings import TravelSettings

LOOKBACK = 182  # the recorded days of a resident's past that a prediction uses
COMMUNITY_LOOKBACK = 28  # and of the community's
_MOST_TRIPS_A_DAY = 48
_MINUTES = 24 * 60

# Rows: all days, the same type of day, the same weekday. Columns: see `Past.likeness`.
_KINDS = np.array([[1, 1, 1, 1], [0, 1, 0, 1], [0, 0, 1, 1]], np.float64)

MOST_UNFINISHED = 4  # today, and the days after it that a few misdated records began

_TELLING_EVENTS = 4  # that usually follow: so many fail to come on 2% of whole days
_TELLING_SHARE = 0.01  # of a day's events
# A few records with a wrong time of day may lie after the true last one.
_MOST_STRAYS, _TELLING_PER_STRAY, _TELLING_SHARE_WITH_STRAYS = 10, 10, 0.05


@dataclass(frozen=True)
class Trips:
    """Trips as columns of one length, in order of time."""

    day: Array  # an index into the timeline
    resident: Array
    minute: Array
    slot: Array
    place: Array
    first: Array  # whether it is the resident's first of that day

    def __len__(self) -> int:
        return len(self.day)

    def __getitem__(self, which: Array | slice) -> "Trips":
        return Trips(*(column[which] for column in vars(self).values()))

    def firsts(self) -> "Trips":
        return self[np.flatnonzero(self.first)]

    def between(self, start: int, end: int) -> "Trips":
        return self[slice(*self.day.searchsorted([start, end]))]


def in_direction(events: Array, settings: TravelSettings) -> Array:
    """The events that are trips."""
    is_trip = events["leaving"] != int(settings.direction == "in")
    return events if settings.direction == "both" or is_trip.all() else events.compress(is_trip)


def trips_of(community: Community, settings: TravelSettings) -> Trips:
    events = in_direction(community.events, settings)
    residents, days = len(community.households), community.timeline.days
    time, resident = events["time"].copy(), events["resident"].astype(np.intp)
    day = np.repeat(np.arange(len(days)), np.diff(time.searchsorted(days * DAY), append=len(time)))
    minute = time // 60 - time // DAY * _MINUTES
    slots = np.repeat(np.arange(settings.slots, dtype=np.int8), np.diff(settings.edge_minutes))
    first, floods = _firsts_and_floods(resident_days := day * residents + resident)
    trips = Trips(
        day, resident, minute.astype(np.int16), slots[minute], events["place"].copy(), first
    )
    if not floods.size:
        return trips
    # A reader that repeats one card all day must not make a crowd: that counts once an hour.
    kept = ~np.isin(resident_days, floods)
    kept[np.unique(24 * resident_days + minute // 60, return_index=True)[1]] = True
    return trips[kept]


def _firsts_and_floods(keys: Array) -> tuple[Array, Array]:
    """Whether each key is the first of its value, and the values that come too often."""
    # With the positions in their low bits, a plain sort does what a far slower argsort would.
    bits, first = len(keys).bit_length(), np.ones(len(keys), bool)
    marked = np.sort(keys << bits | np.arange(len(keys)))
    ordered, positions = marked >> bits, marked & (2**bits - 1)
    first[positions[1:]] = ordered[1:] != ordered[:-1]
    ahead = ordered[_MOST_TRIPS_A_DAY:]
    return first, ahead[ahead == ordered[:-_MOST_TRIPS_A_DAY]]


@dataclass(frozen=True)
class Past:
    """All that is known on the eve of a day. Features see nothing else, so they cannot leak."""

    community: Community
    settings: TravelSettings
    day: int
    is_workday: bool
    trips: Trips  # here `day` counts back: 0 is the last recorded day
    workdays: Array  # for each recorded day, counting back
    likeness: Array  # likewise: 1 for the type of the predicted day, plus 2 for its weekday

    @cached_property
    def recent(self) -> Trips:
        """The trips from which the community's ways are taken."""
        return self.trips[np.count_nonzero(self.trips.day >= COMMUNITY_LOOKBACK) :]

    @cached_property
    def recent_firsts(self) -> Trips:
        return self.recent.firsts()

    def residents(self) -> Array:
        """Those who went out in this past."""
        return np.flatnonzero(np.bincount(self.trips.resident))

    def fading(self, half_life: float) -> Array:
        return _fading(len(self.likeness), half_life)

    def tally(self, days: Array, cells: Array, size: int, half_life: float = np.inf) -> Array:
        """Count into `size` cells, on all days, on this type of day and on this weekday."""
        weights = None if half_life == np.inf else self.fading(half_life)[days]
        counts = np.bincount((self.likeness * size)[days] + cells, weights, 4 * size)
        return np.asarray(_KINDS @ counts.reshape(4, size))


@lru_cache(8)
def _fading(days: int, half_life: float) -> Array:
    return np.asarray(0.5 ** (np.arange(days) / half_life))


class Diary:
    """A community's trips by day, from which each day's past is taken."""

    def __init__(self, community: Community, settings: TravelSettings, calendar: Calendar) -> None:
        self.community, self.settings, self.calendar = community, settings, calendar
        self.days = community.timeline.days
        self.trips = trips_of(community, settings)
        self.workdays = calendar.workdays(self.days.astype("datetime64[D]"))

    def on(self, day: int) -> Trips:
        return self.trips.between(*np.searchsorted(self.days, [day, day + 1]))

    def past(self, day: int) -> Past:
        end = len(self.community.timeline.before(day).days)
        start = max(0, end - LOOKBACK)
        trips = self.trips.between(start, end)
        counted_back = Trips(**vars(trips) | {"day": end - 1 - trips.day})
        is_workday = bool(self.calendar.workdays(np.array(day, "datetime64[D]")))
        workdays = self.workdays[start:end][::-1]
        same_weekday = weekdays(self.days[start:end][::-1]) == weekdays(np.array(day))
        likeness = (workdays == is_workday) + 2 * same_weekday
        return Past(
            self.community, self.settings, day, is_workday, counted_back, workdays, likeness
        )


def whole_days(community: Community, settings: TravelSettings) -> Community:
    """The same community if its last day is whole, and else one that ends before that day."""
    today = day_number(datetime.now(ZoneInfo(zone) if (zone := settings.timezone) else None).date())
    for _ in range(MOST_UNFINISHED):
        if len(community.timeline.days) < 2 or not _stops_early(community, today):
            break
        community = community.before(community.timeline.newest())
    return community


def _stops_early(community: Community, today: int) -> bool:
    """Whether the time of day at which its last day ends is usually followed by more."""
    *earlier, day = community.timeline.days[-COMMUNITY_LOOKBACK - 1 :].tolist()
    alike = [each for each in earlier if (day - each) % 7 == 0]
    midnights = DAY * np.array(alike if len(alike) > 1 else earlier)
    times = community.events["time"]
    last = times[np.searchsorted(times, day * DAY) :][::-1][: _MOST_STRAYS + 1] % DAY
    ends = np.searchsorted(times, midnights + DAY)
    usual = np.median(ends - np.searchsorted(times, midnights))
    following = np.median(ends - np.searchsorted(times, midnights + last[:, None], "right"), axis=1)
    strays = np.arange(len(last))
    telling = np.maximum(_TELLING_PER_STRAY * (strays + 1), _TELLING_SHARE_WITH_STRAYS * usual)
    telling[:1] = max(_TELLING_SHARE * usual, 0.5 if day == today else _TELLING_EVENTS)
    return bool((following >= telling).any())
