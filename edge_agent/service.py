"""`agent run`: drives the agent over MQTT, by the real clock, and serves the local API."""

import logging
import secrets
import threading
import time
from collections.abc import Mapping
from functools import partial
from queue import SimpleQueue
from typing import Any

from edge_agent.api import serving_api
from edge_agent.home import Activity, Home
from edge_agent.link import Link
from edge_agent.node import AgentNode
from edge_agent.peers import Peers
from edge_agent.serving import Shelf
from edge_agent.status import status_of
from edge_agent.trainer import Workplace
from edge_agent.worker import Chore, Done, Worker
from nightfleet_core.inbox import Call, Inbox
from nightfleet_core.models.graphs import Engine, GraphName
from nightfleet_core.models.runtime import OnnxEngine
from nightfleet_core.plugins import AnyTask
from nightfleet_core.processes import on_stop_signal
from nightfleet_core.protocol import messages as m
from nightfleet_core.protocol import wire
from nightfleet_core.protocol.addresses import Endpoint
from nightfleet_core.storage.blobs import Blob
from nightfleet_core.storage.lock import running_on

log = logging.getLogger(__name__)

TICK_SECONDS = 0.5


def run(home: Home, api_port: int | None) -> None:
    with running_on(home.folder, "agent"):
        _Service(home).run(api_port)


class _Service:
    """Every other thread only posts to the inbox, so the rules need no lock."""

    def __init__(self, home: Home) -> None:
        identity, store = home.identity, home.store()
        self._home = home
        self._blobs = home.blobs()
        self._inbox = Inbox()
        self._is_stopping = False
        self._link = Link(
            home,
            on_packet=lambda packet: self._inbox.offer(partial(self._receive, packet)),
            on_ready=lambda: self._inbox.post(self._connected),
        )
        self._shelf = Shelf(home)
        self._peers = Peers(self._shelf, self._send_now, lambda: self._link.is_up)
        self._last_import = home.last_import()
        self._node = AgentNode(
            store,
            self._blobs,
            identity.profile,
            home.holdings(),
            self._peers.receive,
            self._shelf.troubles,
            start=secrets.token_hex(8),
        )
        place = Workplace(
            identity.name,
            store,
            self._blobs,
            self._load_records,
            self._open_engine,
            identity.profile.latency_ms,
        )
        self._worker = Worker(place, self._is_wanted, self._shelf.publish)
        self._chores: SimpleQueue[Chore | None] = SimpleQueue()
        self._open_chores = 0
        self._activity: Activity | None = None

    def run(self, api_port: int | None) -> None:
        on_stop_signal(self._stop)
        predict = partial(self._shelf.predict, ask_fleet=self._peers.ask)
        worker = threading.Thread(target=self._work, daemon=True)
        worker.start()
        with (
            serving_api(api_port, predict, partial(status_of, self._home)) as api,
            self._link,
        ):
            log.info("%s answers at http://%s.", self._home.identity.name, api)
            self._inbox.post(self._shelf.write_files)
            while not self._is_stopping:
                for call in self._inbox.take(TICK_SECONDS):
                    self._attempt(call)
                self._attempt(partial(self._step, api))
            self._send_now(m.Goodbye())
        self._chores.put(None)
        worker.join()

    def _attempt(self, call: Call) -> None:
        try:
            call()
        except OSError as error:  # such as a full disk, which must not end the serving
            log.warning("Cannot use %s: %s.", self._home.folder, error.strerror)

    def _step(self, api: Endpoint) -> None:
        if (last_import := self._home.last_import()) != self._last_import:
            self._last_import = last_import
            self._node.rules.hold(self._home.holdings(), time.monotonic())
        packets, chores = self._node.step(time.monotonic())
        for packet in packets:
            self._link.send(packet)
        self._link.tick()
        for chore in chores:
            self._open_chores += 1
            self._chores.put(chore)
        activity = Activity(api=api, connected=self._link.is_up, doing=self._doing())
        if activity != self._activity:
            self._activity = activity
            self._home.note_activity(activity)

    def _stop(self) -> None:
        self._is_stopping = True

    def _is_wanted(self, turn: m.Turn) -> bool:
        return not self._is_stopping and self._node.rules.is_wanted(turn)

    def _connected(self) -> None:
        self._node.rules.connected(time.monotonic())

    def _receive(self, packet: bytes) -> None:
        self._node.receive(packet, time.monotonic())

    def _send_now(self, message: m.Message) -> None:
        self._link.send(wire.encode(message))

    def _doing(self) -> str:
        return "idle" if self._node.rules.order is None else "taking part in a night"

    def _work(self) -> None:
        while (chore := self._chores.get()) is not None:
            self._inbox.post(partial(self._finish, self._worker.do(chore)))

    def _finish(self, done: Done) -> None:
        self._open_chores -= 1
        self._node.rules.finish(done, time.monotonic())
        # Only while the worker is idle: no file that it is about to use can then be removed.
        is_idle = not self._open_chores and not self._node.rules.chores
        if is_idle and isinstance(done, m.Trained | m.Scored):
            self._blobs.keep_only(self._node.needed_blobs())

    def _load_records(self, task: AnyTask) -> Any:
        with self._home.records(task) as db:
            return task.load(db)

    def _open_engine(self, graphs: Mapping[GraphName, Blob]) -> Engine:
        return OnnxEngine({name: self._blobs.get(blob) for name, blob in graphs.items()})
