"""When a resident first goes out, to five minutes: the likeliest hour, and a window around it.

Each past trip votes for its time of day. Recent trips and those of like days weigh most, the
community adds a few votes, and the model's slot probabilities then reweigh the slots. So the shared
model needs no output for it, and nothing here leaves the device.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nightfleet_core.values import Array
from nightfleet_tasks.travel.training.diary import Past, Trips
from nightfleet_tasks.travel.training.habit import own_trips, updated

COVERAGE = 0.8  # of the window
HALF_HOUR = 30

_STEP, _STEPS = 5, 288  # minutes, and how many of them make a day
_BATCH = 256  # residents, each of whom needs a few arrays of a day's steps

_FADING_DAYS, _FADING_POWER = 10, 1.2
_BY_TYPE = np.array([0.1, 1])  # of a day of the other type, and of the same
_SAME_WEEKDAY = 3  # for most residents; see `_closeness`
_PAIRED_DAYS, _PAIRS_HALF_LIFE, _USUAL_CLOSENESS = 10, 30, 0.3
_LATER_TRIP = 0.1  # on a day without the usual first trip, the usual second one comes first
_SAME_EVE, _SAME_EVE_MINUTES = 0.5, 45
_COMMUNITY_VOTES, _EVEN_VOTES = 2, 5  # the second, among the community's first trips
_PRIOR_IN_WINDOW = 0.2  # all of it would make a punctual resident's window too long
_TRUST_IN_MODEL = 0.7
# How far a vote spreads, as the scales of logistic curves in minutes.
_FOR_TIME, _FOR_WINDOW, _LOOSELY = 7, 3, 30
_LOOSE_IN_TIME = 0.3  # the share of a vote that spreads loosely
_LOOSE_POWER = 3  # for the window, that share grows as a resident keeps less to a time
_CENTRING = 0.1


@dataclass(frozen=True)
class Leaving:
    """Minutes since midnight, with a value for each resident."""

    time: Array  # the middle of the likeliest hour
    start: Array  # of the shortest window around that which holds `COVERAGE` of the chance
    end: Array

    def is_right(self, minutes: Array) -> Array:
        return is_within_half_an_hour(minutes, self.time)

    def covers(self, minutes: Array) -> Array:
        return np.asarray((self.start <= minutes) & (minutes < self.end))


def is_within_half_an_hour(minutes: Array, time: Array) -> Array:
    """A trip's minute is rounded down, so this span is exactly an hour long."""
    return np.asarray((time - HALF_HOUR <= minutes) & (minutes < time + HALF_HOUR))


def leaving(past: Past, residents: Array, probabilities: Array) -> Leaving:
    """`probabilities` are those of the first trip's slot, with a row for each of `residents`."""
    trips = own_trips(past, residents)
    trips = trips[np.argsort(trips.resident, kind="stable")]
    usual, weekly = _closeness(past, trips.firsts(), len(residents))
    weights, slots = _weights(past, trips, weekly / usual), past.settings.slots
    community, loose = _community_votes(past), (1 - usual[:, None]) ** _LOOSE_POWER
    by_slot = np.bincount(trips.resident * slots + trips.slot, weights, probabilities.size)
    by_slot = by_slot.reshape(-1, slots) + community.sum(1)
    factors = (probabilities / by_slot) ** _TRUST_IN_MODEL
    weights = weights * factors[trips.resident, trips.slot]

    minutes = np.empty((3, len(residents)), int)
    for first in range(0, len(residents), _BATCH):
        rows = slice(first, first + _BATCH)
        own = slice(*np.searchsorted(trips.resident, [rows.start, rows.stop]))
        prior = factors[rows] @ community
        votes = np.zeros_like(prior)
        np.add.at(votes, (trips.resident[own] - first, _step(trips.minute[own])), weights[own])
        best = _likeliest_hour(votes + prior)
        window = _window(votes + _PRIOR_IN_WINDOW * prior, loose[rows], best)
        minutes[:, rows] = _STEP * np.array([best, *window])
    return Leaving(*minutes)


def _step(minutes: Array) -> Array:
    return np.asarray(np.minimum((minutes + _STEP // 2) // _STEP, _STEPS - 1))


def _weights(past: Past, trips: Trips, weekly: Array) -> Array:
    """Takes trips by resident, and then in order of time."""
    weights = (1 + trips.day / _FADING_DAYS) ** -_FADING_POWER
    likeness = past.likeness[trips.day]
    weights *= _BY_TYPE[likeness % 2] * np.where(trips.first, 1, _LATER_TRIP)
    weights *= np.where(likeness > 1, _SAME_WEEKDAY * weekly[trips.resident] ** 2, 1)
    # Shifts take turns, so a day weighs more if the one before it began as the latest did.
    firsts = np.flatnonzero(trips.first)
    resident, minute = trips.resident[firsts], trips.minute[firsts]
    latest = minute[np.searchsorted(resident, resident, "right") - 1]
    alike = np.exp(-abs(minute - latest)[:-1] / _SAME_EVE_MINUTES) * (np.diff(resident) == 0)
    weights[firsts[1:]] *= 1 + _SAME_EVE * alike
    return np.asarray(weights)


def _closeness(past: Past, firsts: Trips, count: int) -> tuple[Array, Array]:
    """How close, from 0 to 1, each resident's first trips lie on nearby days, and a week apart.

    An office worker's two values are alike. A student with a timetable has a higher second one.
    """
    firsts = firsts[np.flatnonzero(past.likeness[firsts.day] % 2)]
    pairs, closeness = np.zeros((2, 2 * count))
    day, resident, minute = firsts.day, firsts.resident, firsts.minute
    faded = past.fading(_PAIRS_HALF_LIFE)[day]
    for back in range(1, _PAIRED_DAYS + 1):
        days = day[:-back] - day[back:]
        weights = ((resident[:-back] == resident[back:]) & (days <= _PAIRED_DAYS)) * faded[:-back]
        if not weights.any():
            break
        close = np.exp(-abs(minute[:-back] - minute[back:]) / HALF_HOUR)
        cells = resident[back:] + count * (days == 7)
        pairs += np.bincount(cells, weights, 2 * count)
        closeness += np.bincount(cells, weights * close, 2 * count)
    usual = updated(_USUAL_CLOSENESS, closeness[None, :count], pairs[None, :count], [2])
    return usual, updated(usual, closeness[None, count:], pairs[None, count:], [3])


def _community_votes(past: Past) -> Array:
    """Shaped (slots, steps), since a step at a slot's edge holds trips of both slots."""
    firsts = past.recent_firsts
    slots, day = past.settings.slots, np.arange(_STEP * _STEPS)
    slot_of = np.repeat(np.arange(slots), np.diff(past.settings.edge_minutes))
    cells = slot_of * _STEPS + _step(day)  # of each minute
    weights = _BY_TYPE[past.likeness % 2][firsts.day]
    by_minute = np.bincount(firsts.minute, weights, day.size) + _EVEN_VOTES / day.size
    votes = np.bincount(cells, by_minute, slots * _STEPS).reshape(slots, _STEPS)
    return np.asarray(_COMMUNITY_VOTES * votes / votes.sum())


@cache
def _within(half: float, scale: int, loose: float = 0) -> Array:
    """For a vote at each step, the chance of a trip within `half` minutes of each step.

    The share `loose` of the vote spreads loosely.
    Nothing wraps around midnight, since 23:55 and 00:05 of one date lie a day apart.
    """
    gaps, scales = _STEP * np.arange(1 - _STEPS, _STEPS), np.array([[scale], [_LOOSELY]])
    later, earlier = (np.tanh((gaps + edge) / (2 * scales)) for edge in (half, -half))
    tight, wide = (later - earlier) / 2
    by_gap = sliding_window_view(tight + loose * (wide - tight), _STEPS)
    return np.ascontiguousarray(by_gap[:, ::-1])


def _likeliest_hour(votes: Array) -> Array:
    shares = votes / votes.sum(1, keepdims=True)
    chances = shares @ _within(HALF_HOUR, _FOR_TIME, _LOOSE_IN_TIME)
    # Many hours hold all trips of one who leaves at 07:30 sharp. The cube picks her own.
    return np.asarray((chances + _CENTRING * shares * shares**2).argmax(1))


def _window(votes: Array, loose: Array, best: Array) -> tuple[Array, Array]:
    """The first and the last step of the shortest window around `best`."""
    shares = (1 - loose) * votes @ _within(_STEP / 2, _FOR_WINDOW)
    shares += loose * votes @ _within(_STEP / 2, _LOOSELY)
    shares /= shares.sum(1, keepdims=True)
    # The chance of a trip before each step's own time, which is the middle of its votes.
    before = np.column_stack([shares.cumsum(1) - shares / 2, np.ones(len(best))])
    before[:, 0] = 0
    ends = np.array([row.searchsorted(row[:-1] + COVERAGE) for row in before])
    starts, ends = np.arange(_STEPS), np.maximum(ends, best[:, None] + 1)
    fits = (ends <= _STEPS) & (starts <= best[:, None])
    start = np.where(fits, ends - starts, np.inf).argmin(1)
    return start, ends[np.arange(len(best)), start]
