"""The coordinator without a network or a clock: its rules, joined to its store and its courier.

`service` drives it over MQTT, and a simulation drives it in memory.
"""

import math
from collections import Counter
from collections.abc import Callable
from itertools import islice

from coordinator.home.database import Store, drop_old_history
from coordinator.records import Night
from coordinator.rules.effects import Work
from coordinator.rules.fleet import FleetRules
from coordinator.watching import diagnoses
from nightfleet_core.protocol.courier import Courier
from nightfleet_core.protocol.messages import Diagnosis, Order
from nightfleet_core.storage.blobs import Blob, Blobs

DROPPED_AT_ONCE = 32  # files, since finding those that must stay takes a while
# Ordered all at once, a large fleet would overflow the link, or wait too long for its files.
ORDERS_A_STEP, MOST_FETCHING = 32, 256


class CoordinatorEndpoint:
    """The coordinator's end of the protocol: packets and time go in, and packets come out."""

    def __init__(
        self,
        store: Store,
        blobs: Blobs,
        now: float,
        *,
        start_work: Callable[[Work], None],
        on_night: Callable[[Night], None],
    ) -> None:
        """The driver runs what `start_work` is given off to the side, and then calls `step`."""
        self.rules = FleetRules(blobs, store.last_ended(), now)
        self._store = store
        self._blobs = blobs
        self._courier = Courier(
            blobs, admits=self.rules.admits, on_other_version=self.rules.note_other_version
        )
        self._bytes_up, self._bytes_down = Counter[str](), Counter[str]()
        self._start_work = start_work
        self._on_night = on_night
        self._may_have_nights = True
        self._unordered: dict[str, None] = {}  # devices whose order waits for its turn
        self.reload(now)

    @property
    def is_busy(self) -> bool:
        return self.rules.open is not None or self._may_have_nights

    @property
    def has_backlog(self) -> bool:
        """Whether packets wait for room on the link."""
        return bool(self._courier.fetching or self._unordered)

    def reload(self, now: float) -> None:
        """Catch up with what commands have written to the store."""
        self._commit()
        before = self.rules.releases.current
        self.rules.enrol(self._store.devices())
        self.rules.releases.load(self._store.releases(), self._store.used_release_numbers())
        if self.rules.releases.current != before:
            self.rules.update_devices()
        for night in self._store.cancelled_nights():
            self.rules.cancel(night, now)
        self.rules.effects.send += diagnoses.unanswered(self._store)
        self._may_have_nights = True

    def receive(self, device: str, packet: bytes, now: float) -> None:
        if device not in self.rules.presence.devices:
            return
        self._bytes_up[device] += len(packet)
        self.rules.presence.hear(device, now)
        for message in self._courier.receive(device, packet, now):
            if isinstance(message, Diagnosis):
                diagnoses.keep(self._store, device, message)
            else:
                self.rules.receive(device, message, now)

    def step(self, now: float, room: float = math.inf) -> list[tuple[str, bytes]]:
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
            if isinstance(message, Order):
                self._unordered[device] = None
            else:
                self._courier.send(device, message)
        self.rules.effects.send.clear()
        self._send_orders(room)
        while self.rules.effects.work:
            self._start_work(self.rules.effects.work.pop())
        packets = self._courier.take_packets(room)
        for device, packet in packets:
            self._bytes_down[device] += len(packet)
        return packets

    def note_wait(self, now: float) -> None:
        """Store whom the open night waits for, so that commands and pages can tell."""
        wait = self.rules.open.phase.wait(now) if self.rules.open else None
        if wait != self._store.wait():
            self._store.set_wait(wait)

    @property
    def may_tidy(self) -> bool:
        """Only between rounds, since `needed_blobs` leaves out the updates of an open one."""
        return self.rules.open is None or not self.rules.open.holds_updates

    def needed_blobs(self) -> list[Blob]:
        tonight = [blob for night in self._store.open_nights() for blob in night.blobs()]
        starts = [blob for job in self._store.jobs() for blob in job.blobs()]
        return [*self.rules.releases.blobs, *tonight, *starts, *self._courier.awaited()]

    def drop_added(self) -> None:
        """Remove the files of updates that are in a sum. Another may have the same contents."""
        phase = self.rules.open.phase if self.rules.open else None
        if phase is not None and len(phase.added) >= DROPPED_AT_ONCE:
            for blob in phase.added - phase.unread - {*self.needed_blobs()}:
                self._blobs.drop(blob)
            phase.added.clear()

    def _send_orders(self, room: float) -> None:
        awaited = self.rules.poll.awaited if self.rules.poll else {}
        most = ORDERS_A_STEP if room > 0 and self._courier.fetching < MOST_FETCHING else 0
        for device in list(islice(self._unordered, None if room == math.inf else most)):
            del self._unordered[device]
            if device in awaited:
                self._courier.send(device, awaited[device])

    def _commit(self) -> None:
        effects = self.rules.effects
        if not effects.store:
            return
        nights = [record for record in effects.store if isinstance(record, Night)]
        if has_ended := any(night.is_over for night in nights):
            self._note_traffic(max(night.ended_at or 0.0 for night in nights))
        self._blobs.flush(blob for night in nights for blob in night.blobs())
        self._store.save(effects.store)
        effects.store.clear()
        if has_ended:
            drop_old_history(self._store)
            self.rules.releases.keep_files_of(self._store.releases())
        for night in nights:
            self._on_night(night)

    def _note_traffic(self, now: float) -> None:
        """Once a night, since a write for each packet would wear the disk out."""
        presence = self.rules.presence
        for name, device in list(presence.devices.items()):
            presence.change(
                name,
                bytes_up=device.bytes_up + self._bytes_up.pop(name, 0),
                bytes_down=device.bytes_down + self._bytes_down.pop(name, 0),
                heard_at=now if device.connected else device.heard_at,
            )
