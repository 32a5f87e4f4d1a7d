"""The interval around a forecast. The model learns its margin; held-out days calibrate it."""

import math

import numpy as np

from nightfleet_core.values import Array

COVERAGE = 0.8

_FEWEST_ERRORS = 20


def margin_factor(errors_in_margins: Array) -> float | None:
    """What margins must be multiplied by to cover their share (split conformal prediction)."""
    if errors_in_margins.size < _FEWEST_ERRORS:
        return None
    rank = math.ceil(COVERAGE * (errors_in_margins.size + 1)) - 1
    return float(np.partition(errors_in_margins, rank)[rank])
