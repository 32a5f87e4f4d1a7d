"""The interval around a forecast. The model learns its margin; held-out days calibrate it."""

import math

import numpy as np

from nightfleet_core.values import Array, Arrays, Value

COVERAGE = 0.8

_FEWEST_ERRORS = 20
_ON_WORKDAYS, _ON_REST_DAYS = "margins_off_on_workdays", "margins_off_on_rest_days"


class Calibration(Value):
    """What the model's margins are multiplied by."""

    workday: float = 1.0
    rest_day: float = 1.0
    errors: int = 0  # how many held-out errors it rests on

    def factors(self, is_workday: Array) -> Array:
        return np.where(is_workday, self.workday, self.rest_day).astype(np.float32)


def margins_off(errors: Array, margins: Array, is_workday: Array) -> Arrays:
    """The measures that `calibrate` takes. The first axis of each array runs over windows."""
    off = errors / margins
    return {_ON_WORKDAYS: off[is_workday].ravel(), _ON_REST_DAYS: off[~is_workday].ravel()}


def calibrate(measures: Arrays) -> Calibration:
    """Split conformal, halfway between each kind of day's own factor and that of all days.

    A kind that was not held out counts as needing none, so a weekend cannot set the week's alone.
    """
    kinds = [off[~np.isnan(off)] for off in (measures[_ON_WORKDAYS], measures[_ON_REST_DAYS])]
    pooled = np.concatenate(kinds)
    if pooled.size < _FEWEST_ERRORS:
        return Calibration()
    workday, rest_day = (math.sqrt(_factor(off) * _factor(pooled)) for off in kinds)
    return Calibration(workday=workday, rest_day=rest_day, errors=pooled.size)


def _factor(off: Array) -> float:
    if off.size < _FEWEST_ERRORS:
        return 1.0
    rank = math.ceil(COVERAGE * (off.size + 1)) - 1
    return float(np.partition(off, rank)[rank])
