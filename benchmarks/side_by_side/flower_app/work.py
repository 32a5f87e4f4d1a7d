"""What Flower's programs share, in each of its modes. `BENCH_CASE` names the case's folder."""

import json
import math
import os
import time
from importlib import import_module
from pathlib import Path

import numpy as np

FOLDER = Path(os.environ["BENCH_CASE"])
CASE = json.loads((FOLDER / "case.json").read_text())


def first_weights():
    return dict(np.load(FOLDER / "first.npz"))


def note_time():
    with (FOLDER / "times.txt").open("a") as times:
        print(time.monotonic(), file=times)


def note_round(number, weights):
    """`weights` is a function, so that only the last round pays for reading them."""
    note_time()
    if number == CASE["rounds"]:
        np.savez(FOLDER / "saving.npz", **weights())
        (FOLDER / "saving.npz").rename(FOLDER / "trained.npz")


def load():
    """The module that does a client's rounds, with all that it imports."""
    return import_module(f"{CASE['client']}_client")


def one_round(device, number, weights):
    """The new weights, and the number of examples."""
    return load().one_round(device, number, weights)


def rate_at(number, index, steps):
    """nightfleet's own schedule, which falls along a cosine over the night."""
    progress = (number - 1 + (index + 0.5) / steps) / CASE["rounds"]
    return CASE["rate"] * (1 + math.cos(math.pi * progress)) / 2
