"""Methods that do not train, so that only the rest of a round is timed."""

import os
import time
from itertools import count
from pathlib import Path

import numpy as np

from nightfleet_core.methods.fedavg.train import FedAvg
from nightfleet_core.methods.update import Update
from nightfleet_core.models.pruning import mask_by_magnitude

EXCHANGES, PART_BYTES = 300, 20_480


def note(seconds):
    with Path(os.environ["BENCH_TIMES"]).open("a") as times:
        print(seconds, file=times)


class Nudge(FedAvg):
    """Adds this device's fixed noise.

    The device called 0 notes when each round begins, and keeps the weights of the last one.
    """

    def train(self, device, weights):
        yield from ()
        folder = Path(os.environ["BENCH_NOISE"])
        if device.name == "0":
            note(time.monotonic())
            if next(device.once_a_night("rounds", count)) + 1 == int(os.environ["BENCH_ROUNDS"]):
                np.savez(folder / "sent.npz", **weights)
        noise = device.once_a_night("noise", lambda: dict(np.load(folder / f"{device.name}.npz")))
        nudged = {name: array + noise[name] for name, array in weights.items()}
        return Update(nudged, mask_by_magnitude(weights, device.layout, 0))


class Chatter(FedAvg):
    exchanges = True

    def train(self, device, weights):
        part = np.random.default_rng().standard_normal(PART_BYTES // 4, np.float32)
        yield part  # which waits for the others
        started = time.monotonic()
        for _ in range(EXCHANGES):
            yield part
        note((time.monotonic() - started) / EXCHANGES)
        return Update(weights, mask_by_magnitude(weights, device.layout, 0))
