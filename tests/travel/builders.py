"""Small door records, and releases that really run, for the travel tests."""

import csv
from dataclasses import replace
from datetime import date, datetime, timedelta
from functools import cache

import numpy as np

from export.cache import compiled
from nightfleet_core.models.private import PrivateState
from nightfleet_core.models.served import Served
from nightfleet_core.records.imports import scratch
from nightfleet_core.study import TrainedFleet
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.terms import Terms
from nightfleet_core.workdays import Calendar
from nightfleet_tasks.travel.evaluation.study import TravelStudy
from nightfleet_tasks.travel.records import store
from nightfleet_tasks.travel.serving.questions import TravelQuestion
from nightfleet_tasks.travel.settings import TravelSettings
from nightfleet_tasks.travel.task import Travel

MONDAY = date(2024, 1, 1)
TERMS = Terms(seed=0, calendar=Calendar(first=date(2023, 1, 1), last=date(2025, 12, 31)))
HEADER = ("village_id", "household_id", "opened_time", "opened_location")


def day(offset):
    return MONDAY + timedelta(offset)


def trip(household, offset, hour, place="gate", village="east"):
    time = datetime.combine(day(offset), datetime.min.time()) + timedelta(hours=hour)
    return village, household, time.isoformat(" ", "seconds"), place


def random_trips(seed, days=30, residents=8, village="east", start=0):
    rng = np.random.default_rng([seed, start])
    return [
        trip(f"home-{resident}", offset, rng.uniform(0, 24), f"place-{rng.integers(7)}", village)
        for offset in range(start, start + days)
        for resident in range(residents)
        for _ in range(rng.poisson(1.5 * (resident + 1) / residents))
    ]


def write(path, rows, header=HEADER):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def device(*files):
    db = scratch(store.migrations)
    for file in files:
        Travel.ingest(db, file, ReadOptions())
    return db


def travel(**settings):
    return Travel(TravelSettings(**settings))


def read(path, **settings):
    return TravelStudy(travel(**settings)).read(path, ReadOptions())


@cache
def untrained():
    """It answers as the simple rules do."""
    task = travel()
    model = compiled(task.blueprint(TERMS), 0)
    graph, metadata = model.graphs["release"], task.metadata(TERMS)
    return Served(3, graph, model.layout, model.weights, PrivateState(), TERMS, metadata)


@cache
def scrambled():
    """Every weight is random, so every input moves the outputs."""
    rng, weights = np.random.default_rng(0), untrained().weights
    noise = {
        name: rng.normal(0, 0.2, weight.shape).astype("f4") for name, weight in weights.items()
    }
    return replace(untrained(), weights=noise)


def ask(db, served=None, **question):
    return travel().predict(db, served or untrained(), TravelQuestion(**question), None)


def backtested(records, served, test_from):
    trained = TrainedFleet("fedavg", False, {"one": records}, {"one": served}, {})
    return TravelStudy(travel()).backtest(trained, test_from)
