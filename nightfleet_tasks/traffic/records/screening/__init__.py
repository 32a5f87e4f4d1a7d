"""Finds the readings of one station that cannot be believed.

Each reading is held against the same time of day in the weeks before it, and against the readings
beside it. A crowd or a closure lasts and varies. A fault stands alone, or repeats one number.
"""

from nightfleet_tasks.traffic.records.screening.counts import Verdict
from nightfleet_tasks.traffic.records.screening.screener import (
    SPELL,
    Screener,
    reach_of,
    screen,
    spells_that_see,
)
from nightfleet_tasks.traffic.records.screening.times import judge

__all__ = ["SPELL", "Screener", "Verdict", "judge", "reach_of", "screen", "spells_that_see"]
