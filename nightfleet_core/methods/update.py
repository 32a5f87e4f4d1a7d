"""What a device sends at the end of a round."""

from dataclasses import dataclass, field

import numpy as np

from nightfleet_core.models.graphs import Layout
from nightfleet_core.models.pruning import Mask, is_mask_for, prune, restore
from nightfleet_core.models.weights import find_flaw, flat, named, pack, prefixed, unpack
from nightfleet_core.values import Array, Arrays


@dataclass(frozen=True)
class Update:
    weights: Arrays  # of the kept units only
    mask: Mask
    extras: Arrays = field(default_factory=dict)  # the method's own, such as a signature

    def pack(self) -> bytes:
        return pack(
            prefixed("weight/", self.weights)
            | prefixed("mask/", self.mask)
            | prefixed("extra/", self.extras)
        )

    def change_from(self, start: Arrays, layout: Layout) -> Array:
        """For every weight of the whole model, flat. A pruned one is unchanged."""
        return np.asarray(flat(restore(self.weights, start, layout, self.mask)) - flat(start))

    def kept_of(self, whole: Arrays, layout: Layout) -> Array:
        """For every weight of the whole model, flat: whether the mask keeps it."""
        none = {name: np.zeros(array.shape, bool) for name, array in whole.items()}
        return flat(restore(dict.fromkeys(whole, np.array(True)), none, layout, self.mask)) > 0

    @classmethod
    def unpack(cls, data: bytes) -> "Update":
        arrays = unpack(data)
        return cls(named("weight/", arrays), named("mask/", arrays), named("extra/", arrays))


def find_flaw_in_update(update: Update, whole: Arrays, layout: Layout, ratio: float) -> str | None:
    """Why an update cannot be of the model `whole`, pruned by that ratio, if it cannot."""
    if not is_mask_for(update.mask, layout, ratio):
        return "its mask does not fit the model and its ratio"
    if not all(np.isfinite(array).all() for array in update.extras.values()):
        return "what it sent beside its weights is not finite"
    return find_flaw(update.weights, prune(whole, layout, update.mask))
