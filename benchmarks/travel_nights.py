"""Replays MiBici one day at a time, with a night after each.

    python benchmarks/travel_nights.py MIBICI/events.csv.gz [--nights 120] [--villages 7,8,9]

One fleet lives through all the nights, each of which starts from the current release. Every few
nights a new fleet trains afresh on the same records. Both predict each following day.
"""

import argparse
import time
from collections import Counter
from collections.abc import Mapping
from datetime import date, timedelta
from pathlib import Path

import numpy as np

from coordinator.records import Job
from edge_agent.serving.releases import stored_release
from nightfleet.cli.options import settings_from
from nightfleet.experiment import Experiment
from nightfleet.simulation.fleet import SimulatedFleet
from nightfleet_core.models.served import Served
from nightfleet_core.study import TrainedFleet
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.values import Array
from nightfleet_tasks.travel.records.communities import Records


def serving(fleet: SimulatedFleet, job: Job) -> dict[str, Served]:
    return {
        name: stored_release(order, place.blobs, place.store).served
        for name, place in fleet.places.items()
        if (order := place.store.serving().get(job.name))
    }


def until(experiment: Experiment, devices: Mapping[str, Records], day: date) -> dict[str, Records]:
    return {name: experiment.study.before(own, day) for name, own in devices.items()}


def scores(
    experiment: Experiment, devices: Mapping[str, Records], served: Mapping[str, Served], day: date
) -> Array:
    """For each of that day's first trips: whether its slot was predicted, and the log loss."""
    known = until(experiment, devices, day + timedelta(1))
    parts = []
    trained = TrainedFleet("fedavg", False, known, served, {})
    for one in experiment.study.backtest(trained, day).days:
        went = (slots := one.happened("slot")) >= 0
        chances = one.model.probabilities[went, slots[went]]
        parts.append(np.column_stack([one.model.slot[went] == slots[went], -np.log(chances)]))
    return np.concatenate(parts)


def print_row(title: str, nightly: list[Array], afresh: list[Array]) -> None:
    ours, theirs = np.concatenate(nightly), np.concatenate(afresh)
    gap = 100 * (ours[:, 0] - theirs[:, 0])
    print(
        f"| {title} | {len(gap):,} | {100 * ours[:, 0].mean():.2f} | "
        f"{100 * theirs[:, 0].mean():.2f} | {gap.mean():+.2f} ± {gap.std() / len(gap) ** 0.5:.2f} "
        f"| {ours[:, 1].mean():.3f} | {theirs[:, 1].mean():.3f} |",
        flush=True,
    )


def replay(experiment: Experiment, records: Records, days: list[date], every: int) -> None:
    job, devices = experiment.job, experiment.study.partition(records, None)
    fleet = SimulatedFleet(until(experiment, devices, days[0]))
    outcomes, nightly, afresh = Counter[str](), [], []
    print("| nights | days out | nightly | afresh | gap | nightly loss | afresh loss |")
    print("|---" * 7 + "|")
    for number, day in enumerate(days):
        known = until(experiment, devices, day)
        for name, own in known.items():
            fleet.replace_records(name, own)
        outcomes[fleet.run_night(job).state] += 1
        if number % every == 0:
            fresh = SimulatedFleet(known)
            fresh.run_night(job)
        nightly.append(scores(experiment, devices, serving(fleet, job), day))
        afresh.append(scores(experiment, devices, serving(fresh, job), day))
        if (number + 1) % every == 0:
            print_row(f"{number + 2 - every} to {number + 1}", nightly[-every:], afresh[-every:])
    print_row("all", nightly, afresh)
    print(f"\nNights: {dict(outcomes)}. CPU seconds: {time.process_time():.0f}.")


def main() -> None:
    parser = argparse.ArgumentParser(description="Replay MiBici, one night after each day.")
    parser.add_argument("data", type=Path, help="MiBici's events.csv.gz")
    parser.add_argument("--nights", type=int, default=120)
    parser.add_argument("--last-day", type=date.fromisoformat, default=date(2015, 12, 31))
    parser.add_argument("--afresh-every", type=int, default=15, help="nights")
    parser.add_argument("--villages", help="with commas; else all")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE")
    arguments = parser.parse_args()
    settings = settings_from(arguments.set, country="MX")
    experiment = Experiment(
        "travel", "fedavg", settings, rounds=None, seed=0, compress=True, fleet_only=True
    )
    records = experiment.study.read(arguments.data, ReadOptions())
    if arguments.villages:
        records = {village: records[village] for village in arguments.villages.split(",")}
    days = [arguments.last_day - timedelta(back) for back in reversed(range(arguments.nights))]
    replay(experiment, records, days, arguments.afresh_every)


if __name__ == "__main__":
    main()
