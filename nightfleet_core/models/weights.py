"""Weights on the wire and on disk, where they are safetensors, and their average."""

from collections.abc import Iterable

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from nightfleet_core.errors import Refusal
from nightfleet_core.values import Arrays


def pack(weights: Arrays) -> bytes:
    # safetensors writes an array's memory as it lies, so a transposed view would come out wrong.
    return safetensors.numpy.save(
        {name: np.asarray(array, order="C") for name, array in weights.items()}
    )


def unpack(data: bytes) -> Arrays:
    try:
        return dict(safetensors.numpy.load(data))
    except (SafetensorError, KeyError, ValueError) as error:
        raise Refusal(f"The weights are not a readable safetensors file: {error}") from error


def find_flaw(weights: Arrays, like: Arrays) -> str | None:
    """Why `weights` cannot stand in for `like`, if they cannot."""
    if weights.keys() != like.keys():
        return "its weights have other names than the model's"
    for name, array in weights.items():
        if (array.shape, array.dtype) != (like[name].shape, like[name].dtype):
            return f"its weight {name} has another shape or type than the model's"
        if not np.isfinite(array).all():
            return f"its weight {name} is not finite"
    return None


def weighted_mean(shares: Iterable[tuple[Arrays, float]]) -> Arrays:
    """Holds one running sum, however many sets of weights it is given."""
    total: Arrays = {}
    whole = 0.0
    for weights, share in shares:
        whole += share
        for name, array in weights.items():
            total[name] = total.get(name, 0.0) + share * array.astype(np.float64)
    return {name: np.asarray(array / whole, np.float32) for name, array in total.items()}
