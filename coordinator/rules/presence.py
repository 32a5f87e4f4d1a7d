"""Who is there. It rests on the coordinator's clock alone, so a device's may be wrong."""

import math
from collections import defaultdict, deque
from collections.abc import Iterable

from coordinator.records import Device
from coordinator.rules.effects import Effects
from nightfleet_core.protocol.messages import Hello
from nightfleet_core.protocol.pace import NIGHT_BEAT_SECONDS, beat_seconds, stretch_for, weight_at

SILENT_AFTER_BEATS, GONE_AFTER_IDLE_BEATS = 4, 2.5

# A restart never brings back an earlier start. A stray old hello can, but not again and again.
CLONE_RETURNS, CLONE_MEMORY_SECONDS = 4, 3600.0
CLONED = (
    "Two machines use this name, as after copying an SD card. It counts once, and each cuts the "
    "other off. Stop one, and let it join under its own name with an empty --home."
)


class Presence:
    """Tracks which devices are connected, from when each was last heard."""

    def __init__(self, effects: Effects) -> None:
        self.devices: dict[str, Device] = {}
        self.broker_rate = math.inf  # publishes a second, on the coordinator's connection
        self._effects = effects
        self._heard_at: dict[str, float] = {}
        self._next_look = 0.0
        self._starts: defaultdict[str, deque[str]] = defaultdict(lambda: deque(maxlen=8))
        self._returns: dict[str, deque[float]] = {}

    @property
    def stretch(self) -> float:
        return stretch_for(len(self.devices) * weight_at(self.broker_rate))

    @property
    def silent_after(self) -> float:
        return SILENT_AFTER_BEATS * beat_seconds(self.stretch, is_idle=False)

    def enrol(self, devices: Iterable[Device]) -> None:
        """Take the whole fleet as it is stored, where commands add, tag and remove devices."""
        stored = {device.name: device for device in devices}
        for name in self.devices.keys() - stored.keys():
            del self.devices[name]
            self._heard_at.pop(name, None)
        for name, device in stored.items():
            if name not in self.devices or device.joined_at != self.devices[name].joined_at:
                self.devices[name] = device
                self._heard_at.pop(name, None)  # that was the machine which it replaces
                self.lose(name)  # whatever was stored, it has not been heard yet
                self.notice(name, "clone", None)
            elif device.tags != self.devices[name].tags:
                self.devices[name] = self.devices[name].with_(tags=device.tags)

    def hear(self, name: str, now: float) -> None:
        self._heard_at[name] = now
        if not self.devices[name].connected:
            self.change(name, connected=True, heard_at=now)

    def greet(self, name: str, hello: Hello, now: float) -> None:
        self.notice(name, "version", None)
        self._look_for_clone(name, hello.start, now)
        if hello != self.devices[name].hello:
            self.change(name, hello=hello, heard_at=now)

    def notice(self, name: str, subject: str, words: str | None) -> None:
        """Tell the operator of something that is wrong with a device, or take that back."""
        notices = self.devices[name].notices
        if notices.get(subject) != words:
            others = {key: each for key, each in notices.items() if key != subject}
            self.change(name, notices=others | ({subject: words} if words else {}))

    def lose(self, name: str) -> None:
        """Count a device as gone until its next packet."""
        if (device := self.devices.get(name)) is not None and device.connected:
            self.change(name, connected=False, heard_at=self._heard_at.pop(name, device.heard_at))

    def is_responsive(self, name: str, now: float) -> bool:
        """Whether a device that takes part in a night is worth waiting for."""
        return self._silence_of(name, now) < self.silent_after

    def has_lasted(self, name: str, since: float, now: float) -> bool:
        """Whether it was alive to the end of a wait, which may be shorter than `silent_after`."""
        lately = max(SILENT_AFTER_BEATS * NIGHT_BEAT_SECONDS, (now - since) / 2)
        return self._silence_of(name, now) < min(lately, self.silent_after)

    def connected(self) -> list[str]:
        return list(self._heard_at)

    def tick(self, now: float) -> None:
        if now < self._next_look:
            return
        self._next_look = now + NIGHT_BEAT_SECONDS
        idle_beat = beat_seconds(self.stretch, is_idle=True)
        gone_after = max(GONE_AFTER_IDLE_BEATS * idle_beat, self.silent_after)
        for name in [name for name, at in self._heard_at.items() if now - at > gone_after]:
            self.lose(name)
        for name, returns in list(self._returns.items()):
            if now - returns[-1] > CLONE_MEMORY_SECONDS:
                del self._returns[name]
                if name in self.devices:
                    self.notice(name, "clone", None)

    def change(self, name: str, **changes: object) -> None:
        self.devices[name] = self.devices[name].with_(**changes)
        self._effects.store.append(self.devices[name])

    def _silence_of(self, name: str, now: float) -> float:
        return now - self._heard_at.get(name, -math.inf)

    def _look_for_clone(self, name: str, start: str, now: float) -> None:
        starts = self._starts[name]
        if starts and start == starts[-1]:
            return
        if start in starts:
            returns = self._returns.setdefault(name, deque(maxlen=CLONE_RETURNS))
            returns.append(now)
            if len(returns) == CLONE_RETURNS:
                self.notice(name, "clone", CLONED)
        starts.append(start)
