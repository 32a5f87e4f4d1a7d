"""The random weights and inputs that graphs are checked on."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from export.model import Model
from nightfleet_core.models.formulas import value_of
from nightfleet_core.models.graphs import NOISE, Port
from nightfleet_core.seeds import Rng
from nightfleet_core.values import Array, Arrays

Lengths = Mapping[str, int]


def disturbed(start: Array, rng: Rng, *, keeps_sign: bool) -> Array:
    """A layer that starts at zero would hide every fault below it."""
    noise = rng.random(start.shape, np.float32) * 2 - 1
    if keeps_sign or not start.size:
        return np.asarray(np.where(start == 0, 0.1 * noise, start * (1 + 0.2 * noise)), "float32")
    return np.asarray(start + noise * min(0.1, float(start.std()) or 0.1), "float32")


def inputs_to_try(
    model: Model, ports: Mapping[str, Port], lengths: Lengths, rng: Rng
) -> Iterator[Arrays]:
    """Of both signs at first. But models take logarithms, of an input or of what it leaves of 1."""
    signed, positive, shares = {}, {}, {}
    for name, port in ports.items():
        shape = shape_of(port, lengths)
        if port.ids or name == NOISE:
            drawn = _ids(port.ids, shape, rng) if port.ids else rng.random(shape, np.float32)
            signed[name] = positive[name] = shares[name] = drawn
            continue
        positive[name] = np.asarray(rng.uniform(0.1, 1, shape), "float32")
        shares[name] = positive[name] / math.prod(
            each for each in port.shape if isinstance(each, int)
        )
        is_target = name in model.targets
        signed[name] = (
            positive[name] if is_target else np.asarray(rng.normal(size=shape), "float32")
        )
    yield from (signed, positive, shares)


def _ids(count: int, shape: list[int], rng: Rng) -> Array:
    """Some repeat, and some are 0, which often means padding."""
    ids = rng.integers(count, size=shape)
    if ids.ndim > 1 and shape[-1] > 2:
        ids[..., -1], ids[..., 1] = 0, ids[..., 0]
    return np.asarray(ids)


def shape_of(port: Port, lengths: Lengths) -> list[int]:
    return [value_of(axis, lengths) for axis in port.shape]
