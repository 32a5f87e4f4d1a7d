"""The model's inputs, for some residents on one day. `model.py` says what each one means.

Training, testing and serving all come through `features`, and it sees only a `Past`.
"""

from dataclasses import dataclass

import numpy as np

from nightfleet_core.values import Array, Arrays
from nightfleet_core.workdays import weekdays
from nightfleet_tasks.travel.training.diary import LOOKBACK, Past, Trips
from nightfleet_tasks.travel.training.habit import (
    HALF_LIFE,
    Ways,
    habit,
    own_trips,
    slot_counts,
    updated,
)

PLACES = 4  # how many candidates for the destination a resident has
HABIT_STRENGTHS, TRIPS_STRENGTHS = (6, 3, 8), (3, 3, 8)  # see `habit.updated`
_SPANS = (LOOKBACK, 30, 7)


@dataclass(frozen=True)
class Features:
    """The model's inputs for some residents on one day."""

    inputs: Arrays
    places: Array  # for each resident, the candidates' indices into the names; 0 for none
    ways: Ways


def features(past: Past, residents: Array, ways: Ways | None = None) -> Features:
    """`residents` are distinct indices into the community's households."""
    count, ways = len(residents), ways or Ways.of(past)
    trips = own_trips(past, residents)
    firsts = trips.firsts()
    faded = slot_counts(past, firsts, count, HALF_LIFE)
    days_out = faded.sum(2, keepdims=True)
    seen = _Seen.of(firsts, count)
    places, place_inputs = _places(past, firsts, seen, ways)
    inputs = {
        "history": _history(past, trips, count),
        "profile": np.hstack([_person(past, residents), _frequencies(past, firsts, count)]),
        "day": np.tile([past.is_workday, *np.eye(7)[weekdays(np.array(past.day))]], (count, 1)),
        "histograms": np.vstack([slot_counts(past, firsts, count), faded]).swapaxes(0, 1),
        "first_hours": _first_hours(past, firsts, count),
        "recency": _recency(past, seen),
        "community": np.tile(ways.first_slots, (count, 1)),
        "habit": habit(ways.first_slots, faded, HABIT_STRENGTHS),
        "going_out": _going_out(past, seen, days_out, ways),
        "usual_trips": updated(
            ways.trips, slot_counts(past, trips, count, HALF_LIFE), days_out, TRIPS_STRENGTHS
        ),
        "places": place_inputs,
    }
    inputs = {name: np.ascontiguousarray(array, np.float32) for name, array in inputs.items()}
    return Features(inputs, places, ways)


@dataclass(frozen=True)
class _Seen:
    """For each resident. The latest first trip's day, slot and place are -1 if there is none."""

    days_out: Array
    earliest: Array  # how many recorded days reach back to the first day out
    latest: Array
    latest_slot: Array
    latest_place: Array

    @classmethod
    def of(cls, firsts: Trips, count: int) -> "_Seen":
        earliest, last = np.zeros(count, firsts.day.dtype), np.full(count, -1)
        np.maximum.at(earliest, firsts.resident, firsts.day + 1)
        np.maximum.at(last, firsts.resident, np.arange(len(firsts)))
        return cls(
            np.bincount(firsts.resident, minlength=count),
            earliest,
            *(np.append(column, -1)[last] for column in (firsts.day, firsts.slot, firsts.place)),
        )


def _history(past: Past, trips: Trips, count: int) -> Array:
    days = past.settings.history_days
    history = np.zeros((count, days, 25), np.float32)
    workdays = past.workdays[:days]
    history[:, : len(workdays), 0] = workdays
    recent = trips[np.count_nonzero(trips.day >= days) :]
    history[recent.resident, recent.day, 1 + recent.minute // 60] = 1
    return history[:, ::-1]


def _person(past: Past, residents: Array) -> Array:
    people, ages = past.community.people[residents], past.community.ages(past.day)[residents]
    known = ~np.isnan(ages)
    scaled = np.where(known, ages, 0).clip(0, 120) / 100
    return np.column_stack([people["female"], people["male"], known, scaled])


def _frequencies(past: Past, firsts: Trips, count: int) -> Array:
    days = np.arange(len(past.workdays))
    # Each day gets one cell: by the shortest span that holds it, then workday or rest day.
    cells = 2 * (days[:, None] < _SPANS[1:]).sum(1) + ~past.workdays
    counts = np.bincount(firsts.resident * 6 + cells[firsts.day], minlength=count * 6)
    counts = np.vstack([counts.reshape(count, 6), np.bincount(cells, minlength=6)])
    in_span = counts.reshape(-1, 3, 2)[:, ::-1].cumsum(1)[:, ::-1].reshape(-1, 6)
    return np.asarray(in_span[:-1] / np.maximum(in_span[-1], 1))


def _first_hours(past: Past, firsts: Trips, count: int) -> Array:
    cells, weights = firsts.resident * 24 + firsts.minute // 60, past.fading(HALF_LIFE)[firsts.day]
    hours = np.bincount(cells, weights, count * 24).reshape(count, 24)
    return np.asarray(hours / (hours.sum(1, keepdims=True) + 1))


def _recency(past: Past, seen: _Seen) -> Array:
    slot = seen.latest_slot[:, None] == np.arange(past.settings.slots)
    return np.column_stack([slot, np.log1p(seen.latest + 1) / 4, np.log1p(seen.earliest) / 4])


def _going_out(past: Past, seen: _Seen, days_out: Array, ways: Ways) -> Array:
    """Only days since a resident first went out count: they may have just moved in."""
    days = np.arange(len(past.likeness))
    days_within = past.tally(days, days + 1, len(days) + 1, HALF_LIFE).cumsum(1)
    chances, strengths = days_within[:, seen.earliest, None], (1, 2, 4)
    return np.hstack(
        [updated(ways.going_out, days_out, chances, strengths[:levels]) for levels in (1, 2, 3)]
    )


def _numbered(keys: Array) -> tuple[Array, Array]:
    """The distinct keys, and each key's position among them."""
    if keys.max(initial=0) > 8 * len(keys):  # of so many places that sorting beats counting
        return np.unique(keys, return_inverse=True)
    is_used = np.bincount(keys) > 0
    return np.flatnonzero(is_used), (is_used.cumsum() - 1)[keys]


def _places(past: Past, firsts: Trips, seen: _Seen, ways: Ways) -> tuple[Array, Array]:
    """The likeliest few of each resident's own places and of the community's commonest."""
    count, names = len(seen.days_out), len(ways.places)
    firsts = firsts if firsts.place.all() else firsts[np.flatnonzero(firsts.place)]
    common = np.argsort(-ways.places, kind="stable")[: min(PLACES, np.count_nonzero(ways.places))]
    offered = (np.arange(count)[:, None] * names + common).ravel()
    pairs, cells = _numbered(np.append(firsts.resident * names + firsts.place, offered))
    resident, place = np.divmod(pairs, names)
    cells = cells[: len(firsts)]

    totals = past.tally(firsts.day, firsts.resident, count, HALF_LIFE)[:, resident]
    counts = past.tally(firsts.day, cells, len(pairs), HALF_LIFE)
    share = updated(ways.places[place], counts, totals, (3, 6, 12))
    days_out = seen.days_out[resident]
    columns = [
        share,
        np.bincount(cells, minlength=len(pairs)) / (days_out + 1),
        ways.places[place],
        place == seen.latest_place[resident],
        np.log1p(days_out) / 4,
    ]

    # Rounding lets names settle a tie, and not the last bit of a sum.
    order = np.lexsort((-share.round(9), resident))
    rank = np.arange(len(pairs)) - np.searchsorted(resident, resident)
    kept = rank < PLACES
    where, chosen = (resident[kept], rank[kept]), order[kept]
    places, inputs = np.zeros((count, PLACES), np.int64), np.zeros((count, PLACES, len(columns)))
    places[where], inputs[where] = place[chosen], np.column_stack(columns)[chosen]
    return places, inputs
