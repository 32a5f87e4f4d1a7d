"""Reproduces docs/results/choices.md: what each device serves, tested beside its other models.

    python benchmarks/choices.py DATA [CASE ...]

DATA is the folder of real data sets. Each case is one simulated night, with seed 0.
"""

import argparse
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from edge_agent.serving.fallback import bad_stretch
from edge_agent.serving.releases import stand_in, stored_release
from edge_agent.training.comparing import Contest
from nightfleet.experiment import Experiment
from nightfleet.simulation.fleet import SimulatedFleet
from nightfleet_core.day.choice import Comparison, Model
from nightfleet_core.day.scores import DayScore, Maker, Score
from nightfleet_core.gate import noise_in
from nightfleet_core.models.served import Served
from nightfleet_core.study import TrainedFleet
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.values import Array, Json
from nightfleet_tasks.vision.serving.answers import probabilities_of
from nightfleet_tasks.vision.training.terms import VisionTerms

PLANTED = "planted"  # traffic's forecasts are 30% low, and travel's first trips a slot late
LOOKS_A_DAY = 24
RIVALS: tuple[Model, ...] = ("own", "rule")


@dataclass(frozen=True)
class Case:
    task: str
    file: str
    settings: Json = field(default_factory=dict)
    test_from: date | None = None
    options: Json = field(default_factory=dict)


JANUARY = {"held_out_from": "2019-01-19", "country": "CN"}, date(2019, 1, 21)
JUNE = {"held_out_from": "2018-06-12", "country": "US"}, date(2018, 6, 19)
MARCH = {"held_out_from": "2012-03-06"}, date(2012, 3, 7)
AUTUMN = {"held_out_from": "2015-10-25", "country": "MX"}, date(2015, 11, 1)
COUNTERS = (
    *("montreal_bikes", "melbourne_pedestrians", "leeds_footfall", "seattle_fremont"),
    *("muenster_bikes", "moers_pedestrians", "minnesota_i94"),
)
SHORT, BY_LABELS = {"rounds": 10}, {"devices": 8, "rounds": 3, "dealing": {"split": "labels"}}
CASES = {
    **{name: Case("traffic", f"forms/{name}.csv") for name in COUNTERS},
    "montreal-mean": Case(
        "traffic", "forms/montreal_bikes.csv", options={"protection": {"aggregation": "mean"}}
    ),
    "nyc-taxi-events": Case("traffic", "traffic/nyc_taxi_events.csv.gz"),
    "hzmetro": Case("traffic", "traffic/hzmetro.csv.gz", *JANUARY),
    "hangzhou-10min": Case("traffic", "traffic/hangzhou_10min.csv.gz", *JANUARY, SHORT),
    "nyc-taxi": Case("traffic", "traffic/nyc_taxi.csv.gz", *JUNE, SHORT),
    "los-loop": Case("traffic", "traffic/los_loop.csv.gz", *MARCH, SHORT | {"devices": 8}),
    "mibici": Case("travel", "travel/mibici/events.csv.gz", *AUTUMN),
    "skab": Case("series", "series/skab.csv.gz", {"ignore": "anomaly"}, options={"devices": 8}),
    "cifar10": Case("vision", "vision/cifar10.npz", {"window": 1000}, options=BY_LABELS),
    "cifar100": Case("vision", "vision/cifar100.npz", {"window": 1000}, options=BY_LABELS),
    "trashnet": Case("vision", "vision/trashnet", options={"devices": 4, "dealing": {"groups": 1}}),
}


@dataclass
class Tested:
    """One device's losses on the test records, example by example."""

    losses: dict[str, Array]
    clusters: list[Array]
    days: Array | None = None

    def is_worse_than(self, rival: str) -> bool:
        gaps = self.losses["served"] - self.losses[rival]
        runs = np.arange(gaps.size) * 10 // gaps.size
        noise = noise_in(gaps, self.clusters or [runs]) or noise_in(gaps, [runs]) or 0
        return bool(gaps.mean() > noise)


Models = dict[str, dict[str, Served]]  # by kind, and then by device
Tester = Callable[[Experiment, dict[str, Any], Models, bool], Iterator[tuple[str, Tested]]]


def on_counts(
    experiment: Experiment, records: dict[str, Any], models: Models, exchanges: bool
) -> Iterator[tuple[str, Tested]]:
    def backtest(kind: str, with_peers: bool) -> Any:
        trained = TrainedFleet(kind, with_peers, records, models[kind], {})
        return experiment.study.backtest(trained, experiment.test_from)

    made = backtest("served", exchanges)
    rule = made.usual if made.last is None else made.last
    said = {"served": made.forecast, "rule": rule, PLANTED: 0.7 * made.forecast}
    said |= {"own": backtest("own", False).forecast} if models["own"] else {}
    is_scored, grid = ~np.isnan(sum(said.values()) + made.truth), made.terms.grid
    for device in dict.fromkeys(made.owners):
        cells = is_scored & (np.array(made.owners) == device)[:, None, None]
        sizes, days = cells.sum((1, 2, 3)), grid.day(made.origins)
        losses = {
            kind: np.where(cells, np.abs(its - made.truth), 0).sum((1, 2, 3))[sizes > 0]
            / sizes[sizes > 0]
            for kind, its in said.items()
        }
        days = days[sizes > 0].clip(made.days.start) - made.days.start
        span = -(-made.terms.steps_out * grid.interval // 86_400)
        yield device, Tested(losses, [days // span], days)


def on_dataset(
    experiment: Experiment, records: dict[str, Any], models: Models, exchanges: bool
) -> Iterator[tuple[str, Tested]]:
    is_travel = experiment.job.task == "travel"
    for device, served in models["served"].items():
        if is_travel:  # only the test days are wanted
            task = type(experiment.task)(experiment.task.settings.with_(training_days=1))
            dataset = type(experiment.study)(task).test_dataset(
                records[device], served.terms, experiment.test_from
            )
        else:
            dataset = experiment.task.dataset(records[device], served.terms)
        runs = {kind: its[device].run for kind, its in models.items() if device in its}
        runs.setdefault("rule", dataset.baseline)
        losses: dict[str, list[Array]] = {kind: [] for kind in [*runs, *[PLANTED] * is_travel]}
        for batch in dataset.held_out():
            said = {kind: run(batch) for kind, run in runs.items()}
            if is_travel:
                late = np.roll(said["served"]["slot_probabilities"], 1, axis=1)
                said[PLANTED] = said["served"] | {"slot_probabilities": late}
            for kind, outputs in said.items():
                losses[kind].append(dataset.measure(batch, outputs)["loss"])
        clusters = list(dataset.clusters())
        days = clusters[0] - clusters[0].min() if is_travel else None
        yield device, Tested({k: np.concatenate(v) for k, v in losses.items()}, clusters, days)


def on_images(
    experiment: Experiment, records: dict[str, Any], models: Models, exchanges: bool
) -> Iterator[tuple[str, Tested]]:
    for device, served in models["served"].items():
        test, losses = records[device].test, {}
        labels = VisionTerms.of(served.terms).places_of(records[device].classes)[test.labels]
        for kind in (kind for kind, its in models.items() if device in its):
            chances = probabilities_of(models[kind][device], test)
            losses[kind] = -np.log(chances[np.arange(len(labels)), labels].clip(1e-7))
        yield device, Tested(losses, [np.arange(len(labels))])


TESTERS: dict[str, Tester] = {"traffic": on_counts, "vision": on_images}


def days_left(tested: Tested, kind: str, compared: Comparison, is_live: bool) -> tuple[int, int]:
    """On how many test days a release that came that midnight is left, and how many there are."""
    assert tested.days is not None
    earlier: list[DayScore] = []
    left, days = 0, np.unique(tested.days).tolist()
    for day in days:
        ours, theirs = (tested.losses[each][tested.days == day] for each in (kind, "rule"))
        maker, when = Maker("", day, "fleet"), date.min + timedelta(day)
        ends = np.unique(np.linspace(ours.size, 1, LOOKS_A_DAY if is_live else 1).astype(int))
        looks = [
            DayScore(when, maker, {"": Score.of_cases(ours[:end], theirs[:end])}, False)
            for end in ends
        ]
        left += any(bad_stretch([*earlier, each], maker, compared.rule_error) for each in looks)
        earlier = [*earlier[-12:], looks[-1]]
    return left, len(days)


def night_of(experiment: Experiment, records: dict[str, Any]) -> tuple[SimulatedFleet, float]:
    """The fleet after its night, and that night's CPU time over its time without comparing."""
    study, decide, spent = experiment.study, Contest.decide, []

    def timed(contest: Contest) -> Any:
        started = time.thread_time()
        found = decide(contest)
        spent.append(time.thread_time() - started)
        return found

    known = {name: study.before(its, experiment.test_from) for name, its in records.items()}
    fleet, started = SimulatedFleet(known), time.process_time()
    with mock.patch.object(Contest, "decide", timed):
        fleet.run_night(experiment.job)
    whole = time.process_time() - started
    return fleet, whole / (whole - sum(spent))


def measure(name: str, case: Case, data: Path) -> None:
    options = {"rounds": None, "compress": True} | case.options
    experiment = Experiment(case.task, None, case.settings, seed=0, **options)
    experiment.read(data / case.file, ReadOptions(), case.test_from)
    records = experiment.study.partition(experiment.records, experiment.devices)
    fleet, cost = night_of(experiment, records)
    models: Models = {kind: {} for kind in ("served", *RIVALS)}
    installed = {}
    for device, place in fleet.places.items():
        for order in place.store.serving().values():
            installed[device] = its = stored_release(order, place.blobs, place.store)
            models["served"][device] = its.served
            for kind in RIVALS:
                found = stand_in(its, kind, place.blobs, place.store)
                if kind == "own" and order.at_home:
                    found = its.served.as_released
                models[kind] |= {device: replace(found, in_place_of=None)} if found else {}
    if not installed:
        print(f"| {name} | held: {fleet.store.night(1).reason} |")
        return
    exchanges = any(its.summarises for its in installed.values())
    tested = dict(TESTERS.get(case.task, on_dataset)(experiment, records, models, exchanges))
    means = [
        np.concatenate(
            [its.losses.get(kind, its.losses["served"]) for its in tested.values()]
        ).mean()
        for kind in ("served", *RIVALS)
    ]
    worse = [
        f"{device} than {kind}: {its.losses['served'].mean():.4g}, {its.losses[kind].mean():.4g}"
        for device, its in tested.items()
        for kind in RIVALS
        if kind in its.losses and its.is_worse_than(kind)
    ]
    left = [
        np.sum(
            [(0, 0)]
            + [
                days_left(its, kind, compared, case.task == "traffic")
                for device, its in tested.items()
                if its.days is not None and installed[device].choice.model != "rule"
                if (compared := installed[device].comparison)
            ],
            axis=0,
        )
        for kind in ("served", PLANTED)
    ]
    chosen = Counter(its.choice.model for its in installed.values())
    cells = [
        f"{name}, {experiment.job.rounds} rounds, {len(records)} devices",
        ", ".join(f"{count} {model}" for model, count in sorted(chosen.items())),
        *(f"{mean:.4g}" for mean in means),
        "; ".join(worse) or "none",
        *(f"{count} of {days}" if days else "" for count, days in left),
        f"{cost:.2f}",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"unknown cases: {', '.join(sorted(unknown))}")
    print("| case | serve | test loss | own | rule | worse | days left | planted | CPU |")
    for name in arguments.cases or CASES:
        measure(name, CASES[name], arguments.data)


if __name__ == "__main__":
    main()
