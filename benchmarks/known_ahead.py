"""Reproduces docs/results/known-ahead.md: Minnesota's I-94 with and without its conditions.

    python benchmarks/known_ahead.py FILE --test-from DATE [--until DATE] [--country US]

FILE is the Metro Interstate Traffic Volume, or a part of it. For one that lacks the column
`holiday`, --holidays adds the federal holidays as an owner's own file would. A night runs every
eight weeks of the test.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from datetime import date, timedelta
from itertools import product
from pathlib import Path

import holidays
import numpy as np
from one_night import train

from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.values import Array
from nightfleet_core.workdays import look_up_calendar
from nightfleet_tasks.traffic.evaluation import sifting
from nightfleet_tasks.traffic.evaluation.study import TrafficStudy
from nightfleet_tasks.traffic.records.clock import DAY, as_date, day_number
from nightfleet_tasks.traffic.records.conditions import Conditions, gather_conditions
from nightfleet_tasks.traffic.records.reading.condition_rows import EVERYWHERE, Condition, Lasts
from nightfleet_tasks.traffic.records.series import Records
from nightfleet_tasks.traffic.settings import TrafficSettings
from nightfleet_tasks.traffic.task import Traffic
from nightfleet_tasks.traffic.training.effect_fitting import with_fitted_effects
from nightfleet_tasks.traffic.training.terms import TrafficTerms
from nightfleet_tasks.traffic.training.tracks import tracks_of
from nightfleet_tasks.traffic.training.usual import usual_counts
from nightfleet_tasks.traffic.training.windows import steps_ahead

WET, WET_HOURS = {"rain", "drizzle", "thunderstorm", "snow"}, 3
REFIT_DAYS = 56

Errors = tuple[Array, Array]  # the day of each forecast, and its absolute error


def with_holidays(records: Records) -> Records:
    days = list(records.tallies())
    named = holidays.US(years=range(as_date(days[0]).year, as_date(days[-1]).year + 1))
    added = gather_conditions(
        Condition(start, EVERYWHERE, "holiday", start + DAY, Lasts.AS_GIVEN, word)
        for day, name in named.items()
        for start, word in [(day_number(day) * DAY, name.lower().removesuffix(" (observed)"))]
    )
    return replace(records, conditions=Conditions({**records.conditions.spans, **added.spans}))


def kinds_of_day(records: Records) -> dict[str, Array]:
    named, weather = (records.conditions.spans[n][EVERYWHERE] for n in ("holiday", "weather_main"))
    special = named.since[named.words.astype(bool)] // DAY

    def days_of(words: set[str]) -> Array:
        hours = weather.since[[not words.isdisjoint(its.split(" + ")) for its in weather.words]]
        days, sizes = np.unique(hours // DAY, return_counts=True)
        return np.setdiff1d(days[sizes >= WET_HOURS], special)

    kinds = {"holidays": special, "rain or snow": days_of(WET), "snow": days_of({"snow"})}
    everyday = np.array(list(records.tallies()))
    either = np.concatenate(list(kinds.values()))
    return kinds | {
        "any of these": either,
        "other days": np.setdiff1d(everyday, either),
        "all days": everyday,
    }


def of_model(study: TrafficStudy, records: Records, since: date, seeds: int) -> Iterator[Errors]:
    firsts = range(day_number(since), max(records.tallies()) + 1, REFIT_DAYS)
    for first, seed in product(firsts, range(seeds)):
        known, day = records.during(range(first + REFIT_DAYS)), as_date(first)
        trained = train(study.task, study, known, method="local", test_from=day, seed=seed)
        tested = study.backtest(trained, day)
        days = tested.terms.grid.day(steps_ahead(tested.terms, tested.origins))
        yield days.ravel(), np.abs(tested.forecast - tested.truth)[:, 0, :, 0].ravel()


def of_usual_counts(study: TrafficStudy, records: Records, test_from: date) -> Iterator[Errors]:
    task, believed, last = study.task, sifting.believed(records), max(records.tallies())
    for first in range(day_number(test_from), last + 1, REFIT_DAYS):
        known = study.before(records, as_date(first))
        offer = task.offer(known)
        terms = TrafficTerms.model_validate(task.agree({"owner": offer}).details)
        calendar = look_up_calendar(task.settings.country, offer.first, offer.last)
        effects = with_fitted_effects(*tracks_of(known, terms), known, calendar).flows.effects
        [track] = tracks_of(believed.during(range(first - 60, first + REFIT_DAYS)), terms)
        flows = replace(track.flows, effects=effects)
        steps = terms.grid.steps_of(range(first, first + REFIT_DAYS))
        usual = usual_counts(flows, terms, calendar, steps).counts
        yield terms.grid.day(steps), np.abs(usual - flows.at(steps)).ravel()


def joined(parts: Iterator[Errors]) -> Errors:
    days, errors = map(np.concatenate, zip(*parts, strict=True))
    return days, errors


def show(title: str, kinds: dict[str, Array], without: Errors, given: Errors) -> None:
    print(f"\n{title}\n| days | number | MAE without | MAE with | change |")
    days, is_scored = given[0], ~np.isnan(without[1] + given[1])
    for kind, its in kinds.items():
        if (rows := np.isin(days, its) & is_scored).any():
            before, after = without[1][rows].mean(), given[1][rows].mean()
            size, change = np.unique(days[rows]).size, after / before - 1
            print(f"| {kind} | {size} | {before:.1f} | {after:.1f} | {change:+.1%} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path)
    parser.add_argument("--test-from", type=date.fromisoformat, required=True)
    parser.add_argument("--until", type=date.fromisoformat, default=date.max - timedelta(1))
    parser.add_argument("--country")
    parser.add_argument("--holidays", action="store_true")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    study = TrafficStudy(Traffic(TrafficSettings(country=arguments.country)))
    records = study.read(arguments.file, ReadOptions())
    records = records.during(range(day_number(arguments.until) + 1))
    records = with_holidays(records) if arguments.holidays else records
    kinds, both = kinds_of_day(records), (replace(records, conditions=Conditions()), records)
    usual = (of_usual_counts(study, its, arguments.test_from) for its in both)
    show("The usual count, a day ahead", kinds, *map(joined, usual))
    runs = (of_model(study, its, arguments.test_from, arguments.seeds) for its in both)
    show("The model, one to four hours ahead", kinds, *map(joined, runs))


if __name__ == "__main__":
    main()
