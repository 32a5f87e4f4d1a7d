"""Weights on the wire and on disk, where they are safetensors."""

import json
import math
from collections.abc import Callable

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from nightfleet_core.errors import Refusal
from nightfleet_core.storage.blobs import Blob, Blobs
from nightfleet_core.values import Array, Arrays

_HEADER_AT = 8  # behind its own length
_TYPES = {"F32": "<f4", "I64": "<i8", "I32": "<i4", "U8": "u1", "BOOL": "?"}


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
    """What gives these weights as they lie in their file, so that nobody has to hold a copy."""
    return lambda: in_place(blobs.view(weights)) if weights else {}


def in_place(file: memoryview) -> Arrays:
    """As `unpack`, but as views of the file. The library would copy each array."""
    try:
        end = _HEADER_AT + int.from_bytes(file[:_HEADER_AT], "little")
        header, numbers = json.loads(bytes(file[_HEADER_AT:end])), file[end:]
        return {
            name: np.frombuffer(
                numbers[slice(*entry["data_offsets"])], _TYPES[entry["dtype"]]
            ).reshape(entry["shape"])
            for name, entry in header.items()
        }
    except (AttributeError, KeyError, TypeError, ValueError) as error:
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


def flat(arrays: Arrays) -> Array:
    """In the order of their names, as float32."""
    parts = [array.ravel() for _, array in sorted(arrays.items())]
    return np.concatenate([np.zeros(0, np.float32), *parts], dtype=np.float32)


def shaped(numbers: Array, like: Arrays) -> Arrays:
    """The reverse of `flat`."""
    names = sorted(like)
    parts = np.split(numbers.astype(np.float32), np.cumsum([like[name].size for name in names]))
    return {name: part.reshape(like[name].shape) for name, part in zip(names, parts, strict=False)}


def sum_of_squares(numbers: Array) -> float:
    """In float32, which is quicker, unless it overflows."""
    each = numbers.ravel()
    quick = float(np.einsum("i,i", each, each))
    return quick if quick < math.inf else float(np.einsum("i,i", each, each, dtype=np.float64))


def prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {prefix + name: array for name, array in arrays.items()}


def named(prefix: str, arrays: Arrays) -> Arrays:
    """The arrays whose names start with `prefix`, without it."""
    return {
        name.removeprefix(prefix): array
        for name, array in arrays.items()
        if name.startswith(prefix)
    }
