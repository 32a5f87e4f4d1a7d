"""Small made-up owners, and the steps that lead from their records to a night."""

from dataclasses import replace
from datetime import date, datetime, timedelta

import numpy as np
from sqlite_utils import Database

from benchmarks.one_night import train
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.terms import Terms
from nightfleet_core.workdays import look_up_calendar
from nightfleet_tasks.traffic.evaluation.study import TrafficStudy
from nightfleet_tasks.traffic.records.clock import DAY, HOUR, as_seconds, day_number
from nightfleet_tasks.traffic.records.series import Records, Series
from nightfleet_tasks.traffic.settings import TrafficSettings
from nightfleet_tasks.traffic.task import Traffic

MONDAY = date(2025, 3, 3)
CALENDAR = look_up_calendar(None, MONDAY, MONDAY)


def day(number):
    return MONDAY + timedelta(number)


def seconds(text):
    return as_seconds(datetime.fromisoformat(text))


def traffic(**settings):
    task = Traffic(TrafficSettings(**settings))
    return task, TrafficStudy(task)


def owner(stations=("a", "b"), days=range(14), minutes=60, channels=("in", "out"), late=0, seed=0):
    """Counts with a daily wave, around the clock, stamped `late` seconds after the grid's steps."""
    rng = np.random.default_rng(seed)
    first = day_number(MONDAY)
    times = np.arange((first + days.start) * DAY, (first + days.stop) * DAY, minutes * 60) + late
    usual = 100 + 60 * np.sin(2 * np.pi * (times % DAY) / DAY)
    shape = (times.size, len(channels))
    series = {
        name: Series(times, rng.poisson(usual[:, None], shape).astype(np.float32))
        for name in stations
    }
    return Records(tuple(channels), series).of(stations)


def together(*owners):
    series = {name: its for each in owners for name, its in each.series.items()}
    return Records(owners[0].channels, series).of(series)


def keeping(records, is_kept):
    """Without the readings at whose times `is_kept` is false."""
    series = {
        name: Series(its.times[is_kept(its.times)], its.counts[is_kept(its.times)])
        for name, its in records.series.items()
    }
    return replace(records, series=series).of(series)


def scaled(records, factor):
    """With each count multiplied by `factor` of its time."""
    series = {
        name: Series(its.times, (its.counts * factor(its.times)[:, None]).astype(np.float32))
        for name, its in records.series.items()
    }
    return replace(records, series=series)


def with_counts(records, station, start, count, readings=1):
    """With that count in every channel, for so many of the station's readings from `start` on."""
    series = records.series[station]
    counts, first = series.counts.copy(), np.searchsorted(series.times, seconds(start))
    counts[first : first + readings] = np.reshape(count, (-1, 1))
    return replace(records, series={**records.series, station: Series(series.times, counts)})


def by_day_only(records):
    return keeping(records, lambda times: times % DAY >= 6 * HOUR)


def agreement(task, **owners):
    return task.agree({name: task.offer(records) for name, records in owners.items()})


def terms(task, **owners):
    return Terms(seed=0, calendar=CALENDAR, details=agreement(task, **owners).details)


def database():
    db = Database(memory=True)
    Traffic.migrations.apply(db)
    return db


def ingest(db, file, add=Traffic.ingest, **options):
    with db.atomic():
        return add(db, file, ReadOptions(**options))


def change(db, hook, *arguments):
    """What the agent does for `remove`, `rename` and `accept`."""
    with db.atomic():
        outcome = getattr(Traffic.upkeep, hook)(db, *arguments)
        Traffic.upkeep.tidy(db)
    return outcome


def counts_file(records, folder):
    return traffic()[1].write(records, folder)[0]


def assert_same(records, other):
    assert (records.channels, records.links) == (other.channels, other.links)
    assert list(records.series) == list(other.series)
    for name, series in records.series.items():
        np.testing.assert_array_equal(series.times, other.series[name].times)
        np.testing.assert_array_equal(series.counts, other.series[name].counts)


def device(records, folder):
    """The database of a device that has ingested these records."""
    db = database()
    for file in traffic()[1].write(records, folder):
        ingest(db, file)
    return db


def simulate(records, method="fedstgd", devices=None, rounds=1, test_from=None, **settings):
    task, study = traffic(**settings)
    test_from = test_from or study.default_test_from(records)
    trained = train(
        task,
        study,
        records,
        method=method,
        devices=devices,
        rounds=rounds,
        test_from=test_from,
        aggregation="mean",  # these fleets are too small for a secure sum, and would train at home
    )
    return trained, study.backtest(trained, test_from)
