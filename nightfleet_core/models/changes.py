"""A change to some weights, in a few bits for each: whole steps of one size for each array.

The bytes are the step sizes as float32 and then the steps as int8, in the order of the arrays'
names, deflated. Reading them takes one product for each weight, so every machine gets the same.
"""

import zlib

import numpy as np

from nightfleet_core.errors import Refusal
from nightfleet_core.models.weights import pack, unpack
from nightfleet_core.values import Array, Arrays

# Steps to a change's root mean square. A device carries its rounding error into its next update,
# so its steps may be coarse. What the coordinator rounds off is lost: 0.5% of the change's power.
COARSE, FINE = 1.0, 4.0
_MOST_STEPS = 127


def quantise(change: Arrays, fineness: float) -> tuple[bytes, Arrays]:
    """The bytes, and the change that they stand for."""
    names = sorted(change)
    sizes = np.array([_step_size(change[name], fineness) for name in names], "<f4")
    steps = [
        np.rint(change[name] / size).astype(np.int8)
        for name, size in zip(names, sizes, strict=True)
    ]
    # Steps seldom repeat in a pattern, so a search for longer matches would only cost time.
    deflater = zlib.compressobj(memLevel=9, strategy=zlib.Z_RLE)
    data = deflater.compress(b"".join(each.tobytes() for each in (sizes, *steps)))
    rounded = {name: each * size for name, each, size in zip(names, steps, sizes, strict=True)}
    return data + deflater.flush(), rounded


def changed(weights: Arrays, data: bytes) -> Arrays:
    """The weights after the change in `data`."""
    names = sorted(weights)
    ends = np.cumsum([4 * len(names), *(weights[name].size for name in names)])
    if (raw := inflate(data, int(ends[-1]))) is None:
        raise Refusal("its change does not fit the model")
    sizes, *steps = np.split(np.frombuffer(raw, np.int8), ends[:-1])
    with np.errstate(all="ignore"):  # the caller looks for weights that are not finite
        return {
            name: weights[name] + each.reshape(weights[name].shape) * size
            for name, each, size in zip(names, steps, sizes.view("<f4"), strict=True)
        }


def patched(base: bytes, change: bytes) -> bytes:
    """Like `changed`, from a file of weights to a file of weights."""
    return pack(changed(unpack(base), change))


def inflate(data: bytes, size: int) -> bytes | None:
    """None unless it has that very size. It stops there, whatever `data` would grow to."""
    try:
        raw = zlib.decompressobj().decompress(data, size + 1)
    except zlib.error:
        return None
    return raw if len(raw) == size else None


def _step_size(change: Array, fineness: float) -> float:
    if not (largest := float(np.abs(change).max(initial=0))) > 1e-30:
        return 1e-30
    shares = change.ravel() / largest  # whose squares cannot overflow
    typical = float(np.sqrt(np.mean(shares * shares)))
    return largest * max(typical / fineness, 1 / _MOST_STEPS)
