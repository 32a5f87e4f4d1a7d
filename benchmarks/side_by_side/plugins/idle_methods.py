"""Methods that do not train, so that only the rest of a round is timed."""

import os
import time
from pathlib import Path

import numpy as np

from nightfleet_core.methods.combiner import Combiner
from nightfleet_core.methods.fedavg.train import FedAvg
from nightfleet_core.methods.update import Update
from nightfleet_core.models.pruning import mask_by_magnitude

EXCHANGES, PART_BYTES = 300, 20_480


def note(seconds):
    with Path(os.environ["BENCH_TIMES"]).open("a") as times:
        print(seconds, file=times)


class Nudge(FedAvg):
    """Adds noise, which compresses no better than a real change does."""

    combiner = "idle_methods:TimedAverage"

    def train(self, device, weights):
        yield from ()
        draw = np.random.default_rng().standard_normal
        noise = device.once_a_night(
            "noise", lambda: {k: draw(v.shape, np.float32) / 1000 for k, v in weights.items()}
        )
        nudged = {name: array + noise[name] for name, array in weights.items()}
        return Update(nudged, mask_by_magnitude(weights, device.layout, 0))


class TimedAverage(Combiner):
    def combine(self, previous, replies):
        note(time.monotonic())
        return super().combine(previous, replies)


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
