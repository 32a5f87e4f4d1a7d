"""FedAvg in which no batch's gradient may be longer than a limit."""

import numpy as np
from pydantic import Field

from nightfleet import FedAvg, MethodSettings


class ClipNormSettings(MethodSettings):
    limit: float = Field(1.0, gt=0, description="the longest gradient")


class ClipNorm(FedAvg):
    settings_type = ClipNormSettings

    def adjust_gradients(self, gradients, weights, start):
        length = np.sqrt(sum((each**2).sum() for each in gradients.values()))
        share = self.settings.limit / max(length, self.settings.limit)
        return {name: share * each for name, each in gradients.items()}
