"""Kills the coordinator, an agent or the broker at random moments of real nights.

    python benchmarks/kills.py [--kills 100] [--seed 0]

Each night is a new job with the same seed, so it should release the weights of a calm night.
The jobs do without secure sums, since a device blurs a sum that it repeats.
"""

import argparse
import os
import random
import tempfile
import time
from collections import Counter
from itertools import count
from pathlib import Path

import psutil

from coordinator.jobs import jobs
from coordinator.jobs.waiting import wait_for_night
from coordinator.records import Night
from nightfleet.experiment import Experiment
from nightfleet.local_fleet import LocalFleet

ROUNDS = {"travel": 4, "traffic": 10, "vision": 3}
DEVICES = 3
KILLS_A_NIGHT = 6


def kill_one(fleet: LocalFleet, chance: random.Random) -> str | None:
    victim = chance.choice(["coordinator", "broker", "agent", "agent", "training", "fork server"])
    name = chance.choice(list(fleet.agents))
    home = fleet.coordinator if victim in ("coordinator", "broker") else fleet.agents[name]
    process = fleet.processes[home.folder]
    if victim not in ("coordinator", "agent"):
        children = psutil.Process(process.pid).children(recursive=True)
        if victim != "broker":
            is_training = victim == "training"
            children = [each for each in children if (each.nice() > os.nice(0)) == is_training]
        if not (alive := [each for each in children if each.status() != psutil.STATUS_ZOMBIE]):
            return None
        alive[0].kill()
        return victim
    process.kill()
    process.wait()
    fleet.start_coordinator() if victim == "coordinator" else fleet.start_agent(name)
    return victim


def stormy_night(
    fleet: LocalFleet, number: int, chance: random.Random, kills: int
) -> tuple[Night, list[str]]:
    """Each kill falls at a random moment after the night has reached a random round."""
    store, victims = fleet.coordinator.store(), []
    rounds = sorted(chance.randint(0, store.night(number).job.rounds + 1) for _ in range(kills))
    for round_ in rounds:
        while not (night := store.night(number)).is_over and night.round < round_:
            time.sleep(0.01)
        time.sleep(chance.expovariate(3))
        if not store.night(number).is_over and (victim := kill_one(fleet, chance)):
            victims.append(victim)
    return wait_for_night(fleet.coordinator, number, lambda _: None)[0], victims


def run_task(task: str, wanted: int, chance: random.Random, folder: Path) -> None:
    dealing = {"split": "iid"} if task == "vision" else {}
    experiment = Experiment(
        task, None, {}, rounds=ROUNDS[task], seed=0, dealing=dealing, compress=True
    )
    experiment.synthesise(folder)
    by_device = experiment.study.partition(experiment.records, None if task == "travel" else 4)
    victims, nights = Counter[str](), Counter[str]()
    with LocalFleet(folder, "mosquitto") as fleet:
        for name in list(by_device)[:DEVICES]:
            records = experiment.study.before(by_device[name], experiment.test_from)
            fleet.add_device(name, task, experiment.study.write(records, folder / name))
            fleet.start_agent(name)
        fleet.wait_until_connected()
        store = fleet.coordinator.store()
        for index in count():
            if (left := wanted - victims.total()) <= 0:
                break
            job = experiment.job.with_(name=f"night-{index}", paused=True, aggregation="mean")
            jobs.add(store, job)
            kills = min(left, KILLS_A_NIGHT) if index else 0
            night, killed = stormy_night(fleet, store.add_night(job).number, chance, kills)
            if index == 0:
                calm = night
                continue
            victims.update(killed)
            if night.state != calm.state:
                nights[f"LOST ({night.reason})"] += 1
            elif set(night.heard_by_round.values()) != {DEVICES}:
                nights["a device missed a round"] += 1
            elif night.lineup.models() == calm.lineup.models():
                nights["the calm night's weights"] += 1
            else:
                nights[f"OTHER WEIGHTS ({night.absences})"] += 1
    print(f"{task} ({calm.state}): kills {dict(victims)}; nights {dict(nights)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Kill programs during real nights.")
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for place, task in enumerate(ROUNDS):
        with tempfile.TemporaryDirectory() as scratch:
            share = len(range(place, arguments.kills, len(ROUNDS)))
            run_task(task, share, random.Random(f"{arguments.seed} {task}"), Path(scratch))
