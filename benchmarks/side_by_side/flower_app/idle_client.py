"""A round without training: each device adds its own fixed noise."""

from functools import cache

import numpy as np
from work import CASE


@cache
def _noise(device):
    return dict(np.load(f"{CASE['noise']}/{device}.npz"))


def one_round(device, number, weights):
    return {name: array + _noise(device)[name] for name, array in weights.items()}, 1
