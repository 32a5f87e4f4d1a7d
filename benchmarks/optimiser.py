"""The CPU time of one optimiser step, beside torch's on one thread."""

import statistics
import time
from functools import partial

import numpy as np
import torch

from nightfleet_core.methods.optimiser import AdamW, Recipe

_BLOCKS = [64 * 64] * 4 + [64 * 128, 128 * 256, 256 * 512] + [128**2, 256**2, 512**2] * 3
MODELS = {
    "as ResNet-18": [9 * size for size in _BLOCKS] + [64, 128, 256, 512] * 10 + [2**17, 2**15],
    "160 weights": [96, 96, 864, 14_000, 96, 96, 40_000, 96] * 20,
    "tiny": [96, 32, 1024, 32, 32, 1],
}


def milliseconds(step) -> float:
    times = []
    for _ in range(12):
        started = time.process_time()
        step()
        times.append(time.process_time() - started)
    return 1000 * statistics.median(times[1:])


if __name__ == "__main__":
    torch.set_num_threads(1)
    rng = np.random.default_rng(0)
    for model, sizes in MODELS.items():
        weights = {f"{place:03}": rng.random(size, np.float32) for place, size in enumerate(sizes)}
        theirs = [torch.tensor(each, requires_grad=True) for each in weights.values()]
        for each in theirs:
            each.grad = each.detach().clone()
        steps = {
            "nightfleet": partial(AdamW(weights, Recipe(0.01, 0.01), (), {}).step, weights, 0.01),
            "torch": torch.optim.AdamW(theirs).step,
            "torch, fused": torch.optim.AdamW(theirs, fused=True).step,
        }
        times = "; ".join(f"{name} {milliseconds(step):.3g} ms" for name, step in steps.items())
        print(f"{model}, {sum(sizes):,} numbers: {times}")
