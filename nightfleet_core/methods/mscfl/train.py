"""MSCFL (Xu et al., AAAI 2026): each device trains what it can afford of its group's model."""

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
from nightfleet_core.models.pruning import Mask, keep_highest, magnitudes, mask_by_magnitude, prune
from nightfleet_core.models.weights import prefixed
from nightfleet_core.values import Arrays

MAX_GROUPS = 100
FIRST_MASK = "first_mask/"
_BRIEF_STEPS = 4


class TrainPruneTrain(FedAvg):
    """A round that trains the whole model briefly, prunes it, and trains what is left.

    The baselines share it with MSCFL, so that only their groups differ.
    """

    # The paper prunes by scale after half of the round, so that the records have a say in the mask.
    as_the_paper = False

    def whole_steps(self, steps: int) -> int:
        return steps // 2 if self.as_the_paper else min(_BRIEF_STEPS, steps // 4)

    def train(self, device: Device, weights: Arrays) -> Exchanging[Update]:
        start, steps, whole = weights, device.steps(), self.whole_steps(device.step_count)
        if device.ratio and device.layout.layers and whole and not device.is_few:
            weights = yield from device.fit(start, islice(steps, whole), self._adjusted(start))
        choose = mask_by_scale if self.as_the_paper and not device.is_few else mask_by_magnitude
        mask = choose(weights, device.layout, device.ratio)
        gradients = self._adjusted(prune(start, device.layout, mask))
        return Update((yield from device.fit(weights, steps, gradients, mask)), mask)


class MscflSettings(MethodSettings):
    """How MSCFL finds its groups."""

    group_by: Literal["signature", "masks"] = Field(
        "signature", description="masks is the paper's way, and needs every device to prune"
    )
    most_groups: int = Field(12, ge=1, le=MAX_GROUPS, description="the most that may be found")
    mask_groups: int | None = Field(
        None, ge=1, le=MAX_GROUPS, description="tell grouping by masks how many, as the paper does"
    )


class Mscfl(TrainPruneTrain):
    """Devices with like records form groups, and each group trains a model of its own."""

    combiner = "nightfleet_core.methods.mscfl.combine:GroupThenAverage"
    settings_type = MscflSettings
    settings: MscflSettings
    needs_untrained = True

    def __init__(self, settings: MscflSettings | None = None) -> None:
        super().__init__(settings)
        self.as_the_paper = self.settings.group_by == "masks"

    def train(self, device: Device, weights: Arrays) -> Exchanging[Update]:
        if device.is_few:  # a signature would tell their habits
            extras = {}
        elif self.as_the_paper:
            # Later masks echo the group's model. The paper, too, regroups from untrained weights.
            first: Arrays = device.once_a_night("first mask", dict)
            if first.keys() != device.layout.layers.keys():
                first |= (yield from super().train(device, device.untrained())).mask
            extras = prefixed(FIRST_MASK, first)
        else:
            extras = signature_of(device).as_extras()
        return replace((yield from super().train(device, weights)), extras=extras)


def mask_by_scale(weights: Arrays, layout: Layout, ratio: float) -> Mask:
    """Keep the units with the largest learned scale, or magnitude in a layer that has none."""
    return {
        name: keep_highest(
            np.abs(weights[layer.scale]).ravel() if layer.scale else magnitudes(weights, layer),
            ratio,
        )
        for name, layer in layout.layers.items()
    }
