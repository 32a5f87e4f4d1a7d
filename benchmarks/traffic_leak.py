"""How much of its stations' latest counts an owner gives away, alone and in a sum.

    python benchmarks/traffic_leak.py hzmetro.csv.gz

The observer knows the device's counts on the training days, fits a linear map from what it sees
to them, and applies that map on the test days. A cleverer observer may learn more. Stations move
together, so the same is tried on a sum in which other stations take the owner's place.
"""

import argparse
from dataclasses import replace
from datetime import date
from pathlib import Path

import numpy as np
from one_night import train

from nightfleet_core.models.private import PrivateState
from nightfleet_core.models.served import Served
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.values import Array
from nightfleet_tasks.traffic.evaluation.study import TrafficStudy
from nightfleet_tasks.traffic.records.clock import day_number
from nightfleet_tasks.traffic.records.series import Records
from nightfleet_tasks.traffic.serving.forecaster import Forecaster
from nightfleet_tasks.traffic.settings import TrafficSettings
from nightfleet_tasks.traffic.task import Traffic
from nightfleet_tasks.traffic.training.grid import on_grid
from nightfleet_tasks.traffic.training.terms import TrafficTerms
from nightfleet_tasks.traffic.training.tracks import Track
from nightfleet_tasks.traffic.training.usual import usual_counts

TEST_FROM = date(2019, 1, 21)
CASES = [(size, others) for size in (1, 5) for others in (0, 20, 40, 70)]
DRAWS = 12
RIDGE = 10


def recovered(served: Served, owner: Records, summed: Records) -> Array:
    """R² of the owner's latest distance from the usual count, for each station and channel."""
    terms = TrafficTerms.of(served.terms)
    flows = on_grid(owner, terms.grid, terms.channels)
    usual = usual_counts(flows, terms, served.terms.calendar, flows.steps)
    is_settled = (usual.trust == 1).all(axis=(1, 2))
    steps = flows.steps[is_settled]
    secret = (flows.at(steps) - usual.counts[is_settled]).reshape(steps.size, -1)

    origins, track = steps[:, None] + 1, Track(terms, on_grid(summed, terms.grid, terms.channels))
    summary = Forecaster(served, [track], origins).forecast(origins).summary.astype(np.float64)
    keys = summary[..., -1:]
    seen = np.concatenate([summary[..., :1], summary[..., 1:-1] / keys, np.log(keys)], axis=2)
    seen = seen.reshape(steps.size, -1)
    known = terms.grid.day(steps) < day_number(TEST_FROM)
    seen = (seen - seen[known].mean(axis=0)) / (seen[known].std(axis=0) + 1e-9)
    secret = secret - secret[known].mean(axis=0)

    gram = seen[known].T @ seen[known] + RIDGE * np.eye(seen.shape[1])
    guessed = seen[~known] @ np.linalg.solve(gram, seen[known].T @ secret[known])
    return np.asarray(1 - ((guessed - secret[~known]) ** 2).mean(0) / secret[~known].var(0))


def with_every_station(models: list[Served]) -> Served:
    """The shared weights with all owners' private ones, so that any stations can be summed."""
    states = [each.private for each in models]
    private = PrivateState(
        rows=tuple(row for each in states for row in each.rows),
        weights={
            k: np.concatenate([each.weights[k] for each in states]) for k in states[0].weights
        },
        notes={"levels": {k: v for each in states for k, v in each.notes["levels"].items()}},
    )
    return replace(models[0], private=private)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("hzmetro", type=Path)
    task = Traffic(TrafficSettings(country="CN", held_out_from=date(2019, 1, 19)))
    study = TrafficStudy(task)
    records = study.read(parser.parse_args().hzmetro, ReadOptions())
    trained = train(task, study, records, method="fedstgd", test_from=TEST_FROM)
    served, stations = with_every_station([*trained.served.values()]), list(records.series)
    rng = np.random.default_rng(0)
    print("| owner's stations | others in the sum | median R² | with strangers in its place |")
    for size, others in CASES:
        found = []
        for _ in range(DRAWS):
            own, strangers, rest = np.split(rng.permutation(stations), [size, 2 * size])
            sums = (records.of([*some, *rest[:others]]) for some in (own, strangers))
            found.append([recovered(served, records.of(own), summed) for summed in sums])
        with_it, without = np.median(np.concatenate(found, axis=1), axis=1)
        print(f"| {size} | {others} | {with_it:.2f} | {without:.2f} |", flush=True)


if __name__ == "__main__":
    main()
