"""Replays real counts through a device's own import, scorekeeper and alarms.

    python benchmarks/alarms.py taxi [DAYS_BETWEEN_NIGHTS]
    python benchmarks/alarms.py hzmetro

Every setting is the default. Nights are simulated, and the device is a real home in this process.
"""

import shutil
import sys
import tempfile
from datetime import datetime, timedelta
from pathlib import Path

from benchmarks.one_night import release_onto
from benchmarks.scorecards import Row, as_csv, grouped, rows_of
from coordinator.jobs.jobs import make_job
from edge_agent.home.folder import Home
from edge_agent.records.alarms import listed_alarms
from edge_agent.records.ingesting import ingest
from edge_agent.serving.scorekeeper import Scorekeeper
from edge_agent.serving.shelf import Shelf
from nightfleet_core.day.alarms import closed_alarms
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.values import Json
from tests.records.homes import new_home

# Numenta's labels.
WINDOWS = {
    "marathon": ("2014-10-30T15:30", "2014-11-03T22:30"),
    "Thanksgiving": ("2014-11-25T12:00", "2014-11-29T19:00"),
    "Christmas": ("2014-12-23T11:30", "2014-12-27T18:30"),
    "New Year": ("2014-12-29T21:30", "2015-01-03T04:30"),
    "snowstorm": ("2015-01-24T20:30", "2015-01-29T03:30"),
}
TEST_DAYS = [f"2019-01-{day}" for day in range(21, 26)]
RUSH_HOURS, STEP, FAULT_STEPS = ("08:00", "17:45"), timedelta(minutes=15), 6


def add(home: Home, rows: list[Row]) -> None:
    (file := home.folder.parent / "counts.csv").write_bytes(as_csv(rows))
    ingest(home, "traffic", [file], ReadOptions())
    keeper = Scorekeeper(home, Shelf(home))
    assert keeper.keep_up(patience=3600) and not keeper.faults, keeper.faults


def all_alarms(home: Home) -> list[Json]:
    found = [*listed_alarms(home, closed_alarms), *listed_alarms(home)]
    return sorted(found, key=lambda alarm: alarm["since"])


def in_words(alarm: Json) -> str:
    return f"{alarm['subject']}, {alarm['since']} to {alarm['until']}: {alarm['text']}"


def taxi(folder: Path, between_nights: int = 1000) -> None:
    days = grouped(rows_of("traffic/nyc_taxi_events.csv.gz"), "time", 10)
    home, job, fleet = new_home(folder / "home"), make_job("taxi", "traffic", None, {}, None), None
    add(home, [row for day, rows in days.items() if day < "2014-08" for row in rows])
    for number, day in enumerate(day for day in days if day >= "2014-08"):
        if number % between_nights == 0:
            fleet = release_onto(home, job, fleet)
        add(home, days[day])
    found = dict.fromkeys([*WINDOWS, "outside"], 0)
    for alarm in all_alarms(home):
        within = [name for name, its in WINDOWS.items() if its[0] <= alarm["since"][:16] <= its[1]]
        found[where := next(iter(within), "outside")] += 1
        print(f"{where}: {in_words(alarm)}")
    print(found)


def hzmetro(folder: Path) -> None:
    rows, home = rows_of("traffic/hzmetro.csv.gz"), new_home(folder / "clean")
    add(home, [row for row in rows if row["time"] < TEST_DAYS[0]])
    release_onto(home, make_job("metro", "traffic", None, {"country": "CN"}, None))
    faulty = Home.open(shutil.copytree(home.folder, folder / "faulty"))
    tested = [row for row in rows if row["time"] >= TEST_DAYS[0]]
    for its in grouped(tested, "time", 10).values():
        add(home, its)
    print(*map(in_words, clean := all_alarms(home)), sep="\n")
    print(f"On {len(TEST_DAYS)} clean days: {len(clean)} alarms")
    with_faults(faulty, tested)


def with_faults(home: Home, rows: list[Row]) -> None:
    """Each station drops to a tenth once, eight in each rush hour. The faults are synthetic."""
    stations = list(dict.fromkeys(row["station_id"] for row in rows))
    starts = [datetime.fromisoformat(f"{day}T{hour}") for day in TEST_DAYS for hour in RUSH_HOURS]
    start_of = {name: starts[place % len(starts)] for place, name in enumerate(stations)}
    for row in rows:
        since = datetime.fromisoformat(row["time"]) - start_of[row["station_id"]]
        if timedelta(0) <= since < FAULT_STEPS * STEP:
            row.update({name: str(round(float(row[name]) / 10)) for name in ("inflow", "outflow")})
    raised, done = {1: 0, 3: 0}, ""
    for start in starts:
        for steps in raised:
            end = (start + steps * STEP).isoformat()
            add(home, [row for row in rows if done <= row["time"] < end])
            subjects, done = [alarm["subject"] for alarm in listed_alarms(home)], end
            raised[steps] += sum(start_of[name] == start for name in subjects)
    add(home, [row for row in rows if done <= row["time"]])
    alarms = all_alarms(home)
    ends = {name: (start + FAULT_STEPS * STEP).isoformat() for name, start in start_of.items()}
    exact = sum(alarm["until"] == ends[alarm["subject"]] for alarm in alarms)
    print(f"Of {len(stations)} drops, open within so many steps: {raised}")
    print(f"{len(alarms)} alarms in all, of which {exact} end with the drop")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        {"taxi": taxi, "hzmetro": hzmetro}[sys.argv[1]](Path(scratch), *map(int, sys.argv[2:]))
