"""What a private job may spend."""

from pydantic import Field

from nightfleet_core.values import Value


class Budget(Value):
    epsilon: float = Field(gt=0, le=100)
    delta: float = Field(1e-5, gt=0, le=0.01)
    period_days: int = Field(365, ge=1, le=3660)
    nights: int = Field(4, ge=1, le=3660)  # that may train in one period
