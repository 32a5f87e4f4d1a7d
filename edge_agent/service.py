"""`agent run`: drives the agent over MQTT, by the real clock, and serves the local API."""

import logging
import secrets
import sqlite3
import threading
import time
from contextlib import suppress
from functools import partial
from queue import SimpleQueue

from edge_agent.endpoint import AgentEndpoint, ByDay
from edge_agent.health.bulletin import FEEDS_FAIL, Bulletins
from edge_agent.health.doctor.from_afar import Diagnoses
from edge_agent.health.status import note_status
from edge_agent.health.watch import Watch
from edge_agent.home.folder import Activity, Home
from edge_agent.home.status_note import stamp_of
from edge_agent.records.forgetting import catch_all_up
from edge_agent.records.retention import drop_old_records
from edge_agent.records.safekeeping import Safekeeping
from edge_agent.rules import Chore, Done, Rest
from edge_agent.serving.api import serving_api
from edge_agent.serving.live.feeds import Feeds
from edge_agent.serving.peers import Peers
from edge_agent.serving.releases import change_release
from edge_agent.serving.routes import with_routes
from edge_agent.serving.scorekeeper import Scorekeeper
from edge_agent.serving.shelf import Shelf
from edge_agent.training.fork_server import ForkServer
from edge_agent.training.process import TrainerProcess, fork_server_for
from edge_agent.uplink.sealed_mqtt import SealedMqtt
from nightfleet_core import memory
from nightfleet_core.errors import Refusal
from nightfleet_core.inbox import Call, Inbox
from nightfleet_core.logs import LOCAL, start_logging
from nightfleet_core.processes import on_stop_signal
from nightfleet_core.protocol import messages as m
from nightfleet_core.protocol import wire
from nightfleet_core.protocol.addresses import HostPort
from nightfleet_core.protocol.pace import Allowance, Reminder
from nightfleet_core.storage.database import DatabaseRefusal
from nightfleet_core.storage.faults import describe_fault
from nightfleet_core.storage.lock import running_on
from nightfleet_core.watchdog import Watchdog

log = logging.getLogger(__name__)

TICK_SECONDS, SENDING_TICK_SECONDS = 0.5, 0.005
LOOK_SECONDS = 5.0
TIDY_SECONDS = 6 * 3600.0
STOP_SECONDS = 5.0


def run(home: Home, api_port: int | None) -> None:
    memory.share_one_heap()
    memory.reuse_freed_arrays()
    with fork_server_for(home) as server, running_on(home.folder, "agent"):
        start_logging(home.folder)
        home.drop_leftovers()
        home.set_damaged_store_aside()
        home.blobs().drop_damaged()
        catch_all_up(home)
        _Service(home, server).run(api_port)


class _Service:
    """Every other thread only posts to the inbox, so the rules need no lock."""

    def __init__(self, home: Home, server: ForkServer | None) -> None:
        self._home = home
        self._store, self._blobs = home.store(), home.blobs()
        self._inbox = Inbox()
        self._is_stopping = False
        self._mqtt = SealedMqtt(
            home,
            on_packet=lambda packet: self._inbox.offer(partial(self._receive, packet)),
            on_ready=lambda: self._inbox.post(self._connected),
        )
        self._shelf = Shelf(home)
        self._peers = Peers(self._shelf, self._store, self._send_now, lambda: self._mqtt.is_up)
        self._diagnoses = Diagnoses(home, self._send_now)
        self._scorekeeper = Scorekeeper(home, self._shelf)
        of_tasks = partial(self._scorekeeper.predict, ask_fleet=self._peers.ask)
        self._predict = with_routes(home, self._shelf, of_tasks)
        self._feeds = Feeds(home, self._shelf, self._predict)
        self._safekeeping = Safekeeping(home)
        self._news_of_records = Allowance(rate=1 / 60, burst_seconds=300)
        self._stamp = stamp_of(home.folder)  # as of the last look at the records
        self._watch = Watch(home)
        self._bulletins = Bulletins(home.folder, self._watch.records, time.time())
        self._endpoint = AgentEndpoint(
            self._store,
            self._blobs,
            home.identity.profile,
            self._bulletins.current.holdings,
            self._by_day,
            self._shelf.troubles,
            start=secrets.token_hex(8),
            home=str(home.folder.absolute()),
            hindrance=lambda order: self._watch.hindrance(order, self._fleet_clock()),
        )
        rules = self._endpoint.rules
        rules.hello = rules.hello.with_(addresses=home.identity.told_addresses)
        self._trainer = TrainerProcess(home, self._is_wanted, server)
        self._chores: SimpleQueue[Chore | None] = SimpleQueue()
        self._open_chores = 0
        self._noted: tuple[object, ...] = ()
        self._fault = ""
        self._housekeeping = Reminder(0, TICK_SECONDS, TICK_SECONDS)
        self._look = Reminder(0, LOOK_SECONDS, LOOK_SECONDS)
        self._tidy = Reminder(time.monotonic() + 600, TIDY_SECONDS, TIDY_SECONDS)

    def run(self, api_port: int | None) -> None:
        on_stop_signal(self._stop)
        worker = threading.Thread(target=self._work, daemon=True)
        worker.start()
        with serving_api(self._home, api_port, self._predict, self._scorekeeper) as api, self._mqtt:
            log.info("%s answers at http://%s.", self._home.identity.name, api)
            self._inbox.post(self._shelf.write_files)
            self._feeds.start()
            self._scorekeeper.start()
            watchdog = Watchdog()
            while not self._is_stopping:
                watchdog.feed()
                is_sending = self._endpoint.owes_chunks and self._mqtt.is_up
                for call in self._inbox.take(SENDING_TICK_SECONDS if is_sending else TICK_SECONDS):
                    self._attempt(call)
                self._attempt(self._step)
                # Not after each packet of a transfer or an exchange.
                is_idle = not self._endpoint.rules.is_in_a_night
                if is_idle or self._housekeeping.is_due(time.monotonic()):
                    self._attempt(partial(self._keep_house, api))
            self._send_now(m.Goodbye())
            self._feeds.stop()
        self._attempt(self._watch.meter.save)
        self._chores.put(Rest())
        self._chores.put(None)
        worker.join(STOP_SECONDS)
        log.info("Stopped.")

    def _attempt(self, call: Call) -> None:
        try:
            call()
        except (OSError, sqlite3.Error, DatabaseRefusal) as error:  # which must not end the serving
            if (fault := describe_fault(error, self._home.folder)) != self._fault:
                log.warning("%s Serving goes on.", fault, extra=LOCAL)
            self._fault = fault

    def _step(self) -> None:
        packets, chores = self._endpoint.step(time.monotonic(), self._mqtt.room)
        for chore in chores:
            self._open_chores += 1
            self._chores.put(chore)
        for packet in packets:
            self._send(packet)

    def _keep_house(self, api: HostPort) -> None:
        rules, now = self._endpoint.rules, time.monotonic()
        self._mqtt.tick(rules.removals)
        if addresses := rules.addresses:
            rules.addresses = ()  # on a failing disk, the next welcome brings them again
            with suppress(Refusal):
                self._home.change_identity(told_addresses=addresses)
                rules.have_stored(addresses, now)
        self._home.events.look_for_marks()
        stamp = stamp_of(self._home.folder)
        if stamp != self._stamp and self._news_of_records.take(now):
            self._stamp = stamp
            self._watch.look_at_records()
            self._bulletins.follow(self._watch.records)
            rules.hold(self._bulletins.current.holdings, now)
        if self._look.is_due(now):
            self._safekeeping.tick(now)
            if self._bulletins.is_due(time.time()):
                self._bulletins.renew(self._watch.records, bool(self._feeds.problems), time.time())
                rules.hold(self._bulletins.current.holdings, now)
            notices = self._watch.notices(self._fleet_clock())
            notices |= self._shelf.notices(self._watch.records.crowds)
            if self._bulletins.current.feeds_fail:
                notices["feeds"] = FEEDS_FAIL
            for words in {*notices.values()} - {*rules.hello.notices.values()}:
                log.warning("%s: %s", self._home.identity.name, words)
            rules.notice(notices, now)
            self._watch.meter.save(only_if_due=True)
            memory.give_back()
        if not rules.is_in_a_night and self._tidy.is_due(now):
            tidy = partial(drop_old_records, self._home)
            threading.Thread(target=self._attempt, args=[tidy], daemon=True).start()
        lasting = (words for words in rules.hello.notices.values() if words != FEEDS_FAIL)
        troubles = self._mqtt.problem, self._endpoint.other_version, *lasting
        troubles += (*self._scorekeeper.faults.values(),)
        activity = Activity(
            api=api,
            connected=self._mqtt.is_up,
            doing="taking part in a night" if rules.is_in_a_night else "idle",
            notices=(*filter(None, troubles), *self._feeds.notices),
            failing_feeds=tuple(self._feeds.problems),
        )
        news = activity, self._watch.records, rules.hello.serving, self._stamp
        if (seen := (*news, self._scorekeeper.turns)) != self._noted:
            note_status(self._home, *news)
            self._noted = seen

    def _by_day(self, message: ByDay) -> None:
        if isinstance(message, m.Diagnose):
            self._diagnoses.start()
        else:
            self._peers.receive(message)

    def _fleet_clock(self) -> float:
        offset = self._endpoint.rules.clock_offset
        return time.time() if offset is None else time.monotonic() + offset

    def _stop(self) -> None:
        self._is_stopping = True

    def _is_wanted(self, turn: m.Turn) -> bool:
        return not self._is_stopping and self._endpoint.rules.is_wanted(turn)

    def _connected(self) -> None:
        self._endpoint.rules.connected(time.monotonic())
        self._safekeeping.connected()

    def _receive(self, packet: bytes) -> None:
        self._watch.meter.count(packet)
        self._endpoint.receive(packet, time.monotonic())

    def _send(self, packet: bytes) -> None:
        if self._mqtt.is_up:
            self._watch.meter.count(packet)
        self._mqtt.send(packet)

    def _send_now(self, message: m.Message) -> None:
        self._send(wire.encode(message))

    def _work(self) -> None:
        while (chore := self._chores.get()) is not None:
            self._inbox.post(partial(self._finish, self._do(chore)))

    def _do(self, chore: Chore) -> Done:
        if isinstance(chore, m.Serve | m.Withdraw):
            check = self._trainer.check
            with self._scorekeeper.handing_over():
                return change_release(chore, self._store, self._blobs, check, self._shelf.publish)
        if isinstance(chore, Rest):
            self._trainer.rest()
            return None
        return self._trainer.ask(chore)

    def _finish(self, done: Done) -> None:
        self._open_chores -= 1
        self._endpoint.rules.finish(done, time.monotonic())
        # Only while no chore is open: no file that one is about to use can then be removed.
        is_idle = not self._open_chores and not self._endpoint.rules.chores
        if is_idle and self._endpoint.may_tidy_after(done):
            self._blobs.keep_only(self._endpoint.needed_blobs())
