"""`coordinator run`: drives the coordinator over MQTT, by the real clock."""

import logging
import threading
import time
from functools import partial

from coordinator.alarm import Alarm
from coordinator.broker.supervisor import Broker
from coordinator.home import Home
from coordinator.link import Link
from coordinator.node import CoordinatorNode, compile_for
from coordinator.records import Night
from coordinator.schedule import due_night
from coordinator.web.server import serving_http
from nightfleet_core.inbox import Inbox
from nightfleet_core.processes import on_stop_signal
from nightfleet_core.storage.lock import running_on

log = logging.getLogger(__name__)

TICK_SECONDS = 0.2
AWAITED_SECONDS = 2.0  # how often `status` learns whom a night waits for


def run(home: Home) -> None:
    with running_on(home.folder, "coordinator"), serving_http(home), Broker(home) as broker:
        settings = home.settings
        log.info("Broker: %s, at %s. HTTP: %s.", broker.kind, settings.mqtt, settings.http)
        _Service(home, broker).run()


class _Service:
    """Every other thread only posts to the inbox, so the rules and the store need no lock."""

    def __init__(self, home: Home, broker: Broker) -> None:
        self._broker = broker
        self._store = home.store()
        self._blobs = home.blobs()
        self._inbox = Inbox()
        self._is_stopping = False
        self._seen_changes: int | None = None
        self._awaited_at = 0.0
        # Deadlines must not jump with the wall clock, yet stored moments should read as dates.
        self._clock_offset = time.time() - time.monotonic()
        self._node = CoordinatorNode(
            self._store,
            self._blobs,
            self._now(),
            start_compiling=self._start_compiling,
            on_night=self._log_and_tidy,
        )
        self._alarm = Alarm(lambda: self._inbox.post(self._queue_due_nights))
        self._link = Link(
            home,
            broker.endpoint,
            on_packet=lambda *packet: self._inbox.offer(partial(self._receive, *packet)),
            on_ready=lambda: self._inbox.post(self._node.rules.call_roll),
        )

    def run(self) -> None:
        on_stop_signal(self._stop)
        with self._alarm, self._link:
            while not self._is_stopping:
                calls = self._inbox.take(TICK_SECONDS)
                self._follow_commands()
                for call in calls:
                    call()
                for device, packet in self._node.step(self._now()):
                    self._link.send(device, packet)
                self._link.tick()
                self._note_awaited()
                self._broker.supervise()
        log.info("Stopped. An open night goes on at the next start.")

    def _now(self) -> float:
        return time.monotonic() + self._clock_offset

    def _stop(self) -> None:
        self._is_stopping = True

    def _receive(self, device: str, packet: bytes) -> None:
        self._node.receive(device, packet, self._now())

    def _follow_commands(self) -> None:
        if (changes := self._store.outside_changes()) == self._seen_changes:
            return
        self._seen_changes = changes
        self._queue_due_nights()
        self._alarm.set(self._store.jobs())
        self._node.reload(self._now())
        self._link.follow(self._node.rules.presence.devices)

    def _queue_due_nights(self) -> None:
        for job in self._store.jobs():
            day = due_night(job, time.time())
            if day is not None and self._store.add_night(job, day):
                self._node.reload(self._now())

    def _start_compiling(self, night: Night) -> None:
        def compile_model() -> None:
            model = compile_for(night)
            self._inbox.post(lambda: self._node.rules.compiled(night.number, model, self._now()))

        threading.Thread(target=compile_model, daemon=True).start()

    def _log_and_tidy(self, night: Night) -> None:
        log.info("%s, %s: %s", night.job.name, night.name, night.in_words())
        self._blobs.keep_only(self._node.needed_blobs())

    def _note_awaited(self) -> None:
        if self._now() < self._awaited_at + AWAITED_SECONDS:
            return
        self._awaited_at = self._now()
        night = self._node.rules.open
        awaited = sorted(night.awaited) if night else []
        if awaited != self._store.awaited():
            self._store.set_awaited(awaited)
