"""Whether a candidate may be served. A coordinator asks it of a sum, and a device of its own."""

import math

from nightfleet_core.protocol.messages import Tally, Verdict

NOISE_WIDTH = 2.0  # standard errors
PASSING: tuple[Verdict, ...] = ("better", "same")

# The names of a score's tallies in a secure sum start with these.
OURS, RIVALS, BASELINES, EXCESS = "c/", "r/", "b/", "excess"


def verdict_on(excess: Tally) -> Verdict:
    """From the candidate's loss less its rival's, paired example by example."""
    if not excess.count or not math.isfinite(excess.total + excess.squares):
        return "unknown"
    mean = excess.total / excess.count
    variance = max(0.0, excess.squares / excess.count - mean * mean)
    noise = NOISE_WIDTH * math.sqrt(variance / max(1, excess.count - 1))
    return "worse" if mean > noise else "better" if mean < -noise else "same"
