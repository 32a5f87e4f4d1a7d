"""Measures the travel task on MiBici: the figures of docs/results/travel.md.

    python benchmarks/travel_accuracy.py MIBICI/events.csv.gz [CASE ...]

Every method runs a simulated night with default settings, and prints a row of a Markdown table.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path

import numpy as np

from nightfleet.experiment import Experiment
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.values import Array, Json
from nightfleet_tasks.travel.records.communities import (
    DAY,
    Community,
    Records,
    Timeline,
    day_number,
)

VALID_FROM, TEST_FROM = date(2015, 9, 1), date(2015, 11, 1)
SPLIT = {"country": "MX", "held_out_from": str(VALID_FROM)}


def only(records: Records, keep: Callable[[Community], Array]) -> Records:
    kept = {}
    for village, community in records.items():
        if len(events := community.events[keep(community)]):
            timeline = Timeline.of(*np.unique(events["time"] // DAY, return_counts=True))
            kept[village] = replace(community, events=events, timeline=timeline)
    return kept


def few_residents(seed: int) -> Callable[[Records], Records]:
    def cut(records: Records) -> Records:
        everyone = [(name, n) for name, one in records.items() for n in range(len(one.households))]
        drawn = [everyone[n] for n in np.random.default_rng(seed).permutation(len(everyone))[:200]]
        return only(
            records,
            lambda one: np.isin(
                one.events["resident"], [n for village, n in drawn if village == one.village]
            ),
        )

    return cut


def short_history(days: int) -> Callable[[Records], Records]:
    """That many days before the test, and two weeks of it."""
    start, end = day_number(TEST_FROM) - days, day_number(TEST_FROM) + 14
    return lambda records: only(
        records, lambda one: np.isin(one.events["time"] // DAY, np.arange(start, end))
    )


@dataclass(frozen=True)
class Case:
    settings: Json = field(default_factory=lambda: SPLIT)
    cut: Callable[[Records], Records] = lambda records: records


CASES = {
    "whole": Case(),
    "no-calendar": Case(SPLIT | {"country": None}),
    **{f"200-residents-{seed}": Case(cut=few_residents(seed)) for seed in (1, 2, 3)},
    "2-weeks": Case({"country": "MX"}, short_history(14)),
    "4-weeks": Case({"country": "MX"}, short_history(28)),
}


def measure(name: str, records: Records, seed: int) -> None:
    case = CASES[name]
    experiment = Experiment(
        "travel", "fedavg", case.settings, rounds=None, seed=seed, fleet_only=True
    )
    experiment.records, experiment.test_from = case.cut(records), TEST_FROM
    runs, nights = [], []
    for method in ("fedavg", "local", "central"):
        started = time.process_time()
        runs.append(run := experiment.simulate(method))
        held_out = run.night.metrics.get("accuracy", np.nan)  # unknown for weights kept at home
        seconds = time.process_time() - started
        nights.append(f"{method} {run.night.state}, valid {held_out:.2%}, {seconds:.0f} CPU s")
    figures = experiment.study.report(runs[0].backtest, [run.backtest for run in runs[1:]]).figures

    print(f"\n## {name}\n" + "; ".join(nights) + "\n")
    print("| communities | test days | " + " | ".join(figures["accuracy"]) + " |")
    print("|---" * (2 + len(figures["accuracy"])) + "|")
    by_size = sorted(figures["communities"].items(), key=lambda one: one[1]["test_days"])
    print_row("all", [figures])
    print_row("three smallest", [scores for _, scores in by_size[:3]])
    if name == "whole":
        for village, scores in reversed(by_size):
            print_row(village, [scores])
        for use, scores in [("log_loss", figures["log_loss"]), *figures["uses"].items()]:
            print(use, ", ".join(f"{rule} {score:.4f}" for rule, score in scores.items()))


def print_row(title: str, parts: list[Json]) -> None:
    days = sum(part["test_days"] for part in parts)
    rights = [
        sum((part["accuracy"][name] or 0) * part["test_days"] for part in parts)
        for name in parts[0]["accuracy"]
    ]
    cells = " | ".join(f"{100 * right / max(days, 1):.2f}" for right in rights)
    print(f"| {title} | {days:,} | {cells} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure the travel task on MiBici.")
    parser.add_argument("data", type=Path, help="MiBici's events.csv.gz")
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}; else all")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    study = Experiment("travel", "fedavg", {}, rounds=None, seed=0).study
    records = study.read(arguments.data, ReadOptions())
    for name in arguments.cases or CASES:
        measure(name, records, arguments.seed)


if __name__ == "__main__":
    main()
