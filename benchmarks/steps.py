"""A training step of ordinary networks, optimiser included, against torch's on one thread.

    python benchmarks/steps.py [NAME...] [--runs 3] [--pixels 64]
    python benchmarks/steps.py resnet18 --cores 2 [--batch 32]

Each side runs in a process of its own. The time is the median CPU time of a step, and the memory is
that process's peak. Our side imports no torch. With `--cores`, each side on so many cores is held
against itself on one, by the clock on the wall. Torch's gain shows what the machine has to give.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from export.cache import compiled
from nightfleet_core.models.graphs import Blueprint, Compiled

SECONDS, FEWEST_STEPS = 1.0, 3


def shape_of(name: str, pixels: int) -> tuple[int, ...]:
    """With 0 for `pixels`, an image keeps its case's own size."""
    from networks import CASES

    shape = CASES[name].shape
    return (shape[0], pixels, pixels) if pixels and len(shape) == 3 else shape


def checked(name: str, pixels: int) -> object:
    from networks import CASES

    from export.wrapped import Checked

    return Checked(CASES[name].build(), shape_of(name, pixels), CASES[name].ids)


def ours(name: str, batch: int, pixels: int, cores: int) -> Callable[[], None]:
    import numpy as np

    from edge_agent.training.stepping import Stepping
    from nightfleet_core.footprint import is_large
    from nightfleet_core.methods.optimiser import AdamW, Recipe
    from nightfleet_core.models.graphs import GRADIENT
    from nightfleet_core.models.runtime import OnnxEngine
    from nightfleet_core.models.statistics import statistics_in, without_statistics
    from nightfleet_core.models.weights import named

    model, rng = compiled_for(name, pixels), np.random.default_rng(0)
    ports = {"input": model.layout.inputs["input"], "target": model.layout.outputs["output"]}
    arrays = {
        key: rng.integers(1, port.ids, (batch, *port.shape[1:]))
        if port.ids
        else rng.standard_normal((batch, *port.shape[1:]), np.float32)
        for key, port in ports.items()
    }
    threads = cores if is_large(model.costs, "train") else 1
    engine = Stepping(
        OnnxEngine(model.graphs, {"train": threads}, model.frozen.copy),
        rng if model.layout.draws else None,
        statistics_in(model.weights),
    )
    optimiser = AdamW(without_statistics(model.weights), Recipe(1e-3, 0.01), (), {})

    def step() -> None:
        results = engine.run("train", optimiser.weights | engine.statistics, arrays)
        optimiser.step(named(GRADIENT, results), 1e-3)

    return step


def theirs(name: str, batch: int, pixels: int, cores: int) -> Callable[[], None]:
    import torch
    from networks import CASES

    torch.set_num_threads(cores)
    case = CASES[name]
    network, shape = case.build(), (batch, *shape_of(name, pixels))
    x = torch.randint(1, case.ids, shape) if case.ids else torch.randn(shape)
    with torch.no_grad():
        target = torch.randn_like(network(x))
    optimiser = torch.optim.AdamW(network.parameters(), 1e-3)

    def step() -> None:
        optimiser.zero_grad()
        torch.nn.functional.mse_loss(network(x), target).backward()
        optimiser.step()

    return step


def compiled_for(name: str, pixels: int = 0) -> Compiled:
    return compiled(
        Blueprint(builder="steps:checked", arguments={"name": name, "pixels": pixels}), 0
    )


def measure(side: str, name: str, batch: int, pixels: int, cores: int) -> None:
    step, times = {"ours": ours, "torch": theirs}[side](name, batch, pixels, cores or 1), []
    clock = time.perf_counter if cores else time.process_time
    step()
    while len(times) < FEWEST_STEPS or sum(times) < SECONDS:
        start = clock()
        step()
        times.append(clock() - start)
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    print(json.dumps([1000 * statistics.median(times), int(status["VmHWM"].split()[0]) / 1024]))


def apart(side: str, name: str, batch: int, pixels: int, cores: int = 0) -> list[float]:
    command = [sys.executable, __file__, "--side", side, "--batch", str(batch), name]
    command += ["--pixels", str(pixels), "--cores", str(cores)]
    settings = os.environ | {"OMP_NUM_THREADS": str(cores or 1), "OPENBLAS_NUM_THREADS": "1"}
    return json.loads(subprocess.run(command, env=settings, stdout=-1, check=True).stdout)


def compare_cores(name: str, batch: int, pixels: int, cores: int, runs: int) -> None:
    for side in ("ours", "torch"):
        pairs = [[apart(side, name, batch, pixels, n)[0] for n in (1, cores)] for _ in range(runs)]
        figures = *zip(*pairs, strict=True), [one / more for one, more in pairs]
        cells = (
            f"{statistics.median(each):{form}} ({min(each):{form}} to {max(each):{form}})"
            for each, form in zip(figures, (".0f", ".0f", ".2f"), strict=True)
        )
        print(f"| {name} | {batch} | {side} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--side", help=argparse.SUPPRESS)
    parser.add_argument("--batch", type=int)
    parser.add_argument("--pixels", type=int, default=0)
    parser.add_argument("--cores", type=int, default=0)
    given = parser.parse_args()
    if given.side:
        return measure(given.side, given.names[0], given.batch, given.pixels, given.cores)
    from networks import CASES

    if given.cores:
        print(f"| network | batch | side | ms on one core | on {given.cores} | times as fast |")
    else:
        print("| network | batch | ms | torch's | ratio | MB | torch's | ratio |")
    for name in given.names or CASES:
        compiled_for(name, given.pixels)
        batch = given.batch or CASES[name].batch
        if given.cores:
            compare_cores(name, batch, given.pixels, given.cores, given.runs)
            continue
        runs = [
            [apart(side, name, batch, given.pixels) for side in ("ours", "torch")]
            for _ in range(given.runs)
        ]
        cells = [name, str(batch)]
        for figure in (0, 1):
            pairs = [(one[figure], other[figure]) for one, other in runs]
            cells += [f"{statistics.median(side):.1f}" for side in zip(*pairs, strict=True)]
            cells.append(f"{statistics.median(one / other for one, other in pairs):.2f}")
        print(f"| {' | '.join(cells)} |", flush=True)
    return None


if __name__ == "__main__":
    main()
