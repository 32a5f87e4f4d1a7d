"""Numbers as unsigned integers, which pads can hide. A sum of them cannot overflow."""

from dataclasses import dataclass

import numpy as np

from nightfleet_core.errors import Refusal
from nightfleet_core.values import Array


@dataclass(frozen=True)
class Scale:
    size: int  # of one number, in bytes
    limit: float  # of a number, either way
    spare_bits: int  # room above the limit

    @property
    def kind(self) -> str:
        return f"<u{self.size}"

    @property
    def _unit(self) -> float:
        return float(self.limit / 2 ** (8 * self.size - 1 - self.spare_bits))

    def encode(self, numbers: Array, share: float = 1.0) -> Array:
        if not (np.abs(numbers) <= self.limit).all():
            raise Refusal(f"A number for the secure sum is beyond its range of ±{self.limit:g}.")
        units = np.rint(numbers.ravel().astype(np.float64) * share / self._unit)
        return np.asarray(units.astype(f"<i{self.size}").view(self.kind))

    def decode(self, total: Array) -> Array:
        return np.asarray(total.view(f"<i{self.size}") * self._unit)


# Of a round's change in the weights. The shares add up to 1, so only rounding needs room.
CHANGES = Scale(size=4, limit=16.0, spare_bits=1)
# Of the parts of an exchange, which are simply added.
PARTS = Scale(size=8, limit=2.0**24, spare_bits=10)
MOST_IN_AN_EXCHANGE = 2**PARTS.spare_bits - 1
