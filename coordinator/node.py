"""The coordinator without a network or a clock: its rules, joined to its store and its courier.

`service` drives it over MQTT, and a simulation drives it in memory.
"""

from collections.abc import Callable

from coordinator.records import Night
from coordinator.rules.fleet import FleetRules
from coordinator.store import Store
from nightfleet_core.models.graphs import Blueprint, Compiled
from nightfleet_core.protocol.courier import Courier
from nightfleet_core.storage.blobs import Blob, Blobs


class CoordinatorNode:
    def __init__(
        self,
        store: Store,
        blobs: Blobs,
        now: float,
        *,
        start_compiling: Callable[[Blueprint, int], None],
        on_night: Callable[[Night], None],
    ) -> None:
        """The driver answers `start_compiling(blueprint, seed)` later, with `compiled`."""
        self.rules = FleetRules(blobs, store.last_ended(), now)
        self._store = store
        self._courier = Courier(blobs)
        self._start_compiling = start_compiling
        self._on_night = on_night
        self._may_have_nights = True
        self.reload()

    @property
    def is_busy(self) -> bool:
        return self.rules.open is not None or self._may_have_nights

    def reload(self) -> None:
        """Catch up with what commands have written to the store."""
        self._commit()
        before = self.rules.releases.current
        self.rules.presence.enrol(self._store.devices())
        self.rules.releases.load(self._store.releases())
        if self.rules.releases.current != before:
            self.rules.update_devices()
        self._may_have_nights = True

    def receive(self, device: str, packet: bytes, now: float) -> None:
        self.rules.presence.hear(device, now)
        for message in self._courier.receive(device, packet, now):
            self.rules.receive(device, message, now)

    def compiled(self, model: Compiled | Exception, now: float) -> None:
        self.rules.compiled(model, now)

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
        released = [blob for release in self._store.releases() for blob in release.blobs()]
        tonight = [blob for night in self._store.open_nights() for blob in night.blobs()]
        return [*released, *tonight, *self._courier.awaited()]

    def _commit(self) -> None:
        if not (records := self.rules.effects.store.copy()):
            return
        self._store.save(records)
        self.rules.effects.store.clear()
        for night in (record for record in records if isinstance(record, Night)):
            self._on_night(night)
            if night.state == "compiling" and night.blueprint is not None:
                self._start_compiling(night.blueprint, night.job.seed)
