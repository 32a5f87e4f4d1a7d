"""Scores the time of the first trip, its window, and the advice that follows from it."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache
from statistics import median

import numpy as np

from nightfleet_core.values import Array
from nightfleet_tasks.travel.evaluation.backtest import Day, TravelBacktest
from nightfleet_tasks.travel.evaluation.uses import MODEL, RULES, Use, mean, precision_and_recall
from nightfleet_tasks.travel.serving.leaving import COVERAGE, Leaving, is_within_half_an_hour
from nightfleet_tasks.travel.serving.peak import QUARTER, QUARTERS
from nightfleet_tasks.travel.training.diary import Diary

USUAL_TIME = "usual time"

_USUAL_DAYS, _NOON = 10, 720
_CONTENDERS: dict[str, Callable[[Day], Leaving]] = {
    MODEL: lambda day: day.leaving,
    RULES: lambda day: day.leaving_by_rules,
}


def time_uses(backtest: TravelBacktest) -> list[Use]:
    truth = np.concatenate([day.first_minutes for day in backtest.days])
    told = {name: _joined([*map(read, backtest.days)]) for name, read in _CONTENDERS.items()}
    usual = np.concatenate([_usual_times(diary, backtest.test_from) for diary in backtest.diaries])
    right = {name: mean(its.is_right(truth)) for name, its in told.items()}
    right[USUAL_TIME] = mean(is_within_half_an_hour(truth, usual))
    covered = {name: mean(its.covers(truth)) for name, its in told.items()}
    hours = {name: float(np.median(its.end - its.start)) / 60 for name, its in told.items()}
    window = f"Its {COVERAGE:.0%} window"
    return [
        Use("time", "Time of the first trip", "share within 30 minutes", right),
        Use("window", window, "share of first trips in it", covered),
        Use("window_hours", window, "median length in hours", hours, False),
    ]


def _joined(days: list[Leaving]) -> Leaving:
    return Leaving(*np.hstack([[each.time, each.start, each.end] for each in days]))


def _usual_times(diary: Diary, test_from: int) -> Array:
    """The median of the last days out of that type; else of the other; else the community's."""
    own: defaultdict[tuple[int, bool], list[int]] = defaultdict(list)
    times, community = list[float](), [_NOON]
    for day, is_workday in zip(diary.days.tolist(), diary.workdays.tolist(), strict=True):
        firsts = diary.on(day).firsts()
        for resident, minute in sorted(np.column_stack([firsts.resident, firsts.minute]).tolist()):
            alike = own[resident, is_workday]
            if day >= test_from:
                known = alike or own[resident, not is_workday]
                times.append(median(known[-_USUAL_DAYS:] or community))
            alike.append(minute)
        community = firsts.minute.tolist() or community
    return np.array(times)


def advice_uses(backtest: TravelBacktest) -> list[Use]:
    """Advice is right when the first trip falls in the peak that it names."""
    rows: dict[str, list[tuple[bool, bool]]] = {name: [] for name in _CONTENDERS}
    met = {name: np.zeros(2) for name in _CONTENDERS}
    due = []
    for day in backtest.days:
        advice, minutes = cache(day.quarters.advice), day.first_minutes.tolist()
        due += [advice(minute - minute % QUARTER) is not None for minute in minutes]
        trips = np.bincount(day.trips.minute // QUARTER, minlength=QUARTERS)
        for name, read in _CONTENDERS.items():
            for time, minute in zip(read(day).time.tolist(), minutes, strict=True):
                start, end = given.peak if (given := advice(time)) else (0, 0)
                rows[name].append((given is not None, start <= minute < end))
                if given and given.instead is not None:
                    quarters = np.array([time, given.instead]) // QUARTER
                    met[name] += trips[quarters] - (quarters == minute // QUARTER)
    calls = {name: (told[:, 0], told[:, 1]) for name in rows for told in [np.array(rows[name])]}
    relief = {
        name: float(1 - there / here) if here else np.nan for name, (here, there) in met.items()
    }
    return [
        *precision_and_recall(
            "advice", "Peak advice", calls, np.array(due), "first trips in a peak"
        ),
        Use("advice_relief", "Peak advice", "fewer others left at the advised time", relief),
    ]
