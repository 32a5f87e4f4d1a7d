"""A community's busy quarter hours, and the small shift that avoids them."""

from dataclasses import dataclass

import numpy as np

from nightfleet_core.values import Array
from nightfleet_tasks.travel.training.diary import COMMUNITY_LOOKBACK, Past

QUARTER, QUARTERS = 15, 96

_BUSY_SHARE = 2 / 3  # of the busiest quarter's departures
_LEAST_BUSY = 2  # departures a day; with fewer, a resident would be warned of her own trip
_SHIFTS = (-1, 1, -2, 2)  # in quarters; the earlier comes first, since it makes nobody late
_LEAST_RELIEF = 0.2
_DEVIATIONS = 2  # by which two quarters' counts must differ, or chance would decide the advice


@dataclass(frozen=True)
class Advice:
    """For one who leaves in a peak. Times are minutes since midnight."""

    peak: tuple[int, int]
    instead: int | None = None  # when to leave, unless all within half an hour is as busy
    fewer: float = 0  # the share of departures that this avoids


@dataclass(frozen=True)
class Quarters:
    """A community's departures in each quarter hour, on recent days of the predicted type."""

    trips: Array
    days: int

    @classmethod
    def of(cls, past: Past) -> "Quarters":
        """All days count while there is none of that type."""
        is_alike = past.likeness[:COMMUNITY_LOOKBACK] % 2 == 1
        is_alike |= not is_alike.any()
        quarters = past.recent.minute.compress(is_alike[past.recent.day]) // QUARTER
        return cls(np.bincount(quarters, minlength=QUARTERS), int(is_alike.sum()))

    @property
    def busiest(self) -> tuple[int, int] | None:
        start = QUARTER * int(self.trips.argmax())
        return (start, start + QUARTER) if self.trips.any() else None

    @property
    def daily(self) -> Array:
        return self.trips / max(self.days, 1)

    def advice(self, minute: int) -> Advice | None:
        """None for a time outside the peaks. The smallest shift that clearly helps is named."""
        is_busy = self.daily >= max(_BUSY_SHARE * self.daily.max(), _LEAST_BUSY)
        if not is_busy[own := minute // QUARTER]:
            return None
        calm = np.array([-1, *np.flatnonzero(~is_busy), QUARTERS])
        peak = QUARTER * int(calm[calm < own][-1] + 1), QUARTER * int(calm[calm > own][0])
        for shift in (each for each in _SHIFTS if 0 <= own + each < QUARTERS):
            here, there = self.trips[[own, own + shift]].tolist()
            if here - there >= max(_LEAST_RELIEF * here, _DEVIATIONS * (here + there) ** 0.5):
                return Advice(peak, minute + QUARTER * shift, 1 - there / here)
        return Advice(peak)
