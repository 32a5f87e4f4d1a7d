"""What a community could predict without a model. Each gives a value for every first trip."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from nightfleet_core.values import Array
from nightfleet_tasks.travel.diary import Diary
from nightfleet_tasks.travel.habit import Ways, habit, own_trips, slot_counts

_HALF_LIVES = (14, 7, 28, 56)
_STRENGTHS = tuple(product((6, 2, 18), (1, 0.3, 3, 9), (4, 1, 16)))


def commonest(diary: Diary, column: str, test_from: int) -> Array:
    """Each resident's commonest slot or place so far. The community's settles the rest."""
    own: defaultdict[int, Counter[int]] = defaultdict(Counter)
    everyone = Counter[int]()
    guesses = []
    for day in diary.days.tolist():
        firsts = diary.on(day).firsts()
        seen = sorted(zip(firsts.resident.tolist(), getattr(firsts, column).tolist(), strict=True))
        if day >= test_from:
            usual = max(everyone, key=everyone.__getitem__, default=0)
            for resident, _ in seen:
                ranked = ((count, everyone[value], value) for value, count in own[resident].items())
                guesses.append(max(ranked, default=(usual,))[-1])
        for resident, value in seen:
            if value or column == "slot":  # place 0 is no place
                own[resident][value] += 1
                everyone[value] += 1
    return np.array(guesses, int)


@dataclass(frozen=True)
class TunedHabit:
    """`habit.habit` with the half-life and strengths that were most often right in validation."""

    half_life: float
    strengths: tuple[float, ...]

    @classmethod
    def tune(cls, diaries: list[Diary], valid_from: int, test_from: int) -> "TunedHabit":
        rights = np.zeros((len(_HALF_LIVES), len(_STRENGTHS)))
        for diary in diaries:
            days = diary.days[(diary.days >= valid_from) & (diary.days < test_from)]
            if evidence := list(_evidence(diary, days, _HALF_LIVES)):
                slots, priors, counts = (
                    np.concatenate(part) for part in zip(*evidence, strict=True)
                )
                for life, strengths in np.ndindex(rights.shape):
                    guesses = _guess(priors, counts[:, life], _STRENGTHS[strengths])
                    rights[life, strengths] += np.count_nonzero(guesses == slots)
        life, strengths = divmod(int(rights.argmax()), len(_STRENGTHS))
        return cls(_HALF_LIVES[life], _STRENGTHS[strengths])

    def slots(self, diary: Diary, test_from: int) -> Array:
        evidence = _evidence(diary, diary.days[diary.days >= test_from], (self.half_life,))
        guesses = [_guess(priors, counts[:, 0], self.strengths) for _, priors, counts in evidence]
        return np.concatenate([np.empty(0, int), *guesses])


def _guess(priors: Array, counts: Array, strengths: tuple[float, ...]) -> Array:
    return np.asarray(habit(priors, counts.swapaxes(0, 1), strengths).argmax(1))


def _evidence(
    diary: Diary, days: Array, half_lives: tuple[float, ...]
) -> Iterator[tuple[Array, Array, Array]]:
    """For each day's first trips, by resident: the slot, the prior, and counts by half-life."""
    for day in days.tolist():
        past, today = diary.past(day), diary.on(day).firsts()
        today = today[np.argsort(today.resident)]
        firsts = own_trips(past, today.resident).firsts()
        counts = np.stack([slot_counts(past, firsts, len(today), life) for life in half_lives])
        priors = np.tile(Ways.of(past).first_slots, (len(today), 1))
        yield today.slot, priors, np.moveaxis(counts, 2, 0)
