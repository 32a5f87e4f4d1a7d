"""How a travel agent's time grows with its records.

.venv/bin/python benchmarks/agent.py EVENTS_FILE
"""

import csv
import sys
import tempfile
import time
from datetime import date
from pathlib import Path

from nightfleet.experiment import Experiment
from nightfleet.simulation.train import run_night as simulate_night
from nightfleet_core.tables.options import ReadOptions

NO_TEST = date(2100, 1, 1)  # the agent gets every record


def experiment_on(data: Path) -> Experiment:
    experiment = Experiment("travel", None, {}, rounds=None, seed=0)
    experiment.read(data, ReadOptions(), NO_TEST)
    return experiment


def with_copies(events: Path, copies: int, folder: Path) -> Path:
    """The same community with each resident there so many times."""
    with events.open(newline="") as source, (folder / "copies.csv").open("w", newline="") as target:
        reader = csv.DictReader(source)
        writer = csv.DictWriter(target, reader.fieldnames)
        writer.writeheader()
        for row in reader:
            ids = (f"{row['household_id']}-{copy}" for copy in range(copies))
            writer.writerows(row | {"household_id": household} for household in ids)
    return folder / "copies.csv"


def cpu_seconds(data: Path) -> float:
    """To import the records, and train and score for a night."""
    started = time.process_time()
    experiment = experiment_on(data)
    simulate_night(experiment.job, experiment.study, experiment.records, NO_TEST, None)
    return time.process_time() - started


def main(data: Path, scratch: Path) -> None:
    experiment = experiment_on(data)
    by_device = experiment.study.partition(experiment.records, None)
    largest = max(experiment.records, key=lambda village: len(experiment.records[village].events))
    events_file, *_ = experiment.study.write(by_device[largest], scratch / "largest")
    once, tenfold = (cpu_seconds(with_copies(events_file, copies, scratch)) for copies in (1, 10))
    print(
        f"ten times its records take {tenfold / once:.1f} times the CPU"
        f" ({once:.0f} s, {tenfold:.0f} s)"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Path(folder))
