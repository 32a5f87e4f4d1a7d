"""Scores a backtest: the slot of the first trip, and each use of the prediction."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from nightfleet_core.values import Array, Arrays
from nightfleet_tasks.travel.evaluation.backtest import Day, TravelBacktest
from nightfleet_tasks.travel.evaluation.times import advice_uses, time_uses
from nightfleet_tasks.travel.evaluation.uses import MODEL, RULES, Use, mean, precision_and_recall
from nightfleet_tasks.travel.serving.forecast import Forecast
from nightfleet_tasks.travel.training.diary import Diary
from nightfleet_tasks.travel.training.habit import Ways, habit, own_trips, slot_counts
from nightfleet_tasks.travel.training.terms import first_held_out

HABIT, TUNED_HABIT = "habit", "tuned habit"
_WEEK_AGO = "as a week earlier"

_HALF_LIVES = (14, 7, 28, 56)
_STRENGTHS = tuple(product((6, 2, 18), (1, 0.3, 3, 9), (4, 1, 16)))


@dataclass(frozen=True)
class TunedHabit:
    """The habit rule, with the half-life and strengths that did best in validation."""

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


@dataclass(frozen=True)
class SlotScores:
    """True and predicted slots for each test day with a trip, by community, day and resident."""

    community: Array  # an index into the backtest's diaries
    resident: Array  # numbered over all communities
    truth: Array
    guesses: Arrays  # by method or baseline
    tuned: TunedHabit

    def accuracy(self, name: str, community: int | None = None) -> float:
        right = self.guesses[name] == self.truth
        return mean(right if community is None else right[self.community == community])

    def lead(self, name: str, over: str) -> tuple[float, float]:
        """The difference in accuracy and its 95% margin. A resident's days are not independent."""
        gains = (self.guesses[name] == self.truth) * 1.0 - (self.guesses[over] == self.truth)
        by_resident = np.bincount(self.resident, gains - gains.mean())
        return float(gains.mean()), float(1.96 * np.linalg.norm(by_resident) / len(gains))


def slot_scores(backtests: Sequence[TravelBacktest]) -> SlotScores:
    first = backtests[0]
    diaries, test_from = first.diaries, first.test_from
    timelines = [diary.community.timeline.before(test_from) for diary in diaries]
    tuned = TunedHabit.tune(diaries, first_held_out(timelines, first.settings), test_from)
    guesses = {one.method: _on_days_out(one, lambda day: day.model.slot) for one in backtests}
    guesses[TUNED_HABIT] = np.concatenate([tuned.slots(diary, test_from) for diary in diaries])
    guesses[HABIT] = np.concatenate([commonest(diary, "slot", test_from) for diary in diaries])
    numbers = {diary: number for number, diary in enumerate(diaries)}
    community = _on_days_out(first, lambda day: np.full(len(day.residents), numbers[day.diary]))
    offsets = np.cumsum([0, *(len(diary.community.households) for diary in diaries)])
    resident = offsets[community] + _on_days_out(first, lambda day: day.residents)
    truth = _on_days_out(first, lambda day: day.happened("slot"))
    return SlotScores(community, resident, truth, guesses, tuned)


def log_loss(backtest: TravelBacktest) -> float:
    def surprise(day: Day) -> Array:
        shares = day.model.probabilities[np.arange(len(day.residents)), day.happened("slot")]
        return np.asarray(-np.log(shares.clip(1e-9)))

    return mean(_on_days_out(backtest, surprise))


def uses(backtest: TravelBacktest) -> list[Use]:
    return [
        *time_uses(backtest),
        _going_out(backtest),
        _destination(backtest),
        _departures(backtest),
        *_reminders(backtest),
        *advice_uses(backtest),
    ]


def _going_out(backtest: TravelBacktest) -> Use:
    went = _for_known(backtest, lambda day: day.happened("slot") >= 0)
    chances = _contenders(backtest, lambda told: told.chance)
    chances[_WEEK_AGO] = _for_known(backtest, lambda day: _slot_a_week_ago(day) >= 0) * 1.0
    scores = {name: mean((chance - went) ** 2) for name, chance in chances.items()}
    return Use("going_out", "Chance of going out", "Brier score (lower is better)", scores, False)


def _destination(backtest: TravelBacktest) -> Use:
    truth = _on_days_out(backtest, lambda day: day.happened("place"))
    guesses = {
        MODEL: _on_days_out(backtest, lambda day: day.model.place),
        RULES: _on_days_out(backtest, lambda day: day.rules.place),
        HABIT: np.concatenate(
            [commonest(one, "place", backtest.test_from) for one in backtest.diaries]
        ),
    }
    scores = {name: mean((guess == truth)[truth > 0]) for name, guess in guesses.items()}
    return Use("destination", "Destination of the first trip", "accuracy", scores)


def departures(backtest: TravelBacktest) -> tuple[Array, Arrays]:
    """Trips by community's day and slot: those that happened, and those expected."""
    slots, days = backtest.settings.slots, backtest.days
    expected = {
        MODEL: [day.model.trips[day.known].sum(0) for day in days],
        RULES: [day.rules.trips[day.known].sum(0) for day in days],
        _WEEK_AGO: [np.bincount(day.diary.on(day.day - 7).slot, minlength=slots) for day in days],
    }
    actual = np.array([np.bincount(day.trips.slot, minlength=slots) for day in days])
    return actual, {name: np.array(rows) for name, rows in expected.items()}


def _departures(backtest: TravelBacktest) -> Use:
    actual, expected = departures(backtest)
    scores = {name: mean(abs(trips - actual)) for name, trips in expected.items()}
    measure = "mean error in trips (lower is better)"
    return Use("departures", "A community's departures by slot", measure, scores, False)


def _reminders(backtest: TravelBacktest) -> list[Use]:
    """A reminder is right when the resident's first trip falls in its slot."""
    least = backtest.settings.reminder_chance
    truth = _for_known(backtest, lambda day: day.happened("slot"))
    sent = _contenders(backtest, lambda told: np.where(told.chance_in_slot >= least, told.slot, -1))
    sent[_WEEK_AGO] = _for_known(backtest, _slot_a_week_ago)
    calls = {name: (slot >= 0, (slot >= 0) & (slot == truth)) for name, slot in sent.items()}
    return precision_and_recall("reminders", "Reminders", calls, truth >= 0, "first trips")


def _slot_a_week_ago(day: Day) -> Array:
    firsts = day.diary.on(day.day - 7).firsts()
    slots = np.full(len(day.diary.community.households), -1)
    slots[firsts.resident] = firsts.slot
    return np.asarray(slots[day.residents])


def _contenders(backtest: TravelBacktest, read: Callable[[Forecast], Array]) -> Arrays:
    return {
        MODEL: _for_known(backtest, lambda day: read(day.model)),
        RULES: _for_known(backtest, lambda day: read(day.rules)),
    }


def _for_known(backtest: TravelBacktest, read: Callable[[Day], Array]) -> Array:
    return np.concatenate([read(day)[day.known] for day in backtest.days])


def _on_days_out(backtest: TravelBacktest, read: Callable[[Day], Array]) -> Array:
    return np.concatenate([read(day)[day.happened("slot") >= 0] for day in backtest.days])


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
