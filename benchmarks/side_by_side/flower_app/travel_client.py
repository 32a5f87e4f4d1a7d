"""A round of the travel model. The examples are ready-made, which spares Flower that work."""

import numpy as np
import torch
from work import CASE, FOLDER, rate_at

from nightfleet_tasks.travel.model import TravelModel

torch.set_num_threads(1)
MODEL = TravelModel(**CASE["arguments"])


def _optimiser():
    return torch.optim.AdamW(MODEL.parameters(), weight_decay=CASE["decay"], fused=True)


_optimiser()  # the first one imports more of torch


def one_round(device, number, weights):
    steps, optimiser = CASE["steps"][device], _optimiser()
    examples = {
        path.stem: np.load(path, mmap_mode="r") for path in (FOLDER / str(device)).iterdir()
    }
    MODEL.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    order = np.random.default_rng([device, number]).permutation(len(examples["slot"]))
    for index, rows in enumerate(np.array_split(order, steps)):
        optimiser.param_groups[0]["lr"] = rate_at(number, index, steps)
        batch = {name: torch.from_numpy(array[rows]).float() for name, array in examples.items()}
        optimiser.zero_grad()
        MODEL.loss(MODEL(batch), batch).backward()
        optimiser.step()
    return {name: each.numpy().copy() for name, each in MODEL.state_dict().items()}, len(order)
