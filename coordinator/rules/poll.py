"""One order to each of some devices, and the wait for their replies."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping

from coordinator.rules.effects import Effects
from coordinator.rules.presence import Presence
from nightfleet_core.protocol.messages import Order, Reply
from nightfleet_core.protocol.pace import Reminder, stretch_for, weight_at

MISSED_DEADLINE, DID_NOT_ANSWER = "missed the deadline", "did not answer"
LATE_ALLOWANCE = 1.5  # a device that was late before gets this many times what the others took

MAX_REASONS, MAX_NAMES = 5, 8


def quorum_of(devices: int, share: float) -> int:
    # Rounded first: 0.28 x 25 is a hair above 7 in floating point.
    return max(1, math.ceil(round(share * devices, 9)))


class Poll:
    """The wait for some devices' replies, which repeats each order until it is answered."""

    def __init__(
        self,
        orders: Mapping[str, Order],
        presence: Presence,
        effects: Effects,
        now: float,
        *,
        deadline: float,
        grace: float = 0.0,
        enough: int | None = None,
        late: Collection[str] = (),
    ) -> None:
        """For `grace` seconds it waits even for devices that show no sign of life.

        It closes early with `enough` replies, or when it waits only for devices that were `late`.
        """
        self.asked = list(orders)
        self.awaited = dict(orders)
        self.seconds: dict[str, float] = {}  # that each reply took
        self._opened_at = now
        self._enough = len(orders) if enough is None else enough
        self._late = frozenset(late)
        self._others_took = 0.0
        self.replies: dict[str, Reply] = {}
        self.excused: dict[str, str] = {}
        self._presence = presence
        self._effects = effects
        self.closes_at = now + deadline
        self._grace_ends_at = now + grace
        stretch = stretch_for(len(orders) * weight_at(presence.broker_rate))
        self._repeat = Reminder(due_at=now + 3 * stretch, wait=6 * stretch, longest=30 * stretch)
        effects.send.extend(orders.items())

    @property
    def has_enough(self) -> bool:
        return len(self.replies) >= self._enough

    def accept(self, device: str, reply: Reply, now: float) -> None:
        del self.awaited[device]
        self.replies[device] = reply
        self.seconds[device] = now - self._opened_at
        if device not in self._late:
            self._others_took = self.seconds[device]

    def excuse(self, device: str, reason: str) -> None:
        if self.awaited.pop(device, None):
            self.excused[device] = reason

    def remind(self, device: str) -> None:
        if order := self.awaited.get(device):
            self._effects.send.append((device, order))

    def tick(self, now: float) -> None:
        if self._repeat.is_due(now):
            self._effects.send.extend(self.awaited.items())

    def gone(self, now: float) -> list[str]:
        """The awaited devices that show no sign of life. An idle one needs a moment to wake."""
        presence = self._presence
        has_had_time = now - self._opened_at >= presence.silent_after
        connected = set(presence.connected())
        return sorted(
            name
            for name in self.awaited
            if name not in connected or (has_had_time and not presence.is_responsive(name, now))
        )

    def is_over(self, now: float, quorum: int) -> bool:
        if not self.awaited or self.has_enough or now >= self.closes_at:
            return True
        if len(self.replies) < quorum or now < self._grace_ends_at:
            return False
        is_patient = now - self._opened_at < LATE_ALLOWANCE * self._others_took
        return not any(
            self._presence.is_responsive(device, now) and (is_patient or device not in self._late)
            for device in self.awaited
        )

    def close(self, now: float) -> dict[str, str]:
        """Why each device without a reply has none. A spare that was not needed is not absent."""
        absences = dict(self.excused)
        for device in () if self.has_enough else self.awaited:
            if self._presence.has_lasted(device, self._opened_at, now):
                absences[device] = MISSED_DEADLINE
            else:
                absences[device] = DID_NOT_ANSWER
                self._presence.lose(device)
        return absences


def describe_absences(absences: Mapping[str, str]) -> str:
    by_reason = defaultdict(list)
    for device, reason in sorted(absences.items()):
        by_reason[reason.rstrip(".")].append(device)
    sentences = [f"{_some_of(names)}: {reason}." for reason, names in by_reason.items()]
    if len(sentences) > MAX_REASONS:
        sentences[MAX_REASONS:] = ["`nightfleet coordinator status` names the others."]
    return " ".join(sentences)


def _some_of(names: list[str]) -> str:
    more = f" and {len(names) - MAX_NAMES} more" if len(names) > MAX_NAMES else ""
    return ", ".join(names[:MAX_NAMES]) + more
