"""Whether a candidate may be served. A coordinator asks it of a sum, and a device of its own."""

import math
from collections.abc import Sequence

import numpy as np

from nightfleet_core.protocol.messages import Tally, Verdict
from nightfleet_core.values import Array

NOISE_WIDTH = 2.0  # standard errors
PASSING: tuple[Verdict, ...] = ("better", "same")

# The names of a score's tallies in a secure sum start with these.
OURS, RIVALS, BASELINES, EXCESS, FIGURES = "c/", "r/", "b/", "excess", "f/"

_WIDTH_OF_FEW = {2: 13.97, 3: 4.53}  # by the number of clusters


def verdict_on(excess: Tally) -> Verdict:
    """From the candidate's loss less its rival's, paired example by example."""
    if not excess.count or not math.isfinite(excess.total + excess.squares):
        return "unknown"
    mean = excess.total / excess.count
    variance = max(0.0, excess.squares / excess.count - mean * mean)
    noise = NOISE_WIDTH * math.sqrt(variance / max(1, excess.count - 1))
    return "worse" if mean > noise else "better" if mean < -noise else "same"


def noise_in(gaps: Array, clusterings: Sequence[Array]) -> float | None:
    """How far chance may move the mean of paired gaps, or None if one cluster holds them all.

    Each clustering labels the examples that err together, such as by day and by resident. Their
    variances add up (Cameron, Gelbach and Miller, 2011).
    """
    centred = gaps.astype(np.float64) - gaps.mean()
    sums = [np.bincount(np.unique(each, return_inverse=True)[1], centred) for each in clusterings]
    if (fewest := min(map(len, sums))) < 2:
        return None
    variances = [float(each @ each) * len(each) / (len(each) - 1) for each in sums]
    together = sum(variances) - (len(sums) - 1) * float(centred @ centred)
    return _width(fewest) * math.sqrt(max(together, *variances)) / gaps.size


def _width(clusters: int) -> float:
    """Student's t at the level of `NOISE_WIDTH`: few clusters say little of their own spread."""
    free = clusters - 1
    return _WIDTH_OF_FEW.get(clusters, NOISE_WIDTH + 2.5 / free + 3.06 / free**2 + 2.86 / free**3)
