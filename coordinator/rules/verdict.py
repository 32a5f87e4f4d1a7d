"""Whether a night's candidate is released."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping

from coordinator.records import Metrics, Outcome
from coordinator.rules.absences import describe_absences
from nightfleet_core.combining.robust import TRIMMED_SHARE
from nightfleet_core.models.graphs import LOSS
from nightfleet_core.protocol.messages import Scored, Tally

NOISE_WIDTH = 2.0  # standard errors


def mean_metrics(tallies: Iterable[Mapping[str, Tally]]) -> Metrics:
    """Each metric's mean over all the devices' examples."""
    totals: defaultdict[str, Tally] = defaultdict(Tally)
    for by_name in tallies:
        for name, tally in by_name.items():
            totals[name] += tally
    means = {name: tally.total / tally.count for name, tally in totals.items() if tally.count}
    return {name: mean for name, mean in means.items() if math.isfinite(mean)}


def without_extremes(scores: list[Scored]) -> list[Scored]:
    """So that the few whose updates are outvoted cannot decide on the release instead."""
    known = [score for score in scores if score.excess_loss.count]
    known.sort(key=lambda score: score.excess_loss.total / score.excess_loss.count)
    cut = min(math.ceil(TRIMMED_SHARE * len(known) - 1e-9), max(0, len(known) - 1) // 2)
    return known[cut : len(known) - cut]


def judge(scores: list[Scored], rival: str) -> tuple[Outcome, str]:
    """Hold a candidate whose loss, paired example by example, is worse beyond noise."""
    excess = sum((score.excess_loss for score in scores), Tally())
    ours = mean_metrics(score.metrics for score in scores).get(LOSS)
    theirs = mean_metrics(score.rival_metrics for score in scores).get(LOSS)
    if not excess.count:
        return "held", "No device had held-out records to score the candidate on."
    if ours is None or theirs is None or not math.isfinite(excess.total + excess.squares):
        return "held", "The candidate's held-out loss is not finite."

    mean = excess.total / excess.count
    variance = max(0.0, excess.squares / excess.count - mean * mean)
    noise = NOISE_WIDTH * math.sqrt(variance / max(1, excess.count - 1))
    losses = f"its held-out loss is {ours:.4g}, against {theirs:.4g}"
    if mean > noise:
        return "held", f"The candidate is worse than {rival}: {losses}."
    if mean < -noise:
        return "released", f"The candidate is better than {rival}: {losses}."
    return "released", f"The candidate is as good as {rival}: {losses}."


def trial_failure(passed: int, refusals: Mapping[str, str]) -> str | None:
    """One device that cannot serve a candidate keeps its old release, and holds nobody else up."""
    if passed >= len(refusals):
        return None
    return (
        f"The candidate failed its trial on {len(refusals)} of {passed + len(refusals)} devices. "
        f"{describe_absences(refusals)}"
    )
