"""Weights on the wire and on disk, where they are safetensors."""

from collections.abc import Callable

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from nightfleet_core.errors import Refusal
from nightfleet_core.storage.blobs import Blob, Blobs
from nightfleet_core.values import Array, Arrays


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


def loader(blobs: Blobs, weights: Blob | None) -> Callable[[], Arrays]:
    """What reads these weights each time that it is called, so that nobody has to hold them."""
    return lambda: unpack(blobs.get(weights)) if weights else {}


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


def flat(arrays: Arrays) -> Array:
    """In the order of their names, as float32."""
    parts = [array.ravel() for _, array in sorted(arrays.items())]
    return np.concatenate([np.zeros(0, np.float32), *parts], dtype=np.float32)


def shaped(numbers: Array, like: Arrays) -> Arrays:
    """The reverse of `flat`."""
    names = sorted(like)
    parts = np.split(numbers.astype(np.float32), np.cumsum([like[name].size for name in names]))
    return {name: part.reshape(like[name].shape) for name, part in zip(names, parts, strict=False)}


def prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {prefix + name: array for name, array in arrays.items()}


def named(prefix: str, arrays: Arrays) -> Arrays:
    """The arrays whose names start with `prefix`, without it."""
    return {
        name.removeprefix(prefix): array
        for name, array in arrays.items()
        if name.startswith(prefix)
    }
