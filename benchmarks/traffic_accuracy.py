"""Reproduces the accuracy figures of docs/results/traffic.md.

    python benchmarks/traffic_accuracy.py FOLDER [CASE ...] [--seeds 3] [--rivals fedavg,local]

FOLDER holds hzmetro.csv.gz, hangzhou_10min.csv.gz, nyc_taxi.csv.gz, los_loop.csv.gz and
los_loop_links.csv. The rival lightgbm needs that package.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path

import numpy as np
from one_night import train

from nightfleet_core.seeds import rng_for
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.values import Json
from nightfleet_tasks.traffic.evaluation.backtest import TrafficBacktest
from nightfleet_tasks.traffic.evaluation.scores import figures
from nightfleet_tasks.traffic.evaluation.study import TrafficStudy
from nightfleet_tasks.traffic.evaluation.synthetic import synthetic_metro
from nightfleet_tasks.traffic.records.reading import CounterFile
from nightfleet_tasks.traffic.records.series import Records, Series
from nightfleet_tasks.traffic.settings import TrafficSettings
from nightfleet_tasks.traffic.task import Traffic

Source = Callable[[Path, int], Records]  # from the folder and a seed


def real(name: str) -> Source:
    study = TrafficStudy(Traffic(TrafficSettings()))
    return lambda folder, seed: study.read(folder / f"{name}.csv.gz", ReadOptions())


def linked(name: str) -> Source:
    """With its links, which all owners share."""

    def read(folder: Path, seed: int) -> Records:
        links = tuple(CounterFile(folder / f"{name}_links.csv", ReadOptions()).links())
        records = replace(real(name)(folder, seed), links=links, shared=links)
        return records.of(records.series)

    return read


def lagged_hzmetro(folder: Path, seed: int) -> Records:
    """Synthetic: four white noises scale the stations, and reach the first owner an hour early."""
    records = real("hzmetro")(folder, seed)
    steps = next(iter(records.series.values())).times.size
    noises = np.exp(0.2 * rng_for(seed, "lag").normal(size=(4, steps + 4, 1)))
    series = {}
    for number, (name, its) in enumerate(records.series.items()):
        noise = noises[number % 4, 4:] if number < 20 else noises[number % 4, :-4]
        series[name] = Series(its.times, (its.counts * noise).astype(np.float32))
    return replace(records, series=series)


@dataclass(frozen=True)
class Case:
    source: Source
    settings: Json = field(default_factory=dict)
    test_from: date | None = None
    devices: int = 4

    def study(self, **changes: object) -> TrafficStudy:
        return TrafficStudy(Traffic(TrafficSettings(**self.settings | changes)))


JANUARY, JANUARY_TEST = {"held_out_from": "2019-01-19", "country": "CN"}, date(2019, 1, 21)
JUNE, JUNE_TEST = {"held_out_from": "2018-06-12", "country": "US"}, date(2018, 6, 19)
CASES = {
    "hzmetro": Case(real("hzmetro"), JANUARY, JANUARY_TEST),
    "no-country": Case(real("hzmetro"), JANUARY | {"country": None}, JANUARY_TEST),
    "last-hour": Case(real("hzmetro"), JANUARY | {"last_hour_only": True}, JANUARY_TEST),
    "hangzhou-10min": Case(real("hangzhou_10min"), JANUARY, JANUARY_TEST),
    "nyc-taxi": Case(real("nyc_taxi"), JUNE, JUNE_TEST),
    "los-loop": Case(linked("los_loop"), {"held_out_from": "2012-03-06"}, date(2012, 3, 7), 8),
    "hzmetro-links": Case(linked("hzmetro"), JANUARY, JANUARY_TEST),
    "synthetic-lag": Case(lagged_hzmetro, JANUARY, JANUARY_TEST),
    "synthetic-metro": Case(lambda _, seed: synthetic_metro(seed)),
    "synthetic-no-links": Case(lambda _, seed: replace(synthetic_metro(seed), links=())),
}


def measure(case: Case, methods: list[str], folder: Path, seed: int) -> Json:
    """What `nightfleet simulate traffic` would write to report.json."""
    study, records = case.study(), case.source(folder, seed)
    night = {"test_from": case.test_from or study.default_test_from(records), "seed": seed}
    tested: list[TrafficBacktest] = []
    for method in methods:
        if method == "lightgbm":
            from boosted_trees import boosted

            tested.append(boosted(tested[0], seed))
        else:
            trained = train(
                study.task, study, records, method=method, devices=case.devices, **night
            )
            tested.append(study.backtest(trained, night["test_from"]))
    return figures(tested[0], tested[1:])


def show(name: str, reports: list[Json]) -> None:
    print(f"\n{name}: {reports[0]['test_windows']} windows, mean of {len(reports)} seeds")
    print("| method | MAE | RMSE | MAPE % | MAE by step | MAE by seed |")
    for method in reports[0]["methods"]:
        runs = [report["methods"][method] for report in reports]
        means = [np.mean([run[metric] for run in runs]) for metric in ("mae", "rmse", "mape")]
        by_step = np.mean([[step["mae"] for step in run["by_step"]] for run in runs], axis=0)
        cells = [*([mean] for mean in means), by_step, [run["mae"] for run in runs]]
        texts = (", ".join(f"{number:.2f}" for number in cell) for cell in cells)
        print(f"| {method} | {' | '.join(texts)} |")
    alone = np.mean([report["alone"]["mae"] for report in reports])
    coverage = ", ".join(f"{report['interval']['coverage']:.1%}" for report in reports)
    print(f"MAE without peers {alone:.2f}; the interval covers {coverage}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rivals", default="fedavg,local,central,lightgbm")
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"unknown cases: {', '.join(sorted(unknown))}")
    methods = ["fedstgd", *filter(None, arguments.rivals.split(","))]
    seeds = range(arguments.seeds)
    for name in arguments.cases or CASES:
        show(name, [measure(CASES[name], methods, arguments.folder, seed) for seed in seeds])


if __name__ == "__main__":
    main()
