"""Who is there. It rests on the coordinator's clock alone, so a device's may be wrong."""

import math
from collections.abc import Iterable

from coordinator.records import Device
from coordinator.rules.effects import Effects
from nightfleet_core.protocol.messages import Hello
from nightfleet_core.protocol.pace import IDLE_BEAT_SECONDS, NIGHT_BEAT_SECONDS

SILENT_AFTER = 4 * NIGHT_BEAT_SECONDS
GONE_AFTER = 2.5 * IDLE_BEAT_SECONDS


class Presence:
    def __init__(self, effects: Effects) -> None:
        self.devices: dict[str, Device] = {}
        self._effects = effects
        self._heard_at: dict[str, float] = {}
        self._next_look = 0.0

    def enrol(self, devices: Iterable[Device]) -> None:
        for device in devices:
            if device.name not in self.devices:
                self.devices[device.name] = device
                self.lose(device.name)  # whatever was stored, it has not been heard yet

    def hear(self, name: str, now: float) -> None:
        self._heard_at[name] = now
        if not self.devices[name].connected:
            self._change(name, connected=True, heard_at=now)

    def greet(self, name: str, hello: Hello, now: float) -> None:
        if hello != self.devices[name].hello:
            self._change(name, hello=hello, heard_at=now)

    def lose(self, name: str) -> None:
        """Count a device as gone until its next packet."""
        heard_at = self._heard_at.pop(name, self.devices[name].heard_at)
        if self.devices[name].connected:
            self._change(name, connected=False, heard_at=heard_at)

    def is_responsive(self, name: str, now: float) -> bool:
        """Whether a device that takes part in a night is worth waiting for."""
        return now - self._heard_at.get(name, -math.inf) < SILENT_AFTER

    def connected(self) -> list[str]:
        return list(self._heard_at)

    def tick(self, now: float) -> None:
        if now < self._next_look:
            return
        self._next_look = now + NIGHT_BEAT_SECONDS
        for name in [name for name, at in self._heard_at.items() if now - at > GONE_AFTER]:
            self.lose(name)

    def _change(self, name: str, **changes: object) -> None:
        self.devices[name] = self.devices[name].model_copy(update=changes)
        self._effects.store.append(self.devices[name])
