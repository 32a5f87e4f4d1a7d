"""Hands each message to the rules that it is for."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from coordinator.records import CANCELLED, Device, Night
from coordinator.rules.effects import Effects
from coordinator.rules.forecasts import Forecasts
from coordinator.rules.night import NightRules
from coordinator.rules.phases.laggards import Laggards
from coordinator.rules.phases.phase import Context
from coordinator.rules.poll import Poll
from coordinator.rules.presence import Presence
from coordinator.rules.releases import Releases
from nightfleet_core.errors import Refusal
from nightfleet_core.protocol import messages as m
from nightfleet_core.protocol.addresses import HostPort
from nightfleet_core.protocol.wire import OtherVersion
from nightfleet_core.storage.blobs import Blobs
from nightfleet_core.storage.faults import is_disk_fault

log = logging.getLogger(__name__)

ASKERS_A_SECOND = 20  # devices that fetch a changed list of removals


class FleetRules:
    """The coordinator's rules for the whole fleet: its devices, nights and releases.

    It runs one night at a time, so no device is ever asked for two things at once.
    """

    def __init__(self, blobs: Blobs, last_ended: int, now: float) -> None:
        self.effects = Effects()
        self.presence = Presence(self.effects)
        self.releases = Releases(self.effects)
        self.open: NightRules | None = None
        self._forecasts = Forecasts(self.presence, self.effects, now)
        self._blobs = blobs
        self._last_ended = last_ended
        self._removals: str | None = None
        self._addresses: tuple[HostPort, ...] = ()

    @property
    def poll(self) -> Poll | None:
        """The open night's wait for replies, if it is in one."""
        return self.open.phase.poll if self.open else None

    def call_roll(self) -> None:
        """After connecting to the broker: devices may have come and gone unheard."""
        self.call(self.presence.devices)

    def call(self, devices: Iterable[str]) -> None:
        welcome = m.Welcome(
            ended=self._last_ended,
            wants_hello=True,
            stretch=self.presence.stretch,
            removals=self.removals_as(self._removals),
        )
        self.effects.send.extend((name, welcome) for name in devices)

    def announce_removals(self, digest: str | None, now: float) -> None:
        if digest != self._removals:
            self._removals = digest
            for device in self.presence.connected():
                self._welcome(device, now)

    def announce_addresses(self, addresses: tuple[HostPort, ...], now: float) -> None:
        if addresses != self._addresses:
            self._addresses = addresses
            for device in self.presence.connected():
                self._welcome(device, now)

    def removals_as(self, digest: str | None) -> m.Removals | None:
        spread = min(len(self.presence.devices) // ASKERS_A_SECOND, 86_400)
        return None if digest is None else m.Removals(digest, spread)

    def enrol(self, devices: Iterable[Device]) -> None:
        self.presence.enrol(devices)
        if self.open is not None and (poll := self.poll) is not None:
            for name in {*poll.asked} - self.presence.devices.keys():
                poll.replies.pop(name, None)
                self.open.phase.leave_out(name, "was revoked")

    def update_devices(self) -> None:
        for name in self.presence.connected():
            self.releases.update(self.presence.devices[name])

    def begin(self, night: Night, now: float) -> None:
        with self._ending_on_error(night, now):
            laggards = Laggards(self.presence)
            context = Context(self.presence, self.releases, self._blobs, self.effects, laggards)
            self.open = NightRules(night, context)
            self.open.start(now)

    def cancel(self, night: Night, now: float, reason: str = CANCELLED) -> None:
        if self.open is not None and self.open.night.number == night.number:
            self._fail(self.open.night, reason, now)
        else:
            self.effects.store.append(night.ended("failed", reason, now))

    def admits(self, device: str, message: m.Message) -> bool:
        """No file is fetched from a device, but for an update that the open round waits for."""
        if not isinstance(message, m.Upload):
            return not message.blobs()
        return self.open is not None and self.open.phase.admits(device, message)

    def note_other_version(self, device: str, cause: OtherVersion) -> None:
        age, upgrade = ("newer", "the coordinator") if cause.is_newer else ("older", "its agent")
        words = f"Its agent is too much {age} than the coordinator. Upgrade {upgrade}."
        self.presence.notice(device, "version", words)
        if self.open is not None:
            self.open.phase.leave_out(device, words)

    def receive(self, device: str, message: m.Message, now: float) -> None:
        if device not in self.presence.devices:
            return  # it was revoked while its files were on their way
        match message:
            case m.Hello():
                self._greet(device, message, now)
            case m.Beat(checksum=checksum):
                known = self.presence.devices[device].hello
                is_stale = known is None or known.checksum() != checksum
                self._welcome(device, now, wants_hello=is_stale)
                self.releases.update(self.presence.devices[device])
            case m.Goodbye():
                self.presence.lose(device)
            case m.SummaryWanted():
                self._forecasts.ask(device, message, now)
            case m.Mustered() | m.Summarised():
                self._forecasts.receive(device, message)
            case _ if self.open is not None and isinstance(message, m.Reply | m.Part):
                with self._ending_on_error(self.open.night, now):
                    self.open.phase.receive(device, message, now)

    def tick(self, now: float) -> None:
        self.presence.tick(now)
        self._forecasts.tick(now)
        if self.open is not None:
            with self._ending_on_error(self.open.night, now):
                self.open.tick(now)
        if self.open is not None and self.open.night.is_over:
            self._end(self.open.night, now)

    def _greet(self, device: str, hello: m.Hello, now: float) -> None:
        before = self.presence.devices[device].hello
        self.presence.greet(device, hello, now)
        self._welcome(device, now)
        # News of a failed install must not bring the same order back at once, round and round.
        if before is None or hello.trouble == before.trouble:
            self.releases.update(self.presence.devices[device])
        if self.poll is not None:
            self.poll.remind(device)

    def _welcome(self, device: str, now: float, *, wants_hello: bool = False) -> None:
        hello = self.presence.devices[device].hello
        is_told = hello is not None and hello.addresses == self._addresses
        welcome = m.Welcome(
            ended=self._last_ended,
            wants_hello=wants_hello,
            clock=now,
            stretch=self.presence.stretch,
            removals=self.removals_as(self._removals),
            addresses=() if is_told else self._addresses,
        )
        self.effects.send.append((device, welcome))

    def _end(self, night: Night, now: float) -> None:
        self.open, self._last_ended = None, night.number
        for device in self.presence.connected():
            self._welcome(device, now)
        self.update_devices()

    @contextmanager
    def _ending_on_error(self, night: Night, now: float) -> Iterator[None]:
        """A fault in a task or a method costs one night, and not the coordinator."""
        try:
            yield
        except Exception as error:
            if is_disk_fault(error):
                raise  # the driver waits for the disk, and the night goes on from what is stored
            reason = str(error)
            if not isinstance(error, Refusal):
                log.exception("The night %s of %s met an error", night.name, night.job.name)
                reason = f"The coordinator met an error, which its log shows in full: {error!r}"
            self._fail(self.open.night if self.open else night, reason, now)

    def _fail(self, night: Night, reason: str, now: float) -> None:
        self.effects.store.append(night.ended("failed", reason, now))
        self._end(night, now)
