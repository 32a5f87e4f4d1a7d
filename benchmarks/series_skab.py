"""Reproduces the figures of docs/results/series.md.

    python benchmarks/series_skab.py skab.csv.gz [--methods fedavg,local] [--seeds 3] [--tuning]

Every run trains on its first 400 rows. The labels of every third run, from the first, chose the
settings. With --tuning only those are scored, at several thresholds.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from nightfleet.experiment import Experiment
from nightfleet_core.tables.options import ReadOptions
from nightfleet_tasks.series.evaluation.backtest import RULE_LIMIT, detection
from nightfleet_tasks.series.training.calibration import Calibration
from nightfleet_tasks.series.training.terms import SeriesTerms
from nightfleet_tasks.series.training.windows import Frame

TRAIN_ROWS, MOST_FALSE_ALARMS = 400, 0.2


def figures(machines, field, limit):
    said, truth = (np.concatenate([getattr(m, n) for m in machines]) for n in (field, "truth"))
    return detection(said > limit, truth)


def show(name, parts, field, limit):
    cells = (
        "{f1:.3f} | {false_alarms:.1%} | {missed:.1%}".format(**figures(machines, field, limit))
        for machines in parts.values()
    )
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def best_limit(machines):
    """The rule's limit with the best F1 among those that keep the false alarms in bounds."""
    tried = {limit: figures(machines, "rule", limit) for limit in np.arange(1, 12, 0.25)}
    able = [limit for limit, its in tried.items() if its["false_alarms"] <= MOST_FALSE_ALARMS]
    return max(able, key=lambda limit: tried[limit]["f1"])


def without_network(made, run):
    """The same charts, with the row before as the forecast."""

    def repeat(batch):
        return {"prediction": batch["window"][:, :, -2]}

    settings, terms = made.task.settings, SeriesTerms.of(run.night.terms)
    for machine, tested in zip(made.records, run.backtest.machines, strict=True):
        found = Calibration.of(machine.take(slice(TRAIN_ROWS)), terms, settings, repeat)
        frame = Frame.of(machine, terms.sensors, found.scale, settings)
        yield replace(tested, said=found.normal.score(frame, repeat, settings).scores[TRAIN_ROWS:])


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("--methods", default="fedavg,local")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--tuning", action="store_true")
    given = parser.parse_args()
    settings = {"train_rows": TRAIN_ROWS, "ignore": "anomaly"}
    print("F1, false alarms and missed rows: of the tuning runs, the others, and all.")
    for seed in range(given.seeds):
        made = Experiment(
            "series",
            None,
            settings,
            rounds=None,
            seed=seed,
            compress=True,
            one_process=True,
            fleet_only=True,
        )
        made.read(given.data, ReadOptions())
        chosen = {machine.name for machine in made.records[::3]}
        for method in given.methods.split(","):
            started, run = time.process_time(), made.simulate(method)
            spent, machines = time.process_time() - started, run.backtest.machines
            parts = {"tuning": [each for each in machines if each.name in chosen]}
            if not given.tuning:
                parts |= {"others": [each for each in machines if each.name not in chosen]}
                parts |= {"all": machines}
            for limit in (4.5, 5, 5.5, 6, 6.5) if given.tuning else [made.task.settings.threshold]:
                show(f"{method}, seed {seed}, above {limit}", parts, "said", limit)
            print(f"{spent:.0f} CPU seconds. {run.night.reason}")
    plain = {each.name: each for each in without_network(made, run)}
    plain_parts = {part: [plain[each.name] for each in its] for part, its in parts.items()}
    show("the charts without a network", plain_parts, "said", made.task.settings.threshold)
    for limit in (RULE_LIMIT, best_limit(parts["tuning"])):
        show(f"simple rule, above {limit}", parts, "rule", limit)
    show("always on", parts, "rule", -1)


if __name__ == "__main__":
    main()
