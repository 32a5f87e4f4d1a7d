"""365 nights of real processes, one straight after the other, each with a new day of records.

    python benchmarks/a_year.py [NIGHTS]

The records are synthetic. The agent keeps 60 days of them, so that its window fills early.
"""

import random
import sys
import tempfile
from datetime import datetime, timedelta
from pathlib import Path

import psutil

from coordinator.jobs import jobs
from coordinator.jobs.waiting import wait_for_night
from edge_agent.records.ingesting import ingest
from edge_agent.records.retention import drop_old_records
from nightfleet.local_fleet import LocalFleet
from nightfleet_core.logs import LOG_FILE
from nightfleet_core.tables.options import ReadOptions

HOUSEHOLDS, KEEP_DAYS, FIRST_DAYS = 20, 60, 14


def write_days(path: Path, days: range) -> Path:
    lines = ["household_id,opened_time"]
    for day in days:
        chance = random.Random(day)
        for household in (each for each in range(HOUSEHOLDS) if chance.random() < 0.8):
            hour = (7, 10, 17)[household % 3] + chance.gauss(0, 1)
            lines.append(f"{household},{datetime(2025, 1, 1) + timedelta(day, round(3600 * hour))}")
    path.write_text("\n".join(lines))
    return path


def sizes(fleet: LocalFleet, home: Path) -> str:
    """A log is counted apart, since it stops growing only at 2 MB. SQLite's own stops at 4."""
    files = [path for path in home.rglob("*") if path.is_file() and path.name != "log.txt"]
    logs = sum(
        path.stat().st_size
        for path in files
        if path.name.startswith(LOG_FILE) or path.name.endswith("-wal")
    )
    rest = sum(path.stat().st_size for path in files) - logs
    memory = psutil.Process(fleet.processes[home].pid).memory_info().rss
    return f"{rest / 1e6:.2f} | {logs / 1e6:.2f} | {memory / 1e6:.1f}"


def main(folder: Path, nights: int) -> None:
    with LocalFleet(folder) as fleet:
        home = fleet.add_device(
            "east", "travel", [write_days(folder / "day.csv", range(FIRST_DAYS))]
        )
        with home.settings().path.open("a") as settings:
            settings.write(f"[records]\nkeep_days = {KEEP_DAYS}\n")
        fleet.start_agent("east")
        fleet.wait_until_connected()
        store = fleet.coordinator.store()
        jobs.add(
            store, job := jobs.make_job("doors", "travel", None, {}, 2, paused=True, compress=True)
        )
        print("| night | release | coordinator: files | logs | RSS | agent: files | logs | RSS |")
        for number in range(1, nights + 1):
            day = write_days(
                folder / "day.csv", range(FIRST_DAYS + number - 1, FIRST_DAYS + number)
            )
            ingest(home, "travel", [day], ReadOptions())
            drop_old_records(home)  # which the agent does by the real clock
            night, _ = wait_for_night(
                fleet.coordinator, store.add_night(job).number, lambda _: None
            )
            assert night.state != "failed", night.reason
            if number % 73 == 0 or number == 100:
                both = " | ".join(sizes(fleet, each.folder) for each in (fleet.coordinator, home))
                print(
                    f"| {number} | {store.current_release('doors').number} | {both} |", flush=True
                )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 365)
