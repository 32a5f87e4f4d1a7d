"""What the graphs predict of a training step, against what is measured, at ratios 0 and 0.5.

    python benchmarks/footprints.py [NAME...] [--runs 3]

Each measurement is a process of its own, without torch. The time is the least CPU time of a step
with its optimiser, and the memory is what that process gains at its peak, from having the weights
to having trained. The upload is a packed update, without compression.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from steps import compiled_for

from edge_agent.training.stepping import Stepping
from firmware_profiles.needs import rate_of, step_work
from firmware_profiles.probe import probe
from firmware_profiles.profile import MB
from nightfleet_core.footprint import FLOAT_BYTES, Sized, Usage, footprint_of
from nightfleet_core.methods.optimiser import AdamW, Recipe
from nightfleet_core.methods.update import Update
from nightfleet_core.models.graphs import GRADIENT
from nightfleet_core.models.pruning import mask_by_magnitude, prune
from nightfleet_core.models.runtime import OnnxEngine
from nightfleet_core.models.statistics import statistics_in, without_statistics
from nightfleet_core.models.weights import named

RATIOS = 0.0, 0.5
SECONDS, FEWEST_STEPS = 0.4, 3
OPTIMISER_COPIES = 4  # of the weights: themselves, two moments and the last step's gradients


def measure(name: str, batch: int, ratio: float) -> None:
    import onnxruntime  # noqa: F401  (its own memory is the agent's, not the step's)

    model, rng = compiled_for(name), np.random.default_rng(0)
    mask = mask_by_magnitude(model.weights, model.layout, ratio)
    kept = prune(model.weights, model.layout, mask)
    upload = len(Update(kept, mask).pack())
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = resident_mb("VmRSS")

    ports = {"input": model.layout.inputs["input"], "target": model.layout.outputs["output"]}
    arrays = {
        key: rng.integers(1, port.ids, (batch, *port.shape[1:]))
        if port.ids
        else rng.standard_normal((batch, *port.shape[1:]), np.float32)
        for key, port in ports.items()
    }
    graphs = OnnxEngine(model.graphs, frozen=model.frozen.copy)
    engine = Stepping(graphs, rng if model.layout.draws else None, statistics_in(kept))
    optimiser = AdamW(without_statistics(kept), Recipe(1e-3, 0.01), (), {})
    times: list[float] = []
    while len(times) < FEWEST_STEPS or sum(times[1:]) < SECONDS:
        start = time.process_time()
        results = engine.run("train", optimiser.weights | engine.statistics, arrays)
        optimiser.step(named(GRADIENT, results), 1e-3)
        times.append(time.process_time() - start)
    print(json.dumps([1000 * min(times), resident_mb("VmHWM") - before, upload]))


def resident_mb(kind: str) -> float:
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return int(status[kind].split()[0]) / 1024


def apart(name: str, batch: int, ratio: float) -> list[float]:
    command = [sys.executable, __file__, name, "--batch", str(batch), "--ratio", str(ratio)]
    settings = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    return json.loads(subprocess.run(command, env=settings, stdout=-1, check=True).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--batch", type=int)
    parser.add_argument("--ratio", type=float, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.ratio is not None:
        return measure(given.names[0], given.batch, given.ratio)
    from networks import CASES

    print(f"{(profile := probe()).gflops} GFLOPS")
    print("| network | ratio | ms predicted | measured | MB predicted | measured | time | upload |")
    for name in given.names or CASES:
        costs, batch = compiled_for(name).costs, given.batch or CASES[name].batch
        ratios = RATIOS if costs.widths else RATIOS[:1]
        # In turns, so that other work on the machine slows both ratios alike.
        runs = np.array([[apart(name, batch, each) for each in ratios] for _ in range(given.runs)])
        for ratio, its in zip(ratios, runs.swapaxes(0, 1), strict=True):
            kept = footprint_of(costs, Usage("", batch, 1, batch, batch_work=0), ratio)
            held = Sized(costs, ratio).memory("train", batch)
            held += FLOAT_BYTES * OPTIMISER_COPIES * kept.weights
            ms, mb, _ = map(statistics.median, its.T)
            time_share, _, upload_share = np.median(its / runs[:, 0], axis=0)
            figures = 1000 * step_work(kept) / rate_of(profile), ms, held / MB, mb
            cells = " | ".join(f"{each:.3g}" for each in figures)
            print(
                f"| {name} | {ratio:g} | {cells} | {time_share:.0%} | {upload_share:.0%} |",
                flush=True,
            )
    return None


if __name__ == "__main__":
    main()
