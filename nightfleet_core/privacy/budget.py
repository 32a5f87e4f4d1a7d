"""What a private job may spend. It is counted in zCDP's rho, because those costs add up."""

import math

import numpy as np
from pydantic import Field

from nightfleet_core.values import Value

MAX_NIGHTS = 366

_ORDERS = 1 + np.logspace(-3, 5, 4000)


class Budget(Value):
    """A job's differential privacy: the (epsilon, delta) that a period's nights may spend."""

    epsilon: float = Field(ge=0.01, le=100)
    delta: float = Field(1e-5, ge=1e-15, le=0.01)
    period_days: int = Field(365, ge=1, le=3660)
    nights: int = Field(4, ge=1, le=MAX_NIGHTS)  # that may train in one period

    @property
    def rho(self) -> float:
        """The most that still gives (epsilon, delta), by Canonne, Kamath and Steinke (2020)."""
        slack = (math.log(self.delta) + np.log(_ORDERS)) / (_ORDERS - 1) - np.log1p(-1 / _ORDERS)
        return float(((self.epsilon + slack) / _ORDERS).max())

    def rho_of_round(self, rounds: int) -> float:
        return self.rho / (self.nights * rounds)


class Spending(Value):
    """What one night has cost one device."""

    id: str = Field(max_length=16)
    night: int = Field(ge=0, lt=2**53)
    rho: float = Field(gt=0)
    limit: float = Field(gt=0)  # the budget's rho, under which it was spent
    until: float = Field(ge=0, lt=2**36)  # when it has left the period


def noise_multiplier(rho: float) -> float:
    """Of a Gaussian mechanism that costs so much."""
    return 1 / math.sqrt(2 * rho)
