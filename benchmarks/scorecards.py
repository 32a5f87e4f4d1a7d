"""Replays real records through real agents, and works out their scorecards again.

    python benchmarks/scorecards.py mibici [DAYS]
    python benchmarks/scorecards.py hzmetro [DAYS]

The figures to compare with come from the agents' answers over HTTP and from the data file, in
plain Python. Only the simple rule, which no answer shows, is taken from the task's own code.
"""

import csv
import gzip
import json
import os
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import date, datetime, timedelta
from pathlib import Path
from statistics import fmean
from typing import Any
from urllib.request import urlopen

import numpy as np

from coordinator.jobs import jobs
from coordinator.jobs.waiting import wait_for_night
from edge_agent.serving.shelf import Shelf
from nightfleet.local_fleet import LocalFleet
from nightfleet_core.plugins import make_task
from nightfleet_tasks.traffic.records.clock import as_seconds
from nightfleet_tasks.traffic.training.terms import TrafficTerms
from nightfleet_tasks.traffic.training.tracks import tracks_of
from nightfleet_tasks.traffic.training.usual import usual_counts
from nightfleet_tasks.travel.records import loading
from nightfleet_tasks.travel.records.communities import day_number
from nightfleet_tasks.travel.training.diary import Diary, whole_days
from nightfleet_tasks.travel.training.features import features
from nightfleet_tasks.travel.training.habit import rules

Row = dict[str, str]
Figures = dict[str, dict[str, float]]  # by date


def rows_of(name: str) -> list[Row]:
    with gzip.open(Path(os.environ["NIGHTFLEET_DATA"], name), "rt") as file:
        return list(csv.DictReader(file))


def as_csv(rows: list[Row]) -> bytes:
    return "\n".join(map(",".join, [rows[0], *(row.values() for row in rows)])).encode()


def grouped(rows: Iterable[Row], column: str, length: int) -> dict[str, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row[column][:length]].append(row)
    return dict(sorted(groups.items()))


def call(fleet: LocalFleet, name: str, path: str, rows: list[Row] | None = None) -> Any:
    address = f"http://{fleet.agents[name].activity().api}{path}"
    with urlopen(address, rows and as_csv(rows)) as reply:
        return json.load(reply)


@contextmanager
def fleet_of(task: str, known: dict[str, list[Row]], job: Any) -> Iterator[LocalFleet]:
    with tempfile.TemporaryDirectory() as scratch, LocalFleet(Path(scratch)) as fleet:
        for name, rows in known.items():
            (file := Path(scratch, f"{name}.csv")).write_bytes(as_csv(rows))
            fleet.add_device(name, task, [file])
            fleet.start_agent(name)
        fleet.wait_until_connected()
        jobs.add(fleet.coordinator.store(), job)
        run_night(fleet, job)
        yield fleet


def run_night(fleet: LocalFleet, job: Any) -> None:
    number = fleet.coordinator.store().add_night(job).number
    night, _ = wait_for_night(fleet.coordinator, number, lambda _: None)
    assert night.state != "failed", night.reason


def compare(fleet: LocalFleet, name: str, task: str, how: str, ours: Figures) -> None:
    while (card := call(fleet, name, f"/scorecard/{task}"))["catching_up"]:
        pass
    theirs = {day["date"]: day for day in card["days"]}
    gaps = {
        figure: max(abs(theirs[day][figure] - ours[day][figure]) for day in ours.keys() & theirs)
        for figure in next(iter(ours.values()))
    }
    releases = [each["release"] for each in card["total"]["releases"]]
    print(f"{name}, {how}: {len(theirs)} days scored of {len(ours)}, by releases {releases}")
    for figure, gap in gaps.items():
        print(f"  {figure}: {card['total'][figure]:,.4f}; the largest gap on a day is {gap:.2g}")


def mibici(days: int = 30) -> None:
    """November, a day at a time, with a second night in its middle."""
    villages = grouped(rows_of("travel/mibici/events.csv.gz"), "village_id", 99)
    chosen = sorted(villages, key=lambda name: len(villages[name]))[-6:-3]
    by_day = {name: grouped(villages[name], "opened_time", 10) for name in chosen}
    known = {
        name: [row for day, rows in its.items() if day < "2015-11-01" for row in rows]
        for name, its in by_day.items()
    }
    settings = {"country": "MX", "training_days": 60}
    job = jobs.make_job("doors", "travel", None, settings, 4, paused=True)
    figures: dict[str, Figures] = {name: {} for name in chosen}
    with fleet_of("travel", known, job) as fleet:
        for number in range(days):
            day = str(date(2015, 11, 1) + timedelta(number))
            if number == days // 2:
                run_night(fleet, job)
            for name in (each for each in chosen if day in by_day[each]):
                answer = call(fleet, name, f"/predict/travel?date={day}")
                rule = rule_of_departures(fleet, name, day)
                figures[name][day] = travel_figures(answer, rule, by_day[name][day])
                call(fleet, name, "/records/travel", by_day[name][day])
        for name in chosen:
            compare(fleet, name, "travel", "a day at a time", figures[name])


def rule_of_departures(fleet: LocalFleet, name: str, day: str) -> list[float]:
    installed = Shelf(home := fleet.agents[name]).choose("travel", None)
    with home.records(installed.task) as db:
        community = whole_days(loading.community(db, name), installed.task.settings)
    diary = Diary(community, installed.task.settings, installed.served.terms.calendar)
    past = diary.past(day_number(date.fromisoformat(day)))
    return list(rules(features(past, past.residents()).inputs)["expected_trips"].sum(axis=0))


def travel_figures(answer: Any, rule: list[float], rows: list[Row]) -> dict[str, float]:
    trips = sorted((row["opened_time"], row["household_id"]) for row in rows)
    departures = Counter(int(time[11:13]) // 4 for time, _ in trips)
    first_slots = {household: int(time[11:13]) // 4 for time, household in reversed(trips)}
    reminders = answer["reminders"]
    return {
        "mae": fmean(abs(its - departures[slot]) for slot, its in enumerate(answer["departures"])),
        "baseline_mae": fmean(abs(its - departures[slot]) for slot, its in enumerate(rule)),
        "bias": sum(answer["departures"]) / len(trips) - 1,
        "reminders": len(reminders),
        "right_reminders": sum(first_slots.get(it["household"]) == it["slot"] for it in reminders),
    }


def hzmetro(days: int = 7) -> None:
    """One owner's steps come live and are asked about. Its two peers get a file a day."""
    rows = rows_of("traffic/hzmetro.csv.gz")
    names = list(dict.fromkeys(row["station_id"] for row in rows))
    shares = {"live": names[:16], "by-file": names[16:40], "third": names[40:]}
    owners = {
        name: [row for row in rows if row["station_id"] in its] for name, its in shares.items()
    }
    known = {
        name: [row for row in its if row["time"] < "2019-01-19"] for name, its in owners.items()
    }
    by_day = {name: grouped(its, "time", 10) for name, its in owners.items()}
    dates = [f"2019-01-{19 + number}" for number in range(days)]
    job = jobs.make_job("metro", "traffic", None, {"country": "CN"}, 10, paused=True)
    with fleet_of("traffic", known, job) as fleet:
        answers = []
        for day in dates:
            for name in ("by-file", "third"):
                call(fleet, name, "/records/traffic", by_day[name][day])
            for step in grouped(by_day["live"][day], "time", 99).values():
                answers.append(call(fleet, "live", "/predict/traffic"))
                call(fleet, "live", "/records/traffic", step)
        how = f"{len(answers)} answers, {sum(not each['alone'] for each in answers)} with peers"
        compare(fleet, "live", "traffic", how, traffic_figures(fleet, "live", answers, rows))

        fleet.stop_coordinator()
        times = [time for day in dates for time in grouped(by_day["by-file"][day], "time", 99)]
        call(fleet, "by-file", "/scorecard/traffic")
        answers = [call(fleet, "by-file", f"/predict/traffic?time={time}") for time in times]
        figures = traffic_figures(fleet, "by-file", answers, rows)
        compare(fleet, "by-file", "traffic", "asked only afterwards, alone", figures)


def traffic_figures(fleet: LocalFleet, name: str, answers: list[Any], rows: list[Row]) -> Figures:
    counted = {(row["station_id"], datetime.fromisoformat(row["time"])): row for row in rows}
    usual, aside = usual_of(fleet, name)
    found = defaultdict(list)
    for each in (forecast for answer in answers for forecast in answer["forecasts"]):
        key = each["station"], datetime.fromisoformat(each["time"])
        if key in counted and (*key, each["channel"]) not in aside:
            count = float(counted[key][each["channel"]])
            is_covered = each["low"] <= count <= each["high"]
            rule = usual(*key, each["channel"])
            found[each["time"][:10]].append((count, each["prediction"], rule, is_covered))
    print(f"{name}: counts that are set aside, and so not scored: {len(aside)}")
    return {
        day: {
            "values": len(its),
            "mae": fmean(abs(prediction - count) for count, prediction, *_ in its),
            "baseline_mae": fmean(abs(rule - count) for count, _, rule, _ in its),
            "bias": sum(each[1] for each in its) / sum(each[0] for each in its) - 1,
            "coverage": fmean(each[3] for each in its),
        }
        for day, its in found.items()
    }


def usual_of(fleet: LocalFleet, name: str) -> tuple[Any, set[tuple[str, datetime, str]]]:
    """The usual count by station, time and channel; and the counts that the device doubts."""
    home = fleet.agents[name]
    served, task = Shelf(home).choose("traffic", None).served, make_task("traffic", {})
    terms = TrafficTerms.of(served.terms)
    with home.records(task) as db:
        [track] = tracks_of(task.load(db), terms)
        doubts = db.execute(
            """SELECT stations.name, datetime(time, 'unixepoch'), channels.name FROM doubts
            JOIN stations ON stations.id = station JOIN channels ON channels.id = channel"""
        )
        aside = {(station, datetime.fromisoformat(time), its) for station, time, its in doubts}
    flows = track.flows
    table = usual_counts(flows, terms, served.terms.calendar, flows.steps).counts

    def usual(station: str, time: datetime, channel: str) -> float:
        row = np.searchsorted(flows.steps, terms.grid.step_at(as_seconds(time)))
        return float(table[row, flows.stations.index(station), terms.channels.index(channel)])

    return usual, aside


if __name__ == "__main__":
    {"mibici": mibici, "hzmetro": hzmetro}[sys.argv[1]](*map(int, sys.argv[2:]))
