"""MSCFL (Xu et al., AAAI 2026): each device trains what it can afford of its group's model."""

from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from typing import Literal

import numpy as np
from pydantic import Field

from nightfleet_core.methods.fedavg.train import FedAvg
from nightfleet_core.methods.method import Device, Exchanging, MethodSettings
from nightfleet_core.methods.mscfl.signature import signature_of
from nightfleet_core.methods.update import Update
from nightfleet_core.models.graphs import Layout
from nightfleet_core.models.pruning import Mask, keep_highest, magnitudes, mask_by_magnitude
from nightfleet_core.models.weights import prefixed
from nightfleet_core.values import Arrays

MAX_GROUPS = 100
FIRST_MASK = "first_mask/"
_BRIEF_STEPS = 4


class TrainPruneTrain(FedAvg):
    """A device's round under MSCFL. The baselines share it, so that only their groups differ."""

    def whole_steps(self, steps: int) -> int:
        return min(_BRIEF_STEPS, steps // 4)

    def train(self, device: Device, weights: Arrays) -> Exchanging[Update]:
        brief = self.whole_steps(device.step_count)
        return (yield from self._prune_after(brief, mask_by_magnitude, device, weights))

    def train_as_the_paper(self, device: Device, weights: Arrays) -> Exchanging[Update]:
        """Half of the round comes before pruning, so that the records have a say in the mask."""
        return (
            yield from self._prune_after(device.step_count // 2, mask_by_scale, device, weights)
        )

    def _prune_after(
        self,
        whole_steps: int,
        choose: Callable[[Arrays, Layout, float], Mask],
        device: Device,
        weights: Arrays,
    ) -> Exchanging[Update]:
        steps = device.steps()
        if device.ratio and device.layout.layers and whole_steps and not device.is_few:
            weights = yield from device.fit(weights, islice(steps, whole_steps), self.gradients)
        mask = choose(weights, device.layout, device.ratio)
        trained = yield from device.fit(weights, steps, self.gradients, mask)
        return Update(trained, mask)


class MscflSettings(MethodSettings):
    group_by: Literal["signature", "masks"] = Field(
        "signature", description="masks is the paper's way, and needs every device to prune"
    )
    most_groups: int = Field(12, ge=1, le=MAX_GROUPS, description="the most that may be found")
    mask_groups: int | None = Field(
        None, ge=1, le=MAX_GROUPS, description="tell grouping by masks how many, as the paper does"
    )


class Mscfl(TrainPruneTrain):
    combiner = "nightfleet_core.methods.mscfl.combine:GroupThenAverage"
    settings_type = MscflSettings
    settings: MscflSettings
    needs_untrained = True

    def whole_steps(self, steps: int) -> int:
        return steps // 2 if self.settings.group_by == "masks" else super().whole_steps(steps)

    def train(self, device: Device, weights: Arrays) -> Exchanging[Update]:
        if device.is_few:  # a signature would tell their habits
            return (yield from super().train(device, weights))
        if self.settings.group_by == "signature":
            extras = signature_of(device).as_extras()
            update = yield from super().train(device, weights)
        else:
            # Later masks echo the group's model. The paper, too, regroups from untrained weights.
            first: Arrays = device.once_a_night("first mask", dict)
            if first.keys() != device.layout.layers.keys():
                first |= (yield from self.train_as_the_paper(device, device.untrained())).mask
            extras = prefixed(FIRST_MASK, first)
            update = yield from self.train_as_the_paper(device, weights)
        return replace(update, extras=extras)


def mask_by_scale(weights: Arrays, layout: Layout, ratio: float) -> Mask:
    """A layer without a learned scale is ranked by magnitude, as the paper's dense layer is."""
    return {
        name: keep_highest(
            np.abs(weights[layer.scale]).ravel() if layer.scale else magnitudes(weights, layer),
            ratio,
        )
        for name, layer in layout.layers.items()
    }
