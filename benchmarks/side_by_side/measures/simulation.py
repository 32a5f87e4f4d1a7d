"""Simulations of many devices on one machine."""

import os
import time

from nightfleet.simulation.train import run_night
from side_by_side import floors
from side_by_side.bench import OURS, Bench, Figures
from side_by_side.case import Case
from side_by_side.measures.rounds import median_gap

ROUNDS = 8


def simulate(bench: Bench) -> Figures:
    what, case = "simulating 100 devices: s", bench.copies(100, {}, ROUNDS)
    theirs = bench.flower_for(case)
    yield what, OURS, _simulate(case)
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    yield what, f"{OURS}, on one core", _simulate(case)
    yield what, "bare loop, on one core", floors.bare_loop(case)
    os.sched_setaffinity(0, cores)
    started, times = time.monotonic(), theirs.simulation().times
    yield what, "Flower's simulation", times[-1] - started
    # Ours is timed in a process that has started, so here the first round counts as a later one.
    yield what, "Flower's, without starting", ROUNDS * median_gap(times) / 1000


def thousand(bench: Bench) -> Figures:
    for devices in (1000, 100):
        seconds = _simulate(bench.copies(devices, {}, rounds=2))
        yield "simulating two rounds: s", f"{devices:,} devices", seconds


def _simulate(case: Case) -> float:
    experiment, started = case.experiment, time.monotonic()
    run_night(experiment.job, experiment.study, experiment.records, experiment.test_from, None)
    return time.monotonic() - started
