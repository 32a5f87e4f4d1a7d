"""How a task scales the numbers of a model's input or output, which an export can fold in."""

from dataclasses import dataclass

import numpy as np

from nightfleet_core.values import Array


@dataclass(frozen=True)
class PortScale:
    """The model works on `(raw - means) / spreads`. Both broadcast to the port's shape."""

    means: Array
    spreads: Array  # where one is 0, the model is given 0
    meaning: str  # of the raw numbers
    farthest: float | None = None  # deviations, at which an input is cut off

    @property
    def factors(self) -> Array:
        return np.asarray(1 / np.where(self.spreads > 0, self.spreads, np.inf))

    def done(self, raw: Array) -> Array:
        scaled = (raw - self.means.astype(np.float32)) * self.factors
        limit = self.farthest or np.inf
        return np.asarray(scaled.clip(-limit, limit), np.float32)

    def undone(self, scaled: Array) -> Array:
        return np.asarray(scaled * self.spreads + self.means, np.float32)
