"""The simple rules that the model corrects: a community's ways, updated by a resident's own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nightfleet_core.values import Array, Arrays
from nightfleet_tasks.travel.training.diary import COMMUNITY_LOOKBACK, Past, Trips

HALF_LIFE = 14  # recorded days


def updated(
    prior: Array | float, counts: Array, totals: Array, strengths: Sequence[float]
) -> Array:
    """Update by each level of counts in turn. The belief so far weighs as `strength` counts."""
    for count, total, strength in zip(counts, totals, strengths, strict=False):
        prior = (count + strength * prior) / (total + strength)
    return np.asarray(prior)


def habit(community: Array, counts: Array, strengths: Sequence[float]) -> Array:
    """The probability of each slot, from the result of `slot_counts`."""
    return updated(community, counts, counts.sum(2, keepdims=True), strengths)


def rules(inputs: Arrays) -> Arrays:
    """The model's outputs as the rules alone give them."""
    chance, shares = inputs["going_out"][:, 2:], inputs["places"][:, :, 0]
    return {
        "slot_probabilities": inputs["habit"],
        "chance_of_trip": chance,
        "expected_trips": chance * inputs["usual_trips"],
        "place_probabilities": np.column_stack([shares, (1 - shares.sum(1)).clip(1e-3)]),
    }


def own_trips(past: Past, residents: Array) -> Trips:
    """The trips of these residents, who are renumbered by their position in `residents`."""
    rows = np.full(len(past.community.households), -1)
    rows[residents] = np.arange(len(residents))
    trips = replace(past.trips, resident=rows[past.trips.resident])
    return trips[np.flatnonzero(trips.resident >= 0)]


def slot_counts(past: Past, trips: Trips, residents: int, half_life: float = np.inf) -> Array:
    """Shaped (3 kinds of day, residents, slots)."""
    slots = past.settings.slots
    cells = trips.resident * slots + trips.slot
    return past.tally(trips.day, cells, residents * slots, half_life).reshape(3, residents, slots)


@dataclass(frozen=True)
class Ways:
    """What a community has lately done on days of the predicted type."""

    first_slots: Array  # shares
    trips: Array  # by slot, for one resident's day out
    going_out: float
    places: Array  # each name's share of first trips, on any day
    peak: int | None  # the slot with the most trips an hour

    @classmethod
    def unknown(cls, past: Past) -> "Ways":
        """The same whatever anyone did."""
        even = np.full(past.settings.slots, 1 / past.settings.slots)
        return cls(even, even, 0.5, np.zeros(len(past.community.names)), None)

    @classmethod
    def of(cls, past: Past) -> "Ways":
        slots, trips, firsts = past.settings.slots, past.recent, past.recent_firsts
        first_slots = past.tally(firsts.day, firsts.slot, slots)
        days_out = first_slots.sum(1)
        days = np.arange(min(COMMUNITY_LOOKBACK, len(past.likeness)))
        resident_days = past.tally(days, 0 * days, 1)[:, 0] * np.count_nonzero(
            np.bincount(firsts.resident)
        )
        places = np.bincount(firsts.place, minlength=len(past.community.names))
        places[0] = 0
        strengths = (1, 5)
        by_slot = updated(1 / slots, past.tally(trips.day, trips.slot, slots), days_out, strengths)
        hourly = by_slot / np.diff(past.settings.edge_minutes)
        return cls(
            first_slots=updated(1 / slots, first_slots, days_out, strengths),
            trips=by_slot,
            going_out=float(updated(0.5, days_out, resident_days, strengths)),
            places=places / (places.sum() + 1),
            peak=int(hourly.argmax()) if len(trips) else None,
        )
