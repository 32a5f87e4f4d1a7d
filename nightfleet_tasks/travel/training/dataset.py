"""One device's examples for one night. An example is a resident on a day."""

import math
from collections.abc import Iterator

import numpy as np

from nightfleet_core.seeds import Rng, rng_for
from nightfleet_core.task import Dataset
from nightfleet_core.terms import Terms
from nightfleet_core.values import Array, Arrays
from nightfleet_tasks.travel.records.communities import Records
from nightfleet_tasks.travel.settings import TravelSettings
from nightfleet_tasks.travel.training.diary import Diary, Past, Trips
from nightfleet_tasks.travel.training.features import features
from nightfleet_tasks.travel.training.habit import HALF_LIFE, rules
from nightfleet_tasks.travel.training.packing import PackedExamples
from nightfleet_tasks.travel.training.terms import first_held_out, night_days

SIDE_WEIGHT = 0.1  # of each head in the loss, beside the first trip's slot
MAX_DAYS_OUT = 42_000  # for a community; past it they are sampled, which bounds a night's memory
HOME_SHARE = 1 / 3  # how many days at home are drawn for each day out
_BATCH_SIZES = (32, 256)
_STEPS = 30  # a small device takes smaller batches, to come near this many steps a round
_TINY = 1e-6


class TravelDataset(Dataset):
    """One device's residents' days for one night."""

    def __init__(self, records: Records, settings: TravelSettings, terms: Terms) -> None:
        self._plain = settings.plain
        cut = first_held_out((community.timeline for community in records.values()), settings)
        samplers = [
            Sampler(Diary(records[village], settings, terms.calendar), cut, terms.seed)
            for village in sorted(records)
        ]
        self._shelf = self._training_examples(samplers, cut)
        self._training = self._shelf.size
        self._whose: list[Array] = []  # the day and the resident of each held-out example
        for place, sampler in enumerate(samplers):
            drawn: list[tuple[int, Array]] = []
            self._shelf.extend(sampler.examples(sampler.days[sampler.days >= cut], drawn))
            for day, residents in drawn:
                self._whose.append(
                    np.stack([0 * residents + day, residents * len(samplers) + place])
                )
        self.examples = self._training
        self.steps = math.ceil(self._training / batch_size(self._training))

    def _training_examples(self, samplers: list["Sampler"], cut: int) -> PackedExamples:
        """On a shelf with room for the held-out ones."""
        shelf = PackedExamples(sum(sampler.most_examples for sampler in samplers))
        for sampler in samplers:
            shelf.extend(sampler.examples(sampler.days[sampler.days < cut]))
        return shelf

    def batches(self, own: Rng, shared: Rng) -> Iterator[Arrays]:
        return map(self._shelf.take, np.array_split(own.permutation(self._training), self.steps))

    def held_out(self) -> Iterator[Arrays]:
        rows, size = np.arange(self._training, self._shelf.size), _BATCH_SIZES[1]
        return (self._shelf.take(rows[start : start + size]) for start in range(0, len(rows), size))

    def clusters(self) -> list[Array]:
        return list(np.hstack(self._whose))

    def baseline(self, batch: Arrays) -> Arrays:
        """Habit, and the like rules for the other heads.

        The plain model is denied habit and would never be released against it, so it faces an
        even spread over the slots.
        """
        outputs, slots = rules(batch), batch["habit"]
        if self._plain:
            outputs["slot_probabilities"] = np.full_like(slots, 1 / slots.shape[1])
        return outputs

    def measure(self, batch: Arrays, outputs: Arrays) -> Arrays:
        """`loss` is the model's own, example by example."""
        went = batch["slot"].any(1)
        chance = outputs["chance_of_trip"][:, 0]
        trips = outputs["expected_trips"] / np.maximum(chance, 1e-30)[:, None] + _TINY
        slot = _surprise(batch["slot"], outputs["slot_probabilities"])
        place = _surprise(batch["place"], outputs["place_probabilities"])
        going = -batch["weight"][:, 0] * np.log(np.where(went, chance, 1 - chance) + _TINY)
        poisson = went * (trips - batch["trips"] * np.log(trips)).sum(1)
        return {
            "loss": slot + SIDE_WEIGHT * (place + going + poisson),
            "slot_loss": np.where(went, slot, np.nan),
            "accuracy": _hits(batch["slot"], outputs["slot_probabilities"]),
            "habit_accuracy": _hits(batch["slot"], batch["histograms"][:, 0] + batch["habit"] / 2),
            "faded_habit_accuracy": _hits(batch["slot"], batch["habit"]),
            "destination_accuracy": _hits(batch["place"], outputs["place_probabilities"][:, :-1]),
        }


def batch_size(examples: int) -> int:
    return int(np.clip(examples / _STEPS, *_BATCH_SIZES))


def _surprise(truth: Array, probabilities: Array) -> Array:
    return np.asarray(-(truth * np.log(probabilities + _TINY)).sum(1))


def _hits(truth: Array, scores: Array) -> Array:
    """An even spread is right as often as a blind guess, and not only for the first choice."""
    is_right, is_even = scores.argmax(1) == truth.argmax(1), np.ptp(scores, axis=1) == 0
    return np.where(truth.any(1), np.where(is_even, 1 / scores.shape[1], is_right), np.nan)


class Sampler:
    """Draws one community's examples. A day's draw depends on the seed, not on other days'."""

    def __init__(self, diary: Diary, cut: int, seed: int) -> None:
        self.diary, self._seed = diary, seed
        self.days = night_days(diary.community.timeline, cut, diary.settings)
        trips = diary.trips.between(len(diary.days) - len(self.days), len(diary.days))
        days_out = int(trips.first.sum())
        self._share = min(1.0, MAX_DAYS_OUT / max(days_out, 1))
        rounding = 3 * len(self.days) + 1
        self.most_examples = int(days_out * self._share * (1 + HOME_SHARE)) + rounding

    def examples(
        self, days: Array, drawn: list[tuple[int, Array]] | None = None
    ) -> Iterator[Arrays]:
        """Each day and its residents are added to `drawn`."""
        for day in days.tolist():
            past, today = self.diary.past(day), self.diary.on(day)
            rng = rng_for(self._seed, self.diary.community.village, day)
            out = today.firsts().resident
            kept = rng.permutation(out)[: math.ceil(self._share * len(out))]
            home, weights = _draw_home(past, out, int(len(kept) * HOME_SHARE) + 1, rng)
            if len(residents := np.append(kept, home)):
                if drawn is not None:
                    drawn.append((day, residents))
                made = features(past, residents)
                weight = np.append(np.ones(len(kept)), self._share * weights)[:, None]
                targets = targets_of(today, residents, made.places, past.settings.slots)
                yield made.inputs | targets | {"weight": weight}


def _draw_home(past: Past, out: Array, draws: int, rng: Rng) -> tuple[Array, Array]:
    """Some who stayed home, and how many each stands for. The often out teach the most."""
    faded = past.fading(HALF_LIFE)[past.trips.day] * past.trips.first
    days_out = np.bincount(past.trips.resident, faded, len(past.community.households))
    days_out[out] = 0
    if len(home := np.flatnonzero(days_out)) <= draws:
        return home, np.ones(len(home))
    interest = days_out[home] + 0.5
    expected = draws * interest / interest.sum()
    # Evenly spaced draws (systematic sampling) repeat a resident only where they must.
    drawn = np.diff(np.floor(expected.cumsum().clip(max=draws) + rng.random()), prepend=0)
    return home[drawn > 0], (drawn / expected)[drawn > 0]


def targets_of(today: Trips, residents: Array, places: Array, slots: int) -> Arrays:
    size = max(residents.max(), today.resident.max(initial=0)) + 1
    slot, trips, place = np.zeros((size, slots)), np.zeros((size, slots)), np.zeros(size, int)
    firsts = today.firsts()
    slot[firsts.resident, firsts.slot] = 1
    place[firsts.resident] = firsts.place
    np.add.at(trips, (today.resident, today.slot), 1)
    matches = places == place[residents, None]
    named = place[residents, None] > 0
    return {
        "slot": slot[residents],
        "trips": trips[residents],
        "place": np.column_stack([matches, ~matches.any(1)]) & named,
    }
