"""Predicts the test period day by day, and sets what was predicted beside what happened."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date

import numpy as np

from nightfleet_core.errors import Refusal
from nightfleet_core.study import TrainedFleet
from nightfleet_core.values import Array, Arrays
from nightfleet_core.workdays import look_up_calendar
from nightfleet_tasks.travel.records.communities import Records, day_number
from nightfleet_tasks.travel.serving.forecast import Forecast, forecast
from nightfleet_tasks.travel.serving.leaving import Leaving, leaving
from nightfleet_tasks.travel.serving.peak import Quarters
from nightfleet_tasks.travel.settings import TravelSettings
from nightfleet_tasks.travel.training.diary import Diary, Trips, whole_days
from nightfleet_tasks.travel.training.features import features
from nightfleet_tasks.travel.training.habit import rules


@dataclass(frozen=True)
class Day:
    """One community's day. It covers all who went out in the past half year, or on that day."""

    diary: Diary
    day: int
    trips: Trips
    residents: Array
    known: Array  # whether each had gone out before, and so counts in the community's answer
    model: Forecast
    rules: Forecast  # what the model starts from
    leaving: Leaving  # of those who went out, by resident
    leaving_by_rules: Leaving
    quarters: Quarters

    def happened(self, column: str) -> Array:
        """That column of each resident's first trip, or -1 for one who stayed home."""
        firsts, values = self.trips.firsts(), np.full(len(self.residents), -1)
        values[np.searchsorted(self.residents, firsts.resident)] = getattr(firsts, column)
        return values

    @property
    def first_minutes(self) -> Array:
        """Of those who went out, by resident."""
        minutes = self.happened("minute")
        return np.asarray(minutes[minutes >= 0])


@dataclass(frozen=True)
class TravelBacktest:
    """One method's predictions for each test day, beside what happened."""

    method: str
    settings: TravelSettings
    test_from: int
    diaries: list[Diary]
    days: list[Day]  # by community, then by day
    untrained: list[str]  # villages without a model, for which the rules answered
    by_round: Mapping[int, Mapping[str, float]]


def backtest(
    trained: TrainedFleet[Records], settings: TravelSettings, test_from: date
) -> TravelBacktest:
    calendars = [served.terms.calendar for served in trained.served.values()]
    calendar = next(iter(calendars), None) or look_up_calendar(None, test_from, test_from)
    homes = {village: device for device, held in trained.records.items() for village in held}
    diaries, days, untrained = [], list[Day](), []
    for village, device in sorted(homes.items(), key=lambda home: (len(home[0]), home[0])):
        diaries.append(Diary(trained.records[device][village], settings, calendar))
        served = trained.served.get(device)
        if served is None:
            untrained.append(village)
        days.extend(_days(diaries[-1], served.run if served else rules, day_number(test_from)))
    if not any(len(day.trips) for day in days):
        raise Refusal(f"There is no trip on or after {test_from}. Give an earlier --test-from.")
    return TravelBacktest(
        trained.method, settings, day_number(test_from), diaries, days, untrained, trained.by_round
    )


def _eve_of(day: int, diary: Diary) -> Diary:
    """The diary from which a device would answer, which lacks the unfinished days before it."""
    known = diary.community.before(day)
    whole = whole_days(known, diary.settings)
    return diary if whole is known else Diary(whole, diary.settings, diary.calendar)


def _days(diary: Diary, run: Callable[[Arrays], Arrays], test_from: int) -> Iterator[Day]:
    for day in diary.days[diary.days >= test_from].tolist():
        past, trips = _eve_of(day, diary).past(day), diary.on(day)
        known = past.residents()
        if len(residents := np.union1d(known, trips.resident)):
            made = features(past, residents)
            told = forecast(run, made), forecast(rules, made)
            went = np.isin(residents, trips.resident)
            ours, by_rules = (
                leaving(past, residents[went], its.probabilities[went]) for its in told
            )
            is_known, quarters = np.isin(residents, known), Quarters.of(past)
            yield Day(diary, day, trips, residents, is_known, *told, ours, by_rules, quarters)
