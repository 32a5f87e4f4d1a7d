"""The coordinator without a network or a clock: its rules, joined to its store and its courier.

`service` drives it over MQTT, and a simulation drives it in memory.
"""

from collections.abc import Callable

from coordinator.records import Night
from coordinator.rules.fleet import FleetRules
from coordinator.store import Store
from export.cache import compiled
from nightfleet_core.models.graphs import Compiled
from nightfleet_core.protocol.courier import Courier
from nightfleet_core.storage.blobs import Blob, Blobs


class CoordinatorNode:
    def __init__(
        self,
        store: Store,
        blobs: Blobs,
        now: float,
        *,
        start_compiling: Callable[[Night], None],
        on_night: Callable[[Night], None],
    ) -> None:
        """The driver answers `start_compiling` later, with `rules.compiled`."""
        self.rules = FleetRules(blobs, store.last_ended(), now)
        self._store = store
        self._courier = Courier(blobs)
        self._start_compiling = start_compiling
        self._on_night = on_night
        self._may_have_nights = True
        self.reload(now)

    @property
    def is_busy(self) -> bool:
        return self.rules.open is not None or self._may_have_nights

    def reload(self, now: float) -> None:
        """Catch up with what commands have written to the store."""
        self._commit()
        before = self.rules.releases.current
        self.rules.presence.enrol(self._store.devices())
        self.rules.releases.load(self._store.releases())
        if self.rules.releases.current != before:
            self.rules.update_devices()
        for night in self._store.cancelled_nights():
            self.rules.cancel(night, now)
        self._may_have_nights = True

    def receive(self, device: str, packet: bytes, now: float) -> None:
        self.rules.presence.hear(device, now)
        for message in self._courier.receive(device, packet, now):
            self.rules.receive(device, message, now)

    def step(self, now: float) -> list[tuple[str, bytes]]:
        """Let time pass, store what changed, and return the packets that may then be sent."""
        for device, message in self._courier.tick(now):
            self.rules.receive(device, message, now)
        self.rules.tick(now)
        self._commit()
        if self.rules.open is None and self._may_have_nights:
            nights = self._store.open_nights()
            self._may_have_nights = bool(nights)
            if nights:
                self.rules.begin(nights[0], now)
                self._commit()
        for device, message in self.rules.effects.send:
            self._courier.send(device, message)
        self.rules.effects.send.clear()
        return self._courier.take_packets()

    def needed_blobs(self) -> list[Blob]:
        """Right only between rounds: it leaves out the updates of an open one."""
        tonight = [blob for night in self._store.open_nights() for blob in night.blobs()]
        return [*self.rules.releases.blobs, *tonight, *self._courier.awaited()]

    def _commit(self) -> None:
        if not (records := self.rules.effects.store.copy()):
            return
        self._store.save(records)
        self.rules.effects.store.clear()
        for night in (record for record in records if isinstance(record, Night)):
            self._on_night(night)
            if night.state == "compiling":
                self._start_compiling(night)


def compile_for(night: Night) -> Compiled | Exception:
    """Slow, so a driver calls it off to the side. An error is the night's to report."""
    assert night.blueprint is not None
    try:
        return compiled(night.blueprint, night.job.seed)
    except Exception as error:
        return error
