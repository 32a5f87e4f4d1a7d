"""What the protocols cost when nothing trains: a round, a secure round and an exchange."""

import os
import statistics
from functools import cache

import numpy as np

from coordinator.jobs.jobs import make_job
from nightfleet_core.models.weights import flat, pack
from nightfleet_core.sums.secure_sum import threshold
from nightfleet_core.values import Arrays
from side_by_side import floors
from side_by_side.bench import OURS, QUICKEST, Bench, Figures
from side_by_side.case import Case
from side_by_side.flower import Flower, Outcome
from side_by_side.ours import Ours, fleet_of

CLEAR, SECURE = "a round without training, in the clear: ms", "a secure round without training: ms"

DEVICES = 10
ONE_MEGABYTE = {"size": 9.2}
ROUNDS = 50  # of which ours also scores every fifth, and the median passes over those
SECAGG_ROUNDS = 6
MOST_ERROR = 0.1  # of a night's change; rounding makes a few percent, and a missing device 32%


class Idle:
    """Devices that each add their own noise to a 1 MB model, so that the right sum is known."""

    def __init__(self, bench: Bench) -> None:
        case = bench.copies(DEVICES, ONE_MEGABYTE)
        self.devices, self.first = bench.devices_of(case), case.model.weights
        self._bench, self._noise, self._mean = bench, bench.folder(), 0.0
        self._noise.mkdir()
        for device in range(DEVICES):
            # Noise compresses no better than a real change does.
            draw = np.random.default_rng(device).standard_normal
            noise = {name: draw(each.shape, np.float32) / 1000 for name, each in self.first.items()}
            np.savez(self._noise / f"{device}.npz", **noise)
            self._mean += flat(noise) / DEVICES
        os.environ |= {"BENCH_NOISE": str(self._noise), "BENCH_ROUNDS": str(ROUNDS)}

    def flower(self, rounds: int, *, is_secure: bool = False) -> Flower:
        details = {"noise": str(self._noise), "threshold": is_secure and threshold(DEVICES)}
        return self._bench.flower(DEVICES).plan("idle", self.first, rounds, details)

    def ms_of_ours(self, ours: Ours, **choices: object) -> float:
        job = make_job("idle", "travel", "nudge", ONE_MEGABYTE, ROUNDS, fleet_only=True, **choices)
        ours.night(ours.add(job))
        self._check(dict(np.load(sent := self._noise / "sent.npz")), ROUNDS - 1)
        sent.unlink()
        if len(times := ours.noted_times()) != ROUNDS:
            raise RuntimeError(f"{ROUNDS} rounds began {len(times)} times.")
        return median_gap(times)

    def ms_of_flower(self, ran: Outcome) -> float:
        self._check(ran.weights, len(ran.times) - 1)
        return median_gap(ran.times)

    def _check(self, weights: Arrays, rounds: int) -> None:
        wanted = rounds * self._mean
        error = np.linalg.norm(flat(weights) - flat(self.first) - wanted) / np.linalg.norm(wanted)
        if not error < MOST_ERROR:
            raise RuntimeError(f"The sums of {rounds} rounds are wrong by {error:.1%}.")


idle_of = cache(Idle)


def median_gap(times: list[float]) -> float:
    """In ms. The first round also starts things up, so it is left out."""
    return 1000 * statistics.median(np.diff(times[1:]))


def round_(bench: Bench) -> Figures:
    idle, clear = idle_of(bench), f"{OURS}, --aggregation mean"
    with fleet_of(idle.devices, bench.folder()) as ours:
        yield CLEAR, clear, idle.ms_of_ours(ours, aggregation="mean", compress=True)
        yield CLEAR, f"{clear} --no-compress", idle.ms_of_ours(ours, aggregation="mean")
        yield SECURE, OURS, idle.ms_of_ours(ours, compress=True)
    yield CLEAR, QUICKEST, idle.ms_of_flower(idle.flower(ROUNDS).quickest())
    simulated = idle.flower(SECAGG_ROUNDS, is_secure=True).simulation()
    yield SECURE, "Flower's SecAgg+, simulated", idle.ms_of_flower(simulated)
    size = len(pack(idle.first))
    floor = floors.broker_round_trip(bench.folder(), DEVICES, size, ROUNDS, is_signed=False)
    yield CLEAR, "bare broker", 1000 * floor


def exchange(bench: Bench) -> Figures:
    what, case = "an exchange among 4 devices: ms", Case(bench.synthetic("traffic", {}, devices=4))
    with fleet_of(bench.devices_of(case), bench.folder()) as ours:
        ours.night(ours.add(make_job("idle", "traffic", "chatter", {}, 3, aggregation="mean")))
        yield what, OURS, 1000 * statistics.median(ours.noted_times())
    floor = floors.broker_round_trip(bench.folder(), 4, 20_480, 900, is_signed=True)
    yield what, "bare broker", 1000 * floor
