"""Which days a night trains on and holds out. It goes by the newest record, never by the clock."""

import math
from collections.abc import Iterable
from datetime import date

import numpy as np

from nightfleet_core.errors import Refusal
from nightfleet_core.privacy.floor import LEAST_CROWD, coarse
from nightfleet_core.terms import Offer
from nightfleet_core.values import Array, Json
from nightfleet_tasks.travel.records.communities import (
    DAY,
    Community,
    Records,
    Timeline,
    day_date,
    day_number,
    recorded_days,
)
from nightfleet_tasks.travel.settings import TravelSettings
from nightfleet_tasks.travel.training.diary import LOOKBACK, in_direction, trips_of

MIN_TRAINING_DAYS = 6
_EVENTS_A_DAY = 4  # of a resident
_CALENDAR_REACH = 5 * 366  # a stray date must not make the coordinator look up centuries


def first_held_out(timelines: Iterable[Timeline], settings: TravelSettings) -> int:
    if settings.held_out_from:
        return day_number(settings.held_out_from)
    days = recorded_days(timelines)
    held_out = min(settings.held_out_days, max(1, len(days) // 4))
    return int(days[-held_out]) if days.size else 0


def night_days(timeline: Timeline, held_out_from: int, settings: TravelSettings) -> Array:
    """A community's days to train on, and then those to hold out."""
    start = timeline.start_of_last(settings.training_days, held_out_from)
    return np.asarray(timeline.days[timeline.days >= start])


def first_needed(timeline: Timeline, held_out_from: int, settings: TravelSettings) -> int:
    """The earliest day that feeds any example of the night."""
    return timeline.start_of_last(
        LOOKBACK, timeline.start_of_last(settings.training_days, held_out_from)
    )


def offer(records: Records, settings: TravelSettings) -> Offer:
    timelines = [community.timeline for community in records.values()]
    days, cut = recorded_days(timelines), first_held_out(timelines, settings)
    _check_length(days, cut, settings)
    if not (residents := crowd(records, settings)):
        raise Refusal(
            f'No event to train on has the direction "{settings.direction}", so there is no trip. '
            "Set direction=both, or ingest the records of the other direction."
        )
    if residents < LEAST_CROWD:
        return _offer_of_a_few(residents, day_date(days[-1]).year, settings)
    days = days[days >= min(first_needed(timeline, cut, settings) for timeline in timelines)]
    middle = days[len(days) // 2]
    days = days[abs(days - middle) <= _CALENDAR_REACH]
    examples, extent = _extent(records, cut, settings)
    first, last = day_date(days[0]), day_date(days[-1])
    return Offer(first=first, last=last, examples=examples, details=extent)


def crowd(records: Records, settings: TravelSettings) -> int:
    """The residents who went out on the days that a night trains on."""
    cut = first_held_out((each.timeline for each in records.values()), settings)
    return sum(_residents_trained_on(each, cut, settings) for each in records.values())


def _residents_trained_on(community: Community, cut: int, settings: TravelSettings) -> int:
    events = community.before(cut).events
    start = community.timeline.start_of_last(settings.training_days, cut)
    trips = in_direction(events[events["time"].searchsorted(start * DAY) :], settings)
    return int(np.count_nonzero(np.bincount(trips["resident"])))


def _offer_of_a_few(residents: int, year: int, settings: TravelSettings) -> Offer:
    """Their dates and counts would show who is away, so it gives what they can at most be."""
    days = settings.training_days + settings.held_out_days
    years = math.ceil((days + LOOKBACK) / 365) + 1
    return Offer(
        first=date(max(year - years, 1), 1, 1),
        last=date(year, 12, 31),
        examples=max(1, residents) * days,
        details={"days": days, "events": _EVENTS_A_DAY * residents * (days + LOOKBACK)},
    )


def _extent(records: Records, cut: int, settings: TravelSettings) -> tuple[int, Json]:
    """The night's days out, and what else its footprint depends on."""
    days_out = days = events = 0
    for community in records.values():
        timeline, trips = community.timeline, trips_of(community, settings)
        own = len(night_days(timeline, cut, settings))
        days_out += int(trips.first[trips.day >= len(timeline.days) - own].sum())
        days += own
        events += int(timeline.events[timeline.days >= first_needed(timeline, cut, settings)].sum())
    return coarse(days_out), {"days": days, "events": coarse(events)}


def _check_length(days: Array, cut: int, settings: TravelSettings) -> None:
    training = np.count_nonzero(days < cut)
    if training >= MIN_TRAINING_DAYS:
        return
    if settings.held_out_from:
        raise Refusal(
            f"Too little history: training needs {MIN_TRAINING_DAYS} days with door records before "
            f"{settings.held_out_from}. Ingest earlier records, or hold out from a later day."
        )
    raise Refusal(
        f"Too little history: the door records cover fewer than the {MIN_TRAINING_DAYS + 1} "
        "days that a night needs. Ingest more with `nightfleet agent ingest travel FILE`."
    )
