"""When a station's counts are far from its forecast, and when they are back.

A count's distance is its ratio to what was expected, in widths of the forecast's interval. What
exceeds an allowance adds up over steps, as in Page's CUSUM. docs/results/day.md says on which
records the allowance and the limit were chosen.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nightfleet_tasks.traffic.records.channel_kinds import kind_of
from nightfleet_tasks.traffic.records.clock import DAY, HOUR

_ALLOWANCE, _LIMIT = 3.0, 5.0
_VISIBLE = 2.0  # a fault that would be nearer than this does not show in that step
_FEW = 5  # counts, between which a ratio says nothing
# The least margins: times the root of a count, which is twice what chance alone gives; and
# times the count, since a quarter more or less alarms no one, however regular the station is.
_CHANCE, _SLIGHT = 2.5, 0.075
_WIDEST = 0.3  # times the count, for a low one: a tenth is far, however irregular the station is
_CALM = HOUR
_AS_A_COUNT = 60  # the mean that a measure is taken to have, whatever its unit

Scales = dict[tuple[str, str], float]  # by station and channel


def scales_of(levels: Mapping[str, Sequence[float | None]], channels: Sequence[str]) -> Scales:
    """Unscaled, no occupancy between 0 and 1 would ever be more than chance."""
    return {
        (station, channel): _AS_A_COUNT / level
        for place, channel in enumerate(channels)
        if kind_of(channel) != "count"
        for station, its in levels.items()
        if (level := its[place])
    }


class Expected(NamedTuple):
    """What was expected of one count. Anything between the three is no surprise."""

    forecast: float
    margin: float
    least: float
    most: float
    scale: float = 1  # makes a measure as large as a count

    def distance(self, count: float) -> float:
        """It is negative for a low count."""
        count, forecast, margin, *others = (self.scale * its for its in (count, *self[:4]))
        nearest = min(max(count, min(forecast, *others)), max(forecast, *others))
        floor = _FEW + math.sqrt(forecast)
        margin = min(margin, _WIDEST * forecast) if count < nearest else margin
        margin = max(margin, _CHANCE * math.sqrt(forecast + 1), _SLIGHT * forecast)
        width = math.log1p(margin / (forecast + floor))
        return math.log((count + floor) / (nearest + floor)) / width


class Far(NamedTuple):
    """The count that took a channel over the limit."""

    channel: str
    since: int
    counted: float
    expected: float
    scale: float

    @property
    def ratio(self) -> float:
        return (self.scale * self.counted + 1) / (self.scale * self.expected + 1)


# Takes a channel, and the step before whose readings the forecast must have been made.
Expecting = Callable[[str, int], Expected | None]


@dataclass
class Evidence:
    """What a station's latest steps speak for. It is stored between them."""

    # By channel, the signed sum so far and the step at which it began.
    runs: dict[str, tuple[float, int]] = field(default_factory=dict)
    fault: tuple[str, float] | None = None  # of the open alarm: its channel, and counted / expected
    last_far: int = 0  # the end of the last step that was far
    calm: int = 0  # seconds since then, in which the fault would have shown and did not
    lateness: tuple[int, int] = 0, 0  # how far its last two arrivals were behind other stations'

    def weigh(
        self, step: range, counts: Mapping[str, float], expecting: Expecting, sensitivity: float
    ) -> Far | None:
        """A forecast soon follows a fault, so a run is held to the one from before its start."""
        found, is_visible, is_far = None, self.fault is None, False
        for channel, count in counts.items():
            total, since = self.runs.get(channel, (0.0, step.start))
            if (expected := expecting(channel, since)) is None:
                continue
            distance = sensitivity * expected.distance(count)
            if (
                total * distance < 0 and abs(distance) > _ALLOWANCE
            ):  # it has swung to the other side
                total, since = 0.0, step.start
            sign = math.copysign(1, total or distance)
            size = min(abs(total) + sign * distance - _ALLOWANCE, _LIMIT)
            self.runs.pop(channel, None)
            if size > 0:
                self.runs[channel] = sign * size, since
            if size >= _LIMIT:
                found = found or Far(channel, since, count, expected.forecast, expected.scale)
            is_far |= abs(distance) > _ALLOWANCE
            if self.fault and self.fault[0] == channel:
                faulty = expected.distance(self.fault[1] * expected.forecast)
                is_visible = sensitivity * abs(faulty) > _VISIBLE
        self.calm += len(step) * is_visible
        if is_far:
            self.note_far(step)
        return found

    def note_far(self, step: range) -> None:
        self.last_far, self.calm = step.stop, 0

    def is_back(self, step: range) -> bool:
        """A quiet night shows no fault, so it closes no alarm."""
        return not self.runs and (self.calm >= _CALM or step.stop - self.last_far >= DAY)
