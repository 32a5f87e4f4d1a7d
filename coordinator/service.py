"""`coordinator run`: drives the coordinator over MQTT, by the real clock."""

import logging
import math
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from coordinator.broker.supervisor import Broker
from coordinator.endpoint import CoordinatorEndpoint
from coordinator.home.authority import certify_host
from coordinator.home.folder import RESTORE, Home
from coordinator.home.schedule import due_night, missed_night
from coordinator.jobs.alarm import Alarm
from coordinator.jobs.cautions import is_spent
from coordinator.members import members
from coordinator.members.carrying import ListWatch
from coordinator.members.moving import AddressWatch
from coordinator.records import Night
from coordinator.rules.effects import Work
from coordinator.sealed_mqtt import SealedMqtt
from coordinator.watching.webhook import posting_concerns
from coordinator.web.server import serving_http
from nightfleet_core import memory
from nightfleet_core.errors import Refusal
from nightfleet_core.inbox import Inbox
from nightfleet_core.processes import on_stop_signal
from nightfleet_core.protocol import wire
from nightfleet_core.protocol.messages import Welcome
from nightfleet_core.storage.database import DatabaseRefusal, check_database
from nightfleet_core.storage.faults import describe_fault, is_busy, is_damage, is_disk_fault
from nightfleet_core.storage.lock import running_on
from nightfleet_core.watchdog import Watchdog

log = logging.getLogger(__name__)

TICK_SECONDS, SENDING_TICK_SECONDS = 0.2, 0.005
AWAITED_SECONDS = 2.0  # how often `status` learns whom a night waits for
CLOCK_STEP_SECONDS = 60.0
DISK_WAIT_SECONDS = 5.0
PROBE_SECONDS = 60.0


def run(home: Home) -> None:
    memory.reuse_freed_arrays()
    certify_host(home.credentials, home.settings.http.host)
    with running_on(home.folder, "coordinator"), serving_http(home), Broker(home) as broker:
        settings = home.settings
        log.info("Broker: %s, at %s. Dashboard: %s", broker.kind, settings.mqtt, settings.dashboard)
        if not settings.mqtt.is_encrypted:
            log.warning("The way to the broker has no TLS: packets are signed, but can be read.")
        home.blobs().drop_damaged()
        # For keys that an older version revoked. On a failing disk the next start will do.
        with suppress(OSError, sqlite3.Error, DatabaseRefusal):
            members.list_revoked(home, home.store(), members.UNKNOWN)
        with posting_concerns(home):
            _Service(home, broker).run()


class _Service:
    """Every other thread only posts to the inbox, so the rules and the store need no lock."""

    def __init__(self, home: Home, broker: Broker) -> None:
        self._home = home
        self._broker = broker
        self._inbox = Inbox()
        self._is_stopping = False
        self._run: _Run | None = None
        self._fault = ""
        self._probed_at = -math.inf
        self._obstacle: str | None = None
        self._alarm = Alarm(self._later(_Run.queue_due_nights))
        self._link = SealedMqtt(
            home,
            on_packet=lambda *packet: self._inbox.offer(partial(self._receive, *packet)),
            on_ready=lambda: self._inbox.post(self._connected),
        )

    def run(self) -> None:
        on_stop_signal(self._stop)
        with self._alarm, self._link:
            watchdog = Watchdog()
            while not self._is_stopping:
                watchdog.feed()
                try:
                    self._turn()
                except (OSError, sqlite3.Error, DatabaseRefusal) as error:
                    self._wait_for_disk(error)
                self._broker.supervise()
        log.info("Stopped. An open night goes on at the next start.")

    def _turn(self) -> None:
        if (
            self._run is not None
            and abs(step := time.time() - self._run.now()) > CLOCK_STEP_SECONDS
        ):
            log.warning("The clock jumped by %+.0f seconds. An open round is done again.", step)
            self._run = None
        if self._run is None:
            self._run = _Run(self._home, self._link, self._broker, self._alarm, self._inbox)
        run = self._run
        is_sending = run.node.has_backlog and self._link.is_up
        calls = self._inbox.take(SENDING_TICK_SECONDS if is_sending else TICK_SECONDS)
        run.follow_commands()
        for call in calls:
            call()
        if self._obstacle and (open_night := run.node.rules.open) is not None:
            run.node.rules.cancel(open_night.night, run.now(), self._obstacle)
        run.step()
        if self._fault and not run.node.is_busy:
            self._fault = ""

    def _wait_for_disk(self, error: Exception) -> None:
        """What the rules hold was never stored, so they start again from what was."""
        if is_damage(error):
            raise Refusal(f"{describe_fault(error, self._home.folder)} {RESTORE}") from error
        if not is_disk_fault(error) and not is_busy(error):
            raise error
        if (fault := describe_fault(error, self._home.folder)) != self._fault:
            log.warning("%s Nothing is lost, and an open night goes on once that is mended.", fault)
        self._run, self._fault = None, fault
        time.sleep(DISK_WAIT_SECONDS)

    def _stop(self) -> None:
        self._is_stopping = True

    def _later(self, act: Callable[["_Run"], None]) -> Callable[[], None]:
        return lambda: self._inbox.post(lambda: act(self._run) if self._run else None)

    def _receive(self, device: str, packet: bytes) -> None:
        if self._run is not None:
            self._run.receive(device, packet)

    def _connected(self) -> None:
        if self._run is not None:
            self._run.node.rules.call_roll()
        # A limit comes with a restart of the broker, and its first sign is a lost connection.
        if self._broker.kind == "external" and time.monotonic() > self._probed_at + PROBE_SECONDS:
            self._probed_at = time.monotonic()
            threading.Thread(target=self._probe, daemon=True).start()

    def _probe(self) -> None:
        self._link.find_rate()
        while problem := self._link.find_problem():
            if problem != self._obstacle:
                log.warning("%s", problem)
            self._obstacle, self._probed_at = problem, time.monotonic() + PROBE_SECONDS
            time.sleep(PROBE_SECONDS)
        self._obstacle = None


class _Run:
    """The rules on one reading of the store and the clock. A fault of either ends it."""

    def __init__(
        self, home: Home, link: SealedMqtt, broker: Broker, alarm: Alarm, inbox: Inbox
    ) -> None:
        self._link, self._broker, self._alarm, self._inbox = link, broker, alarm, inbox
        self._store, self._blobs = home.store(), home.blobs()
        check_database(self._store.db)
        self._seen_changes: int | None = None
        self._awaited_at = 0.0
        self._last_line = ""
        self._removals = ListWatch(home)
        self._addresses = AddressWatch(home)
        self._unconfirmed: set[str] = set()
        # Deadlines must not drift with the wall clock, yet stored moments should read as dates.
        self._clock_offset = time.time() - time.monotonic()
        self.node = CoordinatorEndpoint(
            self._store,
            self._blobs,
            self.now(),
            start_work=self._start_work,
            on_night=self._log_and_tidy,
        )
        self.follow_commands()
        self.node.rules.call_roll()

    def now(self) -> float:
        return time.monotonic() + self._clock_offset

    def receive(self, device: str, packet: bytes) -> None:
        if device in self._unconfirmed:
            self._ask_for_removals(device)
        else:
            self.node.receive(device, packet, self.now())

    def step(self) -> None:
        self.node.rules.presence.broker_rate = self._link.rate
        for device, packet in self.node.step(self.now(), self._link.room):
            if device in self._unconfirmed:
                self._ask_for_removals(device)
            else:
                self._link.send(device, packet)
        self.node.drop_added()
        self._note_awaited()

    def follow_commands(self) -> None:
        self.node.rules.announce_removals(self._removals.digest(), self.now())
        self.node.rules.announce_addresses(self._addresses.current(), self.now())
        if (changes := self._store.outside_changes()) == self._seen_changes:
            return
        self._seen_changes = changes
        self.queue_due_nights()
        self._alarm.set(self._store.jobs())
        self.node.reload(self.now())
        waited, self._unconfirmed = self._unconfirmed, set(self._store.unconfirmed())
        self.node.rules.call(waited - self._unconfirmed)
        self._link.follow(members.keys_in_force(self._store))
        self._broker.shut_out(members.revoked_addresses(self._store))

    def queue_due_nights(self) -> None:
        for job in self._store.jobs():
            day = due_night(job, time.time()) or missed_night(job, time.time())
            if day is None or is_spent(job, self.node.rules.presence.devices.values(), self.now()):
                continue
            if self._store.add_night(job, day):
                self.node.reload(self.now())

    def _ask_for_removals(self, device: str) -> None:
        """This is all that a device is told while it is off since a restore."""
        removals = self.node.rules.removals_as("")
        self._link.send(device, wire.encode(Welcome(ended=0, removals=removals)))

    def _start_work(self, work: Work) -> None:
        work.outcome.add_done_callback(lambda _: self._inbox.post(lambda: None))  # ends the wait
        threading.Thread(target=work.run, daemon=True).start()

    def _log_and_tidy(self, night: Night) -> None:
        if (line := f"{night.job.name}, {night.name}: {night.in_words()}") != self._last_line:
            log.info("%s", line)
        self._last_line = line
        if self.node.may_tidy:
            self._blobs.keep_only(self.node.needed_blobs())

    def _note_awaited(self) -> None:
        if self.now() < self._awaited_at + AWAITED_SECONDS:
            return
        self._awaited_at = self.now()
        self.node.note_wait(self.now())
