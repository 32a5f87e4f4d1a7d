"""A year of days through one running agent, to see what its scorecards do to disk and memory.

    python benchmarks/year_of_scores.py [DAYS]

The records are synthetic: 20 households' trips, and two stations' hourly counts, of which one drops
for some hours every tenth day. Settings are the defaults, so the records themselves are all kept.
"""

import sys
import tempfile
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import psutil

from benchmarks.a_year import write_days
from benchmarks.scorecards import Row, as_csv, call, run_night
from coordinator.jobs import jobs
from edge_agent.home.folder import Home
from edge_agent.records.ingesting import ingest
from nightfleet.local_fleet import LocalFleet
from nightfleet_core.plugins import find_task
from nightfleet_core.tables.options import ReadOptions

FIRST_DAYS, TASKS = 28, ("traffic", "travel")
KINDS = {
    "forecasts": ("forecasts", "forecast_days", "followed", "unscored"),
    "scores and alarms": ("_scores", "_makers", "_alarms", "_notes"),
}


def counts(days: range) -> list[Row]:
    rows = []
    for day in days:
        rng = np.random.default_rng(day)
        for hour, station in np.ndindex(24, 2):
            usual = 200 + 150 * np.sin(2 * np.pi * hour / 24)
            count = rng.poisson(usual / (10 if (day % 10, station, hour // 4) == (9, 0, 2) else 1))
            time = datetime(2025, 1, 1) + timedelta(days=day, hours=hour)
            rows.append({"station_id": str(station), "time": str(time), "count": str(count)})
    return rows


def kilobytes(home: Home) -> list[float]:
    """Of each of `KINDS`, and of all else in the tasks' databases, free pages included."""
    sizes = np.zeros(len(KINDS) + 1)
    for task in TASKS:
        with home.records(find_task(task)) as db:
            by_table = dict(db.execute("SELECT name, sum(pgsize) FROM dbstat GROUP BY name"))
            query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            [whole] = db.execute(query).fetchone()
        ours = [sum(by_table.get(name, 0) for name in names) for names in KINDS.values()]
        sizes += [*ours, whole - sum(ours)]
    return list(sizes / 1000)


def main(folder: Path, days: int) -> None:
    with LocalFleet(folder) as fleet:
        doors = write_days(folder / "doors.csv", range(FIRST_DAYS))
        home = fleet.add_device("east", "travel", [doors])
        (folder / "counts.csv").write_bytes(as_csv(counts(range(FIRST_DAYS))))
        ingest(home, "traffic", [folder / "counts.csv"], ReadOptions())
        fleet.start_agent("east")
        fleet.wait_until_connected()
        for task in TASKS:
            job = jobs.make_job(task, task, None, {}, 4, paused=True)
            jobs.add(fleet.coordinator.store(), job)
            run_night(fleet, job)
        print(f"| day | days scored | alarms | kB: {' | '.join(KINDS)} | records | RSS, MB |")
        for number, day in enumerate(range(FIRST_DAYS, FIRST_DAYS + days), 1):
            call(fleet, "east", "/records/traffic", counts(range(day, day + 1)))
            ingest(home, "travel", [write_days(doors, range(day, day + 1))], ReadOptions())
            alarms = call(fleet, "east", "/alarms")
            if number % 73 == 0 or number == days:
                scored = [len(call(fleet, "east", f"/scorecard/{task}")["days"]) for task in TASKS]
                sizes = " | ".join(f"{size:,.0f}" for size in kilobytes(home))
                memory = psutil.Process(fleet.pid_of("east")).memory_info().rss / 1e6
                told = len(alarms["closed"])
                print(f"| {number} | {scored} | {told} | {sizes} | {memory:.1f} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 365)
