"""What a Flower client does in a round, in each of Flower's modes. `BENCH_CASE` names the case."""

import json
import math
import os
import time
from functools import cache
from pathlib import Path

import numpy as np

FOLDER = Path(os.environ["BENCH_CASE"])
CASE = json.loads((FOLDER / "case.json").read_text())


def first_weights():
    return dict(np.load(FOLDER / "untrained.npz"))


def note_round(number, weights):
    with (FOLDER / "times.txt").open("a") as times:
        print(time.monotonic(), file=times)
    if number == CASE["rounds"]:
        np.savez(FOLDER / "trained.npz", **weights)


def one_round(device, number, weights):
    """The new weights, and the number of examples."""
    if CASE["trains"]:
        return _train(device, number, weights)
    return {name: array + _noise(name, array.shape) for name, array in weights.items()}, 1


@cache
def _noise(name, shape):
    return np.random.default_rng().standard_normal(shape, np.float32) / 1000


@cache
def _model():
    import torch

    from nightfleet_tasks.travel.model import TravelModel

    torch.set_num_threads(1)
    return TravelModel(**CASE["arguments"])


def _train(device, number, weights):
    """nightfleet's own recipe. The examples are ready-made, which spares Flower that work."""
    import torch

    model, steps = _model(), CASE["steps"][device]
    examples = {
        name: np.load(path, mmap_mode="r")
        for path in (FOLDER / str(device)).iterdir()
        for name in [path.stem]
    }
    model.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=CASE["decay"], fused=True)
    order = np.random.default_rng([device, number]).permutation(len(examples["slot"]))
    for index, rows in enumerate(np.array_split(order, steps)):
        progress = (number - 1 + (index + 0.5) / steps) / CASE["rounds"]
        optimiser.param_groups[0]["lr"] = CASE["rate"] * (1 + math.cos(math.pi * progress)) / 2
        batch = {name: torch.from_numpy(array[rows]).float() for name, array in examples.items()}
        optimiser.zero_grad()
        model.loss(model(batch), batch).backward()
        optimiser.step()
    return {name: each.numpy().copy() for name, each in model.state_dict().items()}, len(order)
