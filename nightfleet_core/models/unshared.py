"""The weights that too few pruned devices kept for a secure sum. Each device keeps its own."""

import numpy as np

from nightfleet_core.models.weights import flat, shaped
from nightfleet_core.values import Array, Arrays


def unshared_of(shared: Arrays, trained: Arrays, is_left_out: Array) -> Arrays:
    """Where this device's weights differ from the shared ones, and no sum will bring them in."""
    before, after = flat(shared), flat(trained)
    at = np.flatnonzero(is_left_out & (before != after))
    return {"at": at, "shared": before[at], "own": after[at]} if at.size else {}


def with_unshared(shared: Arrays, unshared: Arrays) -> Arrays:
    """An own value counts until a sum moves that weight, or the device gets another model."""
    if not unshared or unshared["at"][-1] >= (numbers := flat(shared)).size:
        return shared
    is_unmoved = numbers[unshared["at"]] == unshared["shared"]
    numbers[unshared["at"][is_unmoved]] = unshared["own"][is_unmoved]
    return shaped(numbers, shared)
