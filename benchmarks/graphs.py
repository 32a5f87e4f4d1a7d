"""CPU time to compile each model, and of one training step beside torch's. One thread."""

import os
import statistics
import tempfile
import time
from collections.abc import Callable

import torch

from export.cache import compiled
from export.check import Lengths, example
from export.declared import build
from nightfleet_core.models.graphs import Blueprint, Compiled
from nightfleet_core.models.runtime import OnnxEngine

TRAVEL = Blueprint(
    builder="nightfleet_tasks.travel.model:TravelModel",
    arguments={
        "slots": 6,
        "days": 14,
        "places": 4,
        "memory": 32,
        "width": 64,
        "plain": False,
        "side": 0.25,
    },
)
TRAFFIC = Blueprint(
    builder="nightfleet_tasks.traffic.model:Flow",
    arguments={"past": 8, "future": 8, "clock": 13, "rank": 16, "width": 8, "coverage": 0.9},
)
CASES = (
    ("travel", TRAVEL, [{"batch": 32}, {"batch": 256}]),
    ("traffic", TRAFFIC, [{"batch": 16, "stations": 20}, {"batch": 16, "stations": 80}]),
)
STEPS = 200


def cpu_seconds() -> float:
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def timed(work: Callable[..., object], *arguments: object) -> float:
    start = cpu_seconds()
    work(*arguments)
    return cpu_seconds() - start


def step_times(blueprint: Blueprint, graphs: Compiled, lengths: Lengths) -> list[float]:
    """Medians for onnxruntime and for torch, taken in turns. torch runs the bare module."""
    engine, model = OnnxEngine(graphs.graphs), build(blueprint, seed=0)
    weights, arrays = example(model, lengths)
    batch = {name: torch.from_numpy(array) for name, array in arrays.items()}
    for name, weight in model.named_parameters():
        weight.data = torch.from_numpy(weights[name])

    def in_torch() -> None:
        model.zero_grad()
        torch.autograd.backward(model.loss(model(batch), batch))

    pairs = [(timed(engine.run, "train", weights, arrays), timed(in_torch)) for _ in range(STEPS)]
    return [statistics.median(times) for times in zip(*pairs, strict=True)]


def main() -> None:
    torch.set_num_threads(1)
    for name, blueprint, sizes in CASES:
        cold, cached, reseeded = (timed(compiled, blueprint, seed) for seed in (0, 0, 1))
        print(f"{name}: cold {cold:.1f} s, cached {cached:.3f} s, new seed {reseeded:.1f} s")
        for lengths in sizes:
            ours, theirs = step_times(blueprint, compiled(blueprint, 0), lengths)
            print(f"  {lengths}: onnxruntime {1000 * ours:.1f} ms, torch {1000 * theirs:.1f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NIGHTFLEET_CACHE"] = folder
        main()
