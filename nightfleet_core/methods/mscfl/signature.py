"""A mask over links that reflects a device's records, whatever its ratio and its group.

A link is a pair of connected units. Its bit says whether removing it from the untrained model
would raise the device's loss. Those weights never change, so any two signatures compare.
"""

import math
from dataclasses import dataclass
from itertools import islice

import numpy as np

from nightfleet_core.methods.method import Device
from nightfleet_core.models.graphs import Layout
from nightfleet_core.seeds import Rng
from nightfleet_core.values import Array, Arrays

MAX_LINKS = 2**15  # a larger model is sampled, which bounds the coordinator's memory
MAX_BATCHES = 32  # of a device's recent records
CHANCE = 0.5  # the share of bits in which unrelated signatures differ
_CHUNKS = 8
_HALVINGS = 8
_DRAWS = 4
_GAIN = 16


@dataclass(frozen=True)
class Signature:
    """What a device tells of its records: a bit for each link of the model."""

    bits: Array  # packed into bytes
    noise: float  # the share of bits in which two halves of the device's own records differ

    def as_extras(self) -> Arrays:
        return {"signature": self.bits, "noise": np.array([self.noise], np.float32)}

    @classmethod
    def among(cls, extras: Arrays, links: int) -> "Signature | None":
        """The signature in an update's extras, if they hold a sound one over that many links."""
        bits, noise = extras.get("signature"), extras.get("noise")
        if bits is None or bits.dtype != np.uint8 or bits.shape != (math.ceil(links / 8),):
            return None
        if noise is None or noise.dtype != np.float32 or noise.shape != (1,):
            return None
        return cls(bits, float(noise[0])) if 0 <= noise[0] <= 1 else None


def signature_of(device: Device) -> Signature:
    return device.once_a_night("signature", lambda: _take(device))


def count_links(untrained: Arrays, layout: Layout) -> int:
    draws = _DRAWS if _silent(untrained) else 1
    return min(MAX_LINKS, draws * _sum_by_link(untrained, layout).size)


def _take(device: Device) -> Signature:
    untrained = device.untrained()
    models = _woken(untrained, device.rng("silent weights"))
    every_link = len(models) * _sum_by_link(untrained, device.layout).size
    links = np.sort(device.rng("links").permutation(every_link)[:MAX_LINKS])
    chunks, batches = np.zeros((_CHUNKS, len(links)), np.float32), 0
    for batches, batch in enumerate(islice(device.recent_batches(), MAX_BATCHES), 1):
        worth = np.concatenate([_worth_of_links(device, model, batch) for model in models])
        examples = len(next(iter(batch.values())))
        chunks[(batches - 1) % _CHUNKS] += examples * worth[links]
    return Signature(np.packbits(chunks.sum(0) > 0), _noise(chunks[:batches], device.rng("halves")))


def _worth_of_links(device: Device, weights: Arrays, batch: Arrays) -> Array:
    """To first order, how much the loss would rise without each link."""
    _, gradients = device.loss_and_gradients(weights, batch)
    worth = {name: -weight * gradients[name] for name, weight in weights.items()}
    return _sum_by_link(worth, device.layout)


def _woken(untrained: Arrays, rng: Rng) -> list[Arrays]:
    """A layer that starts at zero lets no gradient through, so it is given random weights.

    They are large, so that what the records hold outweighs the noise in their labels. What one
    draw notices is a matter of luck, so there are several.
    """
    if not (silent := _silent(untrained)):
        return [untrained]

    def draw(like: Array) -> Array:
        bound = _GAIN * like[0].size ** -0.5
        return rng.uniform(-bound, bound, like.shape).astype(np.float32)

    return [untrained | {name: draw(untrained[name]) for name in silent} for _ in range(_DRAWS)]


def _silent(weights: Arrays) -> list[str]:
    return sorted(name for name, weight in weights.items() if weight.ndim > 1 and not weight.any())


def _sum_by_link(arrays: Arrays, layout: Layout) -> Array:
    """Adds up the weights that join the same two units, such as those of one kernel."""
    sums = [np.zeros(0, np.float32)]
    for name, array in sorted(arrays.items()):
        if array.ndim > 1:
            counting_units = [
                axes[name]
                for layer in layout.layers.values()
                for axes in (layer.incoming, layer.outgoing)
                if name in axes
            ]
            ends = list(dict.fromkeys([*counting_units, *range(array.ndim)]))[:2]
            sums.append(array.sum(tuple(set(range(array.ndim)) - set(ends))).ravel())
    return np.concatenate(sums)


def _noise(chunks: Array, rng: Rng) -> float:
    if len(chunks) < 2:
        return CHANCE
    halvings = (np.array_split(rng.permutation(chunks), 2) for _ in range(_HALVINGS))
    return float(np.mean([(one.sum(0) > 0) != (other.sum(0) > 0) for one, other in halvings]))
