"""One order to each of some devices, and the wait for their replies."""

import math
from collections.abc import Mapping

from coordinator.rules.effects import Effects
from coordinator.rules.presence import Presence
from nightfleet_core.protocol.messages import Order, Reply
from nightfleet_core.protocol.pace import Reminder


def quorum_of(devices: int, share: float) -> int:
    # Rounded first: 0.28 x 25 is a hair above 7 in floating point.
    return max(1, math.ceil(round(share * devices, 9)))


class Poll:
    def __init__(
        self,
        orders: Mapping[str, Order],
        presence: Presence,
        effects: Effects,
        now: float,
        *,
        deadline: float,
        grace: float = 0.0,
    ) -> None:
        """For `grace` seconds it waits even for devices that show no sign of life."""
        self.awaited = dict(orders)
        self.replies: dict[str, Reply] = {}
        self.excused: dict[str, str] = {}
        self._presence = presence
        self._effects = effects
        self._closes_at = now + deadline
        self._grace_ends_at = now + grace
        self._repeat = Reminder(due_at=now + 3, wait=6, longest=30)
        effects.send.extend(orders.items())

    def accept(self, device: str, reply: Reply) -> None:
        del self.awaited[device]
        self.replies[device] = reply

    def excuse(self, device: str, reason: str) -> None:
        if self.awaited.pop(device, None):
            self.excused[device] = reason

    def remind(self, device: str) -> None:
        if order := self.awaited.get(device):
            self._effects.send.append((device, order))

    def tick(self, now: float) -> None:
        if self._repeat.is_due(now):
            self._effects.send.extend(self.awaited.items())

    def is_over(self, now: float, quorum: int) -> bool:
        if not self.awaited or now >= self._closes_at:
            return True
        if len(self.replies) < quorum or now < self._grace_ends_at:
            return False
        return not any(self._presence.is_responsive(device, now) for device in self.awaited)

    def close(self, now: float) -> dict[str, str]:
        """Why each device without a reply has none."""
        absences = dict(self.excused)
        for device in self.awaited:
            if self._presence.is_responsive(device, now):
                absences[device] = "missed the deadline"
            else:
                absences[device] = "did not answer"
                self._presence.lose(device)
        return absences
