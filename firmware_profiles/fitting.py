"""Chooses the smallest ratio at which a night fits every budget of a profile.

`fit_step(compiled, batch, profile)` does so for a model alone, without a job or records.
"""

from collections.abc import Callable
from dataclasses import dataclass

from firmware_profiles.needs import Needs, Workload, memory_mb, needs_of, rate_of, step_work
from firmware_profiles.profile import Profile
from nightfleet_core.footprint import Usage, footprint_of
from nightfleet_core.models.graphs import Compiled
from nightfleet_core.models.pruning import MAX_RATIO

# Coarse, so that a few more records seldom change a device's ratio, and with it its mask.
LADDER = tuple(step / 20 for step in range(round(20 * MAX_RATIO) + 1))
UPLOAD_SHARE = 0.25  # of the window; downloads, computing and the other devices need the rest

LEAST_RATIO = "least_ratio"

_REMEDIES = {
    "memory": "a smaller model, or fewer records",
    "window": "a smaller model, fewer --rounds or a longer window",
    "deadline": "a smaller model or a longer --deadline",
    "uplink": "a smaller model, fewer --rounds or a longer window",
    "allowance": "a smaller model or fewer --rounds",
    "latency": "a smaller model",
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
    budgets: tuple[Demand, ...]  # at that ratio, or at the largest
    needs: Needs

    def why_not(self, *, is_prunable: bool = True) -> str:
        """For a device that fits at no ratio."""
        worst = _tightest(self.budgets)
        how = f"even at {MAX_RATIO}" if is_prunable else "with nothing to prune,"
        return (
            f"It fits at no ratio: {how} it is over its {worst.name} budget, needing {worst}. "
            f"Give the job {_REMEDIES[worst.name]}, or correct the device's profile."
        )


@dataclass(frozen=True)
class StepFit:
    """What a training step of the whole model costs on a device, and the ratio that fits it."""

    step_ms: float  # with the optimiser
    memory_mb: float  # of the agent and its training, without records
    answer_ms: float
    ratio: float | None  # the smallest that meets the memory and latency budgets, if any does
    limit: str | None  # what rules out the next smaller ratio, or even the largest


def fit(profile: Profile, work: Workload) -> Fit:
    whole, tried = work.footprint(0.0, profile.cores), []

    def budgets_at(ratio: float) -> tuple[Demand, ...]:
        kept = work.footprint(ratio, profile.cores) if ratio else whole
        tried.append(needs_of(profile, work, whole, kept))
        return _budgets(profile, work, tried[-1])

    return Fit(*_climb(profile, budgets_at), tried[-1])


def fit_step(model: Compiled, batch: int, profile: Profile) -> StepFit:
    usage = Usage("one batch", batch, steps=1, batch=batch, held_out=batch, record_bytes=0)
    whole, ms = footprint_of(model.costs, usage, 0.0, profile.cores), 1000 / rate_of(profile)

    def budgets_at(ratio: float) -> tuple[Demand, ...]:
        kept = footprint_of(model.costs, usage, ratio)
        return (
            Demand("memory", memory_mb(whole, kept), profile.memory_mb, "MB"),
            Demand("latency", ms * kept.answer_work, profile.latency_ms, "ms"),
        )

    ratio, limit, _ = _climb(profile, budgets_at)
    return StepFit(
        ms * step_work(whole), memory_mb(whole, whole), ms * whole.answer_work, ratio, limit
    )


def _climb(
    profile: Profile, budgets_at: Callable[[float], tuple[Demand, ...]]
) -> tuple[float | None, str | None, tuple[Demand, ...]]:
    least = profile.least_ratio
    limit = LEAST_RATIO if least else None
    for ratio in (least, *(rung for rung in LADDER if rung > least)):
        if (tightest := _tightest(budgets := budgets_at(ratio))).load <= 1:
            return ratio, limit, budgets
        limit = tightest.name
    return None, limit, budgets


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
