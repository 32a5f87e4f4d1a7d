"""Moves a device that misses deadlines to a higher ratio, and back when it has time to spare."""

from collections.abc import Mapping

from coordinator.records import Night
from coordinator.rules.presence import Presence
from nightfleet_core.models.pruning import MAX_RATIO

STEP_UP, STEP_DOWN = 0.15, 0.05
AMPLE_SHARE = 1 / 3  # of the deadline


class Laggards:
    """How long each device took in one night. Ratios change only after it, so masks stay put."""

    def __init__(self, presence: Presence) -> None:
        self._presence = presence
        self._slowest: dict[str, float] = {}

    def note(self, seconds: Mapping[str, float]) -> None:
        for device, took in seconds.items():
            self._slowest[device] = max(took, self._slowest.get(device, 0.0))

    def settle(self, night: Night) -> None:
        job, ample = night.job.name, AMPLE_SHARE * night.job.deadline_seconds
        for name in night.devices:
            if (device := self._presence.devices.get(name)) is None:
                continue
            least = before = device.least_ratios.get(job, 0.0)
            if name in night.late:
                least = min(MAX_RATIO, night.ratios.get(name, 0.0) + STEP_UP)
            elif self._slowest.get(name, ample) < ample:
                least = max(0.0, before - STEP_DOWN)
            if least != before:
                ratios = device.least_ratios | {job: round(least, 2)}
                self._presence.change(name, least_ratios={k: v for k, v in ratios.items() if v})
