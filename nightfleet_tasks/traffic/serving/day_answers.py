"""Answers a question for a whole day, from the device's store."""

from collections.abc import Collection, Iterable, Iterator
from datetime import date

import numpy as np
from sqlite_utils import Database

from nightfleet_core.errors import Refusal
from nightfleet_core.models.served import Served
from nightfleet_tasks.traffic.records import store
from nightfleet_tasks.traffic.records.clock import DAY, as_date, day_number
from nightfleet_tasks.traffic.records.series import natural_order
from nightfleet_tasks.traffic.serving.history import Group, History, held_names
from nightfleet_tasks.traffic.serving.influences import influences
from nightfleet_tasks.traffic.serving.questions import Forecast, TrafficAnswer
from nightfleet_tasks.traffic.serving.whole_days import (
    MOST_DAYS_AHEAD,
    DayForecaster,
    WholeDay,
    blocks_of,
    days_read,
)
from nightfleet_tasks.traffic.training.dataset import Notes
from nightfleet_tasks.traffic.training.exposure import open_shares
from nightfleet_tasks.traffic.training.terms import TrafficTerms
from nightfleet_tasks.traffic.training.tracks import Track
from nightfleet_tasks.traffic.training.windows import COVERAGE

MOST_FORECASTS = 300_000  # in one answer


def answer_day(db: Database, served: Served, wanted: date, asked: Collection[str]) -> TrafficAnswer:
    """A day that has begun is forecast from the days before it, as it would have been."""
    day, calendar = day_number(wanted), served.terms.calendar
    distance = _distance(db, day)
    rows, known, is_calibrated = list[Forecast](), [], True
    groups = History(db, TrafficTerms.of(served.terms), day * DAY).groups
    _check_size(groups, asked)
    for track in _tracks(db, served, groups, days_read(day, distance), day, asked):
        made = DayForecaster(track, calendar).forecast(day, distance)
        rows += (row for row in _rows(track, made) if row.station in asked)
        known += influences([track], calendar, [made.steps], asked)
        is_calibrated &= made.is_calibrated
    if not rows:
        raise Refusal(
            f"There is no forecast for {wanted}: no readings in the five weeks before it fit the "
            "release's steps and channels. Ask for another --date, or ingest newer readings."
        )
    cautions = ["The interval is not calibrated: that takes more days of readings."]
    return TrafficAnswer(
        release=served.release,
        date=wanted,
        interval_minutes=rows[0].minutes,
        coverage=COVERAGE,
        alone=True,
        peers=0,
        why_alone=f"a whole day rests on this device's readings up to {as_date(day - distance)}",
        forecasts=rows,
        known_ahead=known,
        cautions=[] if is_calibrated else cautions,
    )


def _distance(db: Database, day: int) -> int:
    days = list(store.tallies(db))
    if day <= days[0]:
        raise Refusal(
            f"There is no forecast for {as_date(day)}: the readings begin on {as_date(days[0])}. "
            "Ask for a later --date."
        )
    newest = max(each for each in days if each < day)
    if day - newest > MOST_DAYS_AHEAD:
        raise Refusal(
            f"There is no forecast for {as_date(day)}: the last readings before it are of "
            f"{as_date(newest)}, and a forecast reaches {MOST_DAYS_AHEAD} days. Ask for a --date "
            f"up to {as_date(newest + MOST_DAYS_AHEAD)}, or ingest newer readings."
        )
    return day - newest


def _check_size(groups: Iterable[Group], asked: Collection[str]) -> None:
    size = sum(
        DAY // terms.grid.interval * len(terms.channels) * sum(its in asked for its in stations)
        for terms, stations in groups
    )
    if size > MOST_FORECASTS:
        raise Refusal(
            f"A whole day of all stations has {size:,} forecasts, and the limit is "
            f"{MOST_FORECASTS:,}. Ask for one --station at a time."
        )


def _tracks(
    db: Database,
    served: Served,
    groups: Iterable[Group],
    read: range,
    day: int,
    asked: Collection[str],
) -> Iterator[Track]:
    notes = Notes.model_validate(served.private.notes)
    for terms, stations in groups:
        for block in blocks_of(sorted(stations, key=natural_order)):
            if any(station in asked for station in block):
                # Up to the day's end, for what is known of it.
                records = store.read(db, [(read.start * DAY, (day + 1) * DAY)], set(block))
                track = Track.of(records.during(read), terms, held_names(db, terms.channels))
                if track.flows.stations:
                    yield notes.applied_to(track)


def _rows(track: Track, made: WholeDay) -> Iterator[Forecast]:
    counts, margins = (its.swapaxes(0, 1) for its in (made.counts, made.margins))
    is_open = open_shares(track.flows, track.terms.grid, made.steps) > 0
    for place, step, channel in np.argwhere(np.isfinite(counts)).tolist():
        yield Forecast.of(
            track.flows.stations[place],
            int(track.terms.grid.start(made.steps[step]) + track.flows.delays[place]),
            track.terms.grid.interval,
            step + 1,
            track.terms.channels[channel],
            float(counts[place, step, channel]),
            float(margins[place, step, channel]),
            is_open[step, place],
        )
