"""CPU time to compile each model, and of one training step beside torch's. One thread.

With --int8: one answer of a release in float32 and in int8, as its dense layer grows.
"""

import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable

import torch

from export.building.declared import build
from export.cache import compiled
from export.checking.check import Lengths, example
from nightfleet_core.models.graphs import Blueprint, Compiled
from nightfleet_core.models.onnx_file import assemble
from nightfleet_core.models.runtime import OnnxEngine, Session

TRAVEL = Blueprint(
    builder="nightfleet_tasks.travel.model:TravelModel",
    arguments={
        "slots": 6,
        "days": 14,
        "places": 4,
        "memory": 16,
        "width": 64,
        "plain": False,
        "side": 0.1,
    },
)
TRAFFIC = Blueprint(
    builder="nightfleet_tasks.traffic.model:Flow",
    arguments={
        "past": 8,
        "future": 8,
        "clock": 13,
        "rank": 16,
        "width": 8,
        "hidden": 64,
        "coverage": 0.9,
    },
)
GREY, COLOUR = (
    Blueprint(
        builder="nightfleet_tasks.vision.model:VisionModel",
        arguments={
            "height": side,
            "width": side,
            "channels": channels,
            "classes": list("0123456789"),
            "units": [16, 32, 128],
        },
    )
    for side, channels in ((28, 1), (32, 3))
)
CASES = (
    ("travel", TRAVEL, [{"batch": 32}, {"batch": 256}]),
    ("traffic", TRAFFIC, [{"batch": 16, "stations": 20}, {"batch": 16, "stations": 80}]),
    ("vision, grey", GREY, [{"batch": 32}]),
    ("vision, colour", COLOUR, [{"batch": 32}]),
)
STEPS = 100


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


def beside_int8() -> None:
    for units in (128, 512, 2048):
        blueprint = COLOUR.with_(arguments=COLOUR.arguments | {"units": [16, 32, units]})
        graphs = compiled(blueprint, 0).graphs
        weights, question = example(build(blueprint, seed=0), {"batch": 1})
        sessions = [Session(assemble(graphs[name], weights, {})) for name in ("release", "int8")]
        turns = [[timed(each.run, question) for each in sessions] for _ in range(10 * STEPS)]
        plain, int8 = (1000 * statistics.median(times) for times in zip(*turns, strict=True))
        print(f"{units} units: float32 {plain:.3f} ms, int8 {int8:.3f} ms ({int8 / plain:.2f})")


def beside_torch() -> None:
    for name, blueprint, sizes in CASES:
        cold, cached, reseeded = (timed(compiled, blueprint, seed) for seed in (0, 0, 1))
        print(f"{name}: cold {cold:.1f} s, cached {cached:.3f} s, new seed {reseeded:.1f} s")
        for lengths in sizes:
            ours, theirs = step_times(blueprint, compiled(blueprint, 0), lengths)
            print(f"  {lengths}: onnxruntime {1000 * ours:.1f} ms, torch {1000 * theirs:.1f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NIGHTFLEET_CACHE"] = folder
        torch.set_num_threads(1)
        if "--int8" in sys.argv:
            beside_int8()
        else:
            beside_torch()
