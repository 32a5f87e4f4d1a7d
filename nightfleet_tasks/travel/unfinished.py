"""Tells a day whose records stop early, as today's do, from a day on which few went out."""

from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np

from nightfleet_tasks.travel.diary import COMMUNITY_LOOKBACK
from nightfleet_tasks.travel.records import DAY, Community, day_number
from nightfleet_tasks.travel.settings import TravelSettings

MOST_UNFINISHED = 4  # today, and the days after it that a few misdated records began

_TELLING_EVENTS = 4  # that usually follow: so many fail to come on 2% of whole days
_TELLING_SHARE = 0.01  # of a day's events
# A few records with a wrong time of day may lie after the true last one.
_MOST_STRAYS, _TELLING_PER_STRAY, _TELLING_SHARE_WITH_STRAYS = 10, 10, 0.05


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
