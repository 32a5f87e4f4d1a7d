"""The examples of a private night, by resident. None depends on another resident's records."""

from collections.abc import Iterator

import numpy as np

from nightfleet_core.terms import Terms
from nightfleet_core.values import Array, Arrays
from nightfleet_tasks.travel.records.communities import Records
from nightfleet_tasks.travel.settings import TravelSettings
from nightfleet_tasks.travel.training.dataset import (
    HOME_SHARE,
    Sampler,
    TravelDataset,
    targets_of,
)
from nightfleet_tasks.travel.training.diary import Diary
from nightfleet_tasks.travel.training.features import features
from nightfleet_tasks.travel.training.habit import Ways
from nightfleet_tasks.travel.training.packing import PackedExamples

MOST_DAYS_OUT = 48  # of one resident


class PrivateTravelDataset(TravelDataset):
    """One device's examples for a private night, resident by resident."""

    def __init__(self, records: Records, settings: TravelSettings, terms: Terms) -> None:
        self._rows: list[Array] = []  # of each resident
        super().__init__(records, settings, terms)
        self.examples = len(self._rows)

    def people(self) -> Iterator[Arrays]:
        return map(self._shelf.take, self._rows)

    def _training_examples(self, samplers: list[Sampler], cut: int) -> PackedExamples:
        draws = [_draw(each.diary, each.days[each.days < cut]) for each in samplers]
        held_out = sum(each.most_examples for each in samplers)
        shelf = PackedExamples(held_out + sum(len(draw) for draw in draws))
        for sampler, draw in zip(samplers, draws, strict=True):
            by_resident = np.argsort(draw["resident"], kind="stable")
            starts = np.unique(draw["resident"][by_resident], return_index=True)[1]
            self._rows += np.split(shelf.size + by_resident, starts)[1:]
            shelf.extend(_examples(sampler.diary, draw))
        return shelf


_DRAWN = np.dtype([("day", "i8"), ("resident", "i8"), ("weight", "f4")])


def _draw(diary: Diary, days: Array) -> Array:
    """Some days out of each resident, and some at home after their first, in order of day."""
    # Unseeded: with known numbers, one resident's absence would shift all the later draws.
    rng, drawn = np.random.default_rng(), []
    firsts = diary.trips.firsts()
    firsts = firsts[np.flatnonzero(np.isin(diary.days[firsts.day], days))]
    order = np.argsort(firsts.resident, kind="stable")
    residents, starts = np.unique(firsts.resident[order], return_index=True)
    for resident, out in zip(
        residents, np.split(diary.days[firsts.day[order]], starts)[1:], strict=True
    ):
        kept, home = rng.permutation(out)[:MOST_DAYS_OUT], np.setdiff1d(days[days > out[0]], out)
        stayed = rng.permutation(home)[: int(len(kept) * HOME_SHARE) + 1]
        weight = len(home) / max(1, len(stayed)) * len(kept) / len(out)
        own = np.zeros(len(kept) + len(stayed), _DRAWN)
        own["day"], own["resident"], own["weight"] = np.append(kept, stayed), resident, weight
        own["weight"][: len(kept)] = 1
        drawn.append(own)
    return np.sort(np.concatenate([np.zeros(0, _DRAWN), *drawn]))


def _examples(diary: Diary, draw: Array) -> Iterator[Arrays]:
    days, starts = np.unique(draw["day"], return_index=True)
    for day, today in zip(days.tolist(), np.split(draw, starts)[1:], strict=True):
        past, residents = diary.past(day), today["resident"]
        made = features(past, residents, Ways.unknown(past))
        targets = targets_of(diary.on(day), residents, made.places, past.settings.slots)
        yield made.inputs | targets | {"weight": today["weight"][:, None]}
