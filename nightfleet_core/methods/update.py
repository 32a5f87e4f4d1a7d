"""What a device sends at the end of a round."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from nightfleet_core.errors import Refusal
from nightfleet_core.models.changes import COARSE, Change
from nightfleet_core.models.graphs import Layout
from nightfleet_core.models.pruning import Mask, is_mask_for, kept_places, prune, restore
from nightfleet_core.models.statistics import about_start, statistics_in, without_statistics
from nightfleet_core.models.weights import (
    find_flaw,
    flat,
    named,
    pack,
    prefixed,
    sum_of_squares,
    unpack,
)
from nightfleet_core.storage.blobs import Blob
from nightfleet_core.values import Array, Arrays

_CHANGE = "change"
_WRONG_MASK = "its mask does not fit the model and its ratio"


@dataclass(frozen=True)
class Update:
    """A device's trained weights, and the mask that says which units they belong to."""

    weights: Arrays  # of the kept units only
    mask: Mask
    extras: Arrays = field(default_factory=dict)  # the method's own, such as a signature

    def pack(self) -> bytes:
        return self._pack_with(prefixed("weight/", self.weights))

    def compress(self, start: Arrays, unsent: Change, layout: Layout) -> tuple[bytes, Change]:
        """Pack it as a rounded change from `start`. Also return what rounding leaves unsent."""
        sent, left = Change(), Change()
        for name, before in start.items():
            kept = kept_places(name, before.shape, layout, self.mask)
            owed = unsent[name] if unsent.steps else np.zeros_like(before)
            owed[kept] += self.weights[name] - before[kept]
            sent.put(name, owed[kept], COARSE)
            owed[kept] -= sent[name]
            left.put(name, owed, None)
        return self._pack_with({_CHANGE: np.frombuffer(sent.pack(), np.uint8)}), left

    def for_pooling(self, start: Arrays, layout: Layout) -> "Update":
        """With variances that can be averaged with other devices'."""
        before = prune(statistics_in(start), layout, self.mask)
        return replace(self, weights=about_start(self.weights, before)) if before else self

    def change_from(self, start: Arrays, layout: Layout) -> Array:
        """The change of every weight of the whole model, flat. A pruned one is unchanged."""
        return np.asarray(flat(restore(self.weights, start, layout, self.mask)) - flat(start))

    def move_from(self, start: Arrays, layout: Layout) -> float:
        """The root mean square change of the kept weights, which compares across ratios."""
        before, squares = prune(without_statistics(start), layout, self.mask), 0.0
        for name, array in sorted(without_statistics(self.weights).items()):
            squares += sum_of_squares(array - before[name])
        return math.sqrt(squares / max(1, sum(array.size for array in before.values())))

    def nearest(self, sent: Mapping[Blob, Arrays], layout: Layout) -> Blob:
        """Which of the models that the device was sent it has trained: the nearest one."""
        if len(sent) == 1:
            return next(iter(sent))
        return min(sent, key=lambda model: self.move_from(sent[model], layout))

    def kept_in(self, whole: Arrays, layout: Layout) -> Arrays:
        """For every weight of the whole model, whether the mask keeps it."""
        none = {name: np.zeros(array.shape, bool) for name, array in whole.items()}
        return restore(dict.fromkeys(whole, np.array(True)), none, layout, self.mask)

    def kept_of(self, whole: Arrays, layout: Layout) -> Array:
        return flat(self.kept_in(whole, layout)) > 0

    @classmethod
    def unpack(cls, data: bytes) -> "Update":
        arrays = unpack(data)
        return cls(named("weight/", arrays), named("mask/", arrays), named("extra/", arrays))

    @classmethod
    def expand(cls, data: bytes, start: Arrays, layout: Layout) -> "Update":
        """Read an update that `compress` packed as a change from `start`."""
        arrays = unpack(data)
        if not is_mask_for(mask := named("mask/", arrays), layout, None):
            raise Refusal(_WRONG_MASK)
        kept = prune(start, layout, mask)
        change = Change.unpack(arrays[_CHANGE].tobytes() if _CHANGE in arrays else b"", kept)
        return cls(change.added_to(kept), mask, named("extra/", arrays))

    def _pack_with(self, arrays: Arrays) -> bytes:
        return pack(arrays | prefixed("mask/", self.mask) | prefixed("extra/", self.extras))


def find_flaw_in_update(update: Update, whole: Arrays, layout: Layout, ratio: float) -> str | None:
    """Why an update cannot be of the model `whole`, pruned by that ratio, if it cannot."""
    if not is_mask_for(update.mask, layout, ratio):
        return _WRONG_MASK
    if not all(np.isfinite(array).all() for array in update.extras.values()):
        return "what it sent beside its weights is not finite"
    return find_flaw(update.weights, prune(whole, layout, update.mask))
