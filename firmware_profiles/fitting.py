"""Chooses the smallest ratio at which a night fits every budget of a profile."""

from dataclasses import dataclass

from firmware_profiles.needs import Needs, Workload, needs_of
from firmware_profiles.profile import Profile
from nightfleet_core.models.pruning import MAX_RATIO

# Coarse, so that a few more records seldom change a device's ratio, and with it its mask.
LADDER = tuple(step / 20 for step in range(round(20 * MAX_RATIO) + 1))
UPLOAD_SHARE = 0.25  # of the window; downloads, computing and the other devices need the rest

LEAST_RATIO = "least_ratio"

_REMEDIES = {
    "memory": "a smaller `size`, or fewer days or images",
    "window": "a smaller `size`, fewer --rounds or a longer window",
    "deadline": "a smaller `size` or a longer --deadline",
    "uplink": "a smaller `size`, fewer --rounds or a longer window",
    "allowance": "a smaller `size` or fewer --rounds",
    "latency": "a smaller `size`",
}


@dataclass(frozen=True)
class Demand:
    """How much of one resource a night needs, beside how much the device allows."""

    name: str
    needed: float
    allowed: float
    unit: str

    @property
    def load(self) -> float:
        return self.needed / self.allowed

    def __str__(self) -> str:
        return f"{_rounded(self.needed)} of {_rounded(self.allowed)} {self.unit}"


@dataclass(frozen=True)
class Fit:
    """The smallest ratio at which a night fits a device, and what rules out a smaller one."""

    ratio: float | None  # None if the device fits at no ratio
    limit: str | None  # what rules out the next smaller ratio, or even the largest
    budgets: tuple[Demand, ...] = ()  # at that ratio, or at the largest
    needs: Needs | None = None  # None for a task that states no footprint

    def why_not(self) -> str:
        """For a device that fits at no ratio."""
        worst = _tightest(self.budgets)
        return (
            f"It fits at no ratio: even at {MAX_RATIO} it is over its {worst.name} budget, needing "
            f"{worst}. Give the job "
            f"{_REMEDIES[worst.name]}, or correct the device's profile."
        )


def fit(profile: Profile, work: Workload) -> Fit:
    least, whole = profile.least_ratio, work.footprint(0.0)
    limit = LEAST_RATIO if least else None
    if whole is None:
        return Fit(least, limit)
    for ratio in (least, *(rung for rung in LADDER if rung > least)):
        needs = needs_of(profile, work, whole, work.footprint(ratio) or whole)
        budgets = _budgets(profile, work, needs)
        if (tightest := _tightest(budgets)).load <= 1:
            return Fit(ratio, limit, budgets, needs)
        limit = tightest.name
    return Fit(None, limit, budgets, needs)


def _tightest(budgets: tuple[Demand, ...]) -> Demand:
    return max(budgets, key=lambda budget: budget.load)


def _budgets(profile: Profile, work: Workload, needs: Needs) -> tuple[Demand, ...]:
    window = min(profile.window_minutes, work.window_minutes)
    budgets = (
        Demand("memory", needs.memory_mb, profile.memory_mb, "MB"),
        Demand("window", needs.night_seconds / 60, window, "min"),
        Demand("deadline", needs.first_round_seconds, work.deadline_seconds, "s"),
        Demand("uplink", needs.upload_seconds / 60, UPLOAD_SHARE * window, "min"),
        Demand("latency", needs.latency_ms, profile.latency_ms, "ms"),
    )
    if profile.allowance_mb is None:
        return budgets
    return (*budgets, Demand("allowance", needs.data_mb, profile.allowance_mb, "MB"))


def _rounded(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"
