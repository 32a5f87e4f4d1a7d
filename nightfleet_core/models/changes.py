"""A change to some weights, in a few bits for each: whole steps of one size for each array.

The bytes are the step sizes as float32 and then the steps as int8, in the order of the arrays'
names, compressed. A running statistic's steps are float32, of size 1. Reading them takes one
product for each weight, so every machine gets the same.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from nightfleet_core.compression import compress_numbers, decompress
from nightfleet_core.errors import Refusal
from nightfleet_core.models.statistics import is_statistic
from nightfleet_core.models.weights import in_place, sum_of_squares
from nightfleet_core.values import Array, Arrays

# Steps to a change's root mean square. A device carries its rounding error into its next update,
# so its steps may be coarse. What the coordinator rounds off is lost: 0.5% of the change's power.
COARSE, FINE = 1.0, 4.0
_MOST_STEPS = 127


@dataclass(frozen=True)
class Change:
    """A rounded change to some weights: whole steps, of one size for each array."""

    sizes: Arrays = field(default_factory=dict)  # one float32 for each array
    steps: Arrays = field(default_factory=dict)

    @classmethod
    def near(cls, exact: Arrays, fineness: float | None) -> "Change":
        change = cls()
        for name, array in exact.items():
            change.put(name, array, fineness)
        return change

    def put(self, name: str, exact: Array, fineness: float | None) -> None:
        """Round one array. Without a fineness, as near as int8 allows."""
        if is_statistic(name):
            self.sizes[name], self.steps[name] = np.array(1, np.float32), np.array(exact, "<f4")
        else:
            self.sizes[name] = _step_size(exact, fineness)
            steps = np.asarray(exact / self.sizes[name])
            self.steps[name] = np.rint(steps, out=steps).astype(np.int8)

    @classmethod
    def unpack(cls, data: bytes, like: Arrays) -> "Change":
        names = sorted(like)
        types = {name: np.dtype("<f4" if is_statistic(name) else "i1") for name in names}
        lengths = (like[name].size * types[name].itemsize for name in names)
        ends = np.cumsum([4 * len(names), *lengths]).tolist()
        if (raw := decompress(data, ends[-1])) is None:
            raise Refusal("its change does not fit the model")
        sizes, numbers = np.frombuffer(raw, "<f4", len(names)), np.frombuffer(raw, np.int8)
        steps = {
            name: numbers[start:end].view(types[name]).reshape(like[name].shape)
            for name, start, end in zip(names, ends, ends[1:], strict=False)
        }
        return cls(dict(zip(names, sizes, strict=True)), steps)

    def pack(self) -> bytes:
        names = sorted(self.steps)
        sizes = np.array([self.sizes[name] for name in names], "<f4")
        arrays = sizes, *(self.steps[name] for name in names)
        return compress_numbers(b"".join(array.tobytes() for array in arrays))

    def __getitem__(self, name: str) -> Array:
        array = self.steps[name].astype(np.float32)
        array *= self.sizes[name]
        return array

    def added_to(self, weights: Arrays) -> Arrays:
        with np.errstate(all="ignore"):  # the caller looks for weights that are not finite
            changed = {name: self[name] for name in weights}
            for name, array in changed.items():
                array += weights[name]
        return changed


def apply_patch(file: bytearray, change: bytes) -> None:
    """Turn a file of weights into the file of those weights after the change."""
    weights = in_place(memoryview(file))
    found = Change.unpack(change, weights)
    with np.errstate(all="ignore"):  # the caller checks the file's hash
        for name, array in weights.items():
            np.add(array, found[name], out=array, casting="unsafe")


def _step_size(change: Array, fineness: float | None) -> Array:
    size = 1e-30
    if (largest := float(max(change.max(initial=0), -change.min(initial=0)))) > size:
        size = largest / _MOST_STEPS
        if fineness is not None:
            size = max(size, math.sqrt(sum_of_squares(change) / change.size) / fineness)
    return np.array(size, np.float32)
