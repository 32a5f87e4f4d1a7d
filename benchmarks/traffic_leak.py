"""How much of its stations' latest counts one device's summary gives away.

    python benchmarks/traffic_leak.py hzmetro.csv.gz

The observer knows the device's counts on the training days, fits a linear map from its summaries
to them, and applies that map on the test days. A cleverer observer may learn more.
"""

import argparse
from datetime import date
from pathlib import Path

import numpy as np

from nightfleet.simulation.train import train
from nightfleet_core.models.served import Served
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.values import Array
from nightfleet_tasks.traffic.clock import day_number
from nightfleet_tasks.traffic.forecaster import Forecaster
from nightfleet_tasks.traffic.grid import on_grid
from nightfleet_tasks.traffic.plan import Plan
from nightfleet_tasks.traffic.records import Records
from nightfleet_tasks.traffic.settings import TrafficSettings
from nightfleet_tasks.traffic.study import TrafficStudy
from nightfleet_tasks.traffic.task import Traffic
from nightfleet_tasks.traffic.tracks import Track
from nightfleet_tasks.traffic.usual import usual_counts

TEST_FROM = date(2019, 1, 21)
SIZES = 1, 2, 5, 10, 20
RIDGE = 10


def recovered(served: Served, records: Records) -> Array:
    """R² of the latest step's distance from the usual count, for each station and channel."""
    plan = Plan.of(served.terms)
    flows = on_grid(records, plan.grid, plan.channels)
    usual = usual_counts(flows, plan, served.terms.calendar, flows.steps)
    is_settled = (usual.trust == 1).all(axis=(1, 2))
    steps = flows.steps[is_settled]
    secret = (flows.at(steps) - usual.counts[is_settled]).reshape(steps.size, -1)

    origins = steps[:, None] + 1
    summary = (
        Forecaster(served, [Track(plan, flows)], origins)
        .forecast(origins)
        .summary.astype(np.float64)
    )
    keys = summary[..., -1:]
    seen = np.concatenate([summary[..., :1], summary[..., 1:-1] / keys, np.log(keys)], axis=2)
    seen = seen.reshape(steps.size, -1)
    known = plan.grid.day(steps) < day_number(TEST_FROM)
    seen = (seen - seen[known].mean(axis=0)) / (seen[known].std(axis=0) + 1e-9)
    secret = secret - secret[known].mean(axis=0)

    gram = seen[known].T @ seen[known] + RIDGE * np.eye(seen.shape[1])
    guessed = seen[~known] @ np.linalg.solve(gram, seen[known].T @ secret[known])
    return np.asarray(1 - ((guessed - secret[~known]) ** 2).mean(0) / secret[~known].var(0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("hzmetro", type=Path)
    task = Traffic(TrafficSettings(country="CN", held_out_from=date(2019, 1, 19)))
    study = TrafficStudy(task)
    records = study.read(parser.parse_args().hzmetro, ReadOptions())
    trained = train(task, study, records, method="fedstgd", test_from=TEST_FROM)
    served, own = trained.served["owner-1"], trained.records["owner-1"]
    stations = list(own.series)
    for size in SIZES:
        groups = (stations[first : first + size] for first in range(0, len(stations), size))
        shares = np.concatenate([recovered(served, own.of(group)) for group in groups])
        print(f"{size} stations: median R² {np.median(shares):.2f}")


if __name__ == "__main__":
    main()
