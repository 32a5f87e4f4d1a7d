"""What robust aggregation and differential privacy cost the travel task.

    python benchmarks/protection.py robust|private MIBICI/events.csv.gz [--validate] [--runs N]

With --validate, the test period is left alone and the two months before it stand in for it.
"""

import argparse
from dataclasses import replace
from datetime import date
from pathlib import Path
from unittest.mock import patch

import numpy as np

from edge_agent.serving.releases import stored_release
from nightfleet.experiment import Experiment
from nightfleet.simulation.fleet import SimulatedFleet
from nightfleet_core.errors import Refusal
from nightfleet_core.methods.fedavg.train import FedAvg
from nightfleet_core.privacy.budget import Budget
from nightfleet_core.study import TrainedFleet
from nightfleet_core.tables.options import ReadOptions

VALID_FROM, TEST_FROM = date(2015, 9, 1), date(2015, 11, 1)


def accuracy(experiment: Experiment, trained: TrainedFleet) -> str:
    """Of the first trip's slot, in percent, and its log loss."""
    hits, losses = [], []
    for day in experiment.study.backtest(trained, experiment.test_from).days:
        went = (slots := day.happened("slot")) >= 0
        hits.append(day.model.slot[went] == slots[went])
        losses.append(-np.log(day.model.probabilities[went, slots[went]]))
    return f"{100 * np.concatenate(hits).mean():.2f} (loss {np.concatenate(losses).mean():.3f})"


def robust(experiment: Experiment) -> None:
    devices, job = sorted(experiment.records), experiment.job

    def scaling(factor: float, honest=FedAvg.train):
        def train(self, device, weights):
            update = yield from honest(self, device, weights)
            if device.name not in devices[:2]:
                return update
            scaled = {k: weights[k] + factor * (v - weights[k]) for k, v in update.weights.items()}
            return replace(update, weights=scaled)

        return train

    for factor in (1, -1, 100):
        for aggregation in ("mean",) if factor == 1 else ("mean", "clipped", "trimmed", "median"):
            experiment.job = job.with_(aggregation=aggregation)
            # Without the check that every night makes, which would leave the hundredfold out.
            with (
                patch.object(FedAvg, "train", scaling(factor)),
                patch("coordinator.rules.phases.checks.MAX_MOVE", np.inf),
            ):
                try:
                    found = accuracy(experiment, experiment.simulate("fedavg").trained)
                except Refusal as refusal:
                    found = str(refusal)[:60]
            print(f"two updates times {factor}, {aggregation}: {found}", flush=True)


def private(experiment: Experiment, epsilons: list[float | None]) -> None:
    """The whole year's budget is spent, on as many nights as it pays for."""
    study = experiment.study
    by_device = study.partition(experiment.records, None)
    for epsilon in epsilons:
        job = experiment.job.with_(privacy=epsilon and Budget(epsilon=epsilon))
        fleet = SimulatedFleet(
            {k: study.before(v, experiment.test_from) for k, v in by_device.items()}
        )
        states = [fleet.run_night(job).state for _ in range(job.privacy.nights if epsilon else 1)]
        served = {
            name: stored_release(order, place.blobs, place.store).served
            for name, place in fleet.places.items()
            if (order := place.store.serving().get(job.name))
        }
        found = (
            accuracy(experiment, TrainedFleet("fedavg", False, by_device, served, {}))
            if served
            else None
        )
        print(f"epsilon {epsilon}: {found}, nights {states}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Measure what protection costs.")
    parser.add_argument("what", choices=["robust", "private"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--validate", action="store_true")
    parser.add_argument("--runs", type=int, default=2, help="of each ε, since noise has no seed")
    arguments = parser.parse_args()
    settings = {"country": "MX"}
    if arguments.what == "private" and not arguments.validate:
        settings["held_out_from"] = str(VALID_FROM)
    experiment = Experiment(
        "travel", "fedavg", settings, rounds=None, seed=0, compress=True, fleet_only=True
    )
    experiment.read(arguments.data, ReadOptions(), TEST_FROM)
    if arguments.validate:
        experiment.records = experiment.study.before(experiment.records, experiment.test_from)
        experiment.test_from = VALID_FROM
    if arguments.what == "robust":
        robust(experiment)
    else:
        private(experiment, [*[0.3, 1, 3, 8] * arguments.runs, None])
