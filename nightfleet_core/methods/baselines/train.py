"""The clustered methods that MSCFL is compared with. Each must be told how many groups to make."""

from dataclasses import replace
from itertools import islice

import numpy as np
from pydantic import Field

from nightfleet_core.methods.method import Device, Exchanging, MethodSettings
from nightfleet_core.methods.mscfl.signature import signature_of
from nightfleet_core.methods.mscfl.train import MAX_GROUPS, TrainPruneTrain
from nightfleet_core.methods.update import Update
from nightfleet_core.values import Arrays

CHOICE = "choice"
_TRIED_BATCHES = 4  # on which an IFCA device tries each model


class BaselineSettings(MethodSettings):
    """The number of groups, which no baseline can find by itself."""

    groups: int = Field(ge=1, le=MAX_GROUPS, description="how many groups to make")


class FlHcSettings(BaselineSettings):
    """The number of groups, and the round in which FL+HC makes them."""

    rounds_together: int = Field(0, ge=0, description="rounds of FedAvg before the grouping one")


class _Baseline(TrainPruneTrain):
    reads_updates = True
    settings_type = BaselineSettings


class OneShot(_Baseline):
    """Groups by k-means on the models of the first round (Ghosh et al., 2019)."""

    combiner = "nightfleet_core.methods.baselines.combine:GroupOnce"


class FlHc(_Baseline):
    """FL+HC: groups by Ward linkage on one round's updates (Briggs et al., 2020)."""

    combiner = "nightfleet_core.methods.baselines.combine:WardOnce"
    settings_type = FlHcSettings


class FlexCfl(_Baseline):
    """Groups by the main directions of updates, and moves who drifts (Duan et al., 2021).

    Its authors see drift in a device's labels. No method here knows those, so a signature tells.
    """

    combiner = "nightfleet_core.methods.baselines.combine:DecomposeThenMigrate"
    needs_untrained = True

    def train(self, device: Device, weights: Arrays) -> Exchanging[Update]:
        extras = signature_of(device).as_extras()
        return replace((yield from super().train(device, weights)), extras=extras)


class Nxor(_Baseline):
    """Groups by k-means on the bits of the paper's masks, so the share of equal bits decides."""

    combiner = "nightfleet_core.methods.baselines.combine:EqualBitsOnce"
    as_the_paper = True


class Ifca(_Baseline):
    """In each round a device tries every group's model and trains the best (Ghosh et al., 2020)."""

    combiner = "nightfleet_core.methods.baselines.combine:AverageByChoice"
    allows_checkpoint = False

    def train(self, device: Device, weights: Arrays) -> Exchanging[Update]:
        models, tried = device.choices(), list(islice(device.recent_batches(), _TRIED_BATCHES))
        losses = [
            sum(device.loss_and_gradients(one, batch)[0] for batch in tried) for one in models
        ]
        best = int(np.argmin(losses))
        update = yield from super().train(device, models[best])
        return replace(update, extras={CHOICE: np.array([best], np.int64)})
