"""Notices from the scorecard that a model does badly by day, and finds what to serve instead.

A model is only ever measured against the simple rule on the same records. So a day on which every
forecast is wrong says nothing against it.
"""

import math
from collections.abc import Sequence

import numpy as np

from nightfleet_core.day.choice import NAMES, Comparison, Fallback, Model
from nightfleet_core.day.scores import DayScore, Maker, Score, total_of
from nightfleet_core.gate import noise_in

WATCHED_DAYS = 14

# One day's cases err together, so their own spread is not enough: the gap must also be wide.
_WIDE, _STANDARD_ERRORS, _FEWEST_CASES = 0.2, 3.0, 12
_GROSS = 2.0  # the same share, for a day that has fewer cases
_NARROW, _FEWEST_DAYS = 0.05, 5  # and for a gap that lasts


def bad_stretch(days: Sequence[DayScore], maker: Maker, rule_error: float | None) -> Score | None:
    """The newest forecasts of that maker, if they are clearly worse than the simple rule's.

    `rule_error` is the rule's usual loss, for a scorecard that has no earlier day to tell it.
    """
    own = [each for each in days if each.maker == maker and each.score.cases]
    if not own:
        return None
    earlier = [each.score for each in days if each.date < own[-1].date and each.score.cases]
    # In the small hours the rule is nearly exact, and any model's slight error would look large.
    losses = [each.baseline_loss / each.cases for each in earlier]
    usual = float(np.median(losses)) if losses else rule_error or 0.0
    whole_day = max((each.cases for each in earlier), default=math.inf)
    scores = [each.score for each in own]
    for stretch in (scores[-1], total_of(scores[-2:])):
        gap, scale = stretch.excess.total, max(stretch.baseline_loss, usual * stretch.cases)
        if stretch.cases >= _FEWEST_CASES:
            spread = math.sqrt(max(0, stretch.squared_gaps - gap * gap / stretch.cases))
            if gap > _WIDE * scale + _STANDARD_ERRORS * spread:
                return stretch
        elif stretch.cases >= whole_day and gap > _GROSS * scale:
            return stretch
    gaps = np.array([each.excess.total for each in scores])
    noise = noise_in(gaps, [np.arange(gaps.size)]) if gaps.size >= _FEWEST_DAYS else None
    stretch = total_of(scores)
    is_wide = gaps.sum() > _NARROW * stretch.baseline_loss
    return stretch if is_wide and noise is not None and gaps.mean() > noise else None


def has_beaten_the_rule(
    model: Model, compared: Comparison | None, by_day: Sequence[DayScore] = ()
) -> bool:
    """By day if it has answered there, and else on held-out records."""
    if (total := total_of(each.score for each in by_day)).cases:
        return total.loss <= total.baseline_loss
    losses = compared.losses if compared else {}
    return losses.keys() >= {model, "rule"} and losses[model] <= losses["rule"]


def fallback_from(left: tuple[Model, ...], stretch: Score, fit: Sequence[Model]) -> Fallback:
    """The first of the `fit` models that has not been left, or else the simple rule."""
    model: Model = next((each for each in fit if each not in left), "rule")
    ours, theirs = stretch.loss / stretch.cases, stretch.baseline_loss / stretch.cases
    why = (
        f"By day {NAMES[left[-1]]} did worse than the simple rule, with a loss of {ours:.4g} "
        f"against {theirs:.4g}. The next release is tried afresh."
    )
    return Fallback(model=model, left=left, why=why)
