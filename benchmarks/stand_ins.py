"""Thousands of agents in one process, which do all that a real one does but train.

Each has its own key and TLS connection, and the shipped rules, seal, courier and pads. It hands
back the weights with a change of its own size.
"""

import random
import selectors
import ssl
import time
from collections import deque
from contextlib import suppress
from datetime import date
from functools import cache, partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from coordinator.home.folder import Home
from coordinator.members import members
from edge_agent.endpoint import AgentEndpoint
from edge_agent.home.database import Store
from nightfleet.simulation.fleet import AMPLE
from nightfleet_core.methods.update import Update
from nightfleet_core.models.changes import Change
from nightfleet_core.models.pruning import mask_by_magnitude
from nightfleet_core.models.weights import flat, shaped, unpack
from nightfleet_core.protocol import messages as m
from nightfleet_core.protocol.addresses import topic
from nightfleet_core.protocol.enrolment import Enrolment, Invite
from nightfleet_core.seeds import rng_for
from nightfleet_core.storage.blobs import MemoryBlobs
from nightfleet_core.sums.fixed_point import WIDE, encode_tallies, reach_of
from nightfleet_core.sums.secure_sum import Party
from nightfleet_core.terms import Offer
from nightfleet_core.trust import keys
from nightfleet_core.trust.seal import Channel
from nightfleet_core.trust.tls import Credentials

PROFILE = AMPLE.with_(name="stand-in")
LEAST_CHANGE, MOST_CHANGE = 0.001, 0.002
TICKS_A_SECOND = 2000  # of all agents together


@cache
def pattern(size: int) -> np.ndarray:
    """Which each agent scales to its change. It compresses no better than a real one."""
    return np.rint(rng_for(0).standard_normal(size, np.float32))


@cache
def _start_in(data: bytes) -> tuple[dict, dict, int]:
    weights = unpack(data)
    return weights, shaped(pattern(size := flat(weights).size), weights), size


class SharedBlobs(MemoryBlobs):
    """Each agent fetches its own copy, but equal copies share their memory."""

    copies: dict[bytes, bytes] = {}

    def put(self, data: bytes):
        return super().put(self.copies.setdefault(data := bytes(data), data))


class StandIn:
    def __init__(self, home: Home, invite: Invite, folder: Path, store: Store, drops: bool) -> None:
        key, own = keys.new_key(), Credentials(folder)
        admission = members.enrol(
            home, Enrolment(invite=invite, request=keys.certificate_request(key)), time.time()
        )
        keys.save_key(key, own.key)
        own.certificate.write_text(admission.certificate)
        own.authority.write_bytes(home.credentials.authority.read_bytes())
        address, hub = (
            keys.address_of(key.public_key()),
            keys.load_certificate(home.credentials.certificate),
        )
        ways = (topic(admission.fleet, address, way) for way in ("up", "down"))
        self._channel, self._blobs = Channel(key, keys.key_in(hub), *ways), SharedBlobs()
        self._name, self._drops, self._is_silent = admission.name, drops, False
        self._change = np.float32(random.uniform(LEAST_CHANGE, MOST_CHANGE))
        self._endpoint = AgentEndpoint(store, self._blobs, PROFILE, holdings={})
        self.client = client = Client(CallbackAPIVersion.VERSION2, address)
        if tls := own.for_broker(admission.broker):
            client.tls_set_context(tls)
        client.on_connect = lambda *_: client.subscribe(self._channel.receives_on)
        client.on_subscribe = lambda *_: self._endpoint.rules.connected(time.monotonic())
        client.on_message = lambda _, __, message: self._receive(message.payload)
        client.connect_async(admission.broker.host, admission.broker.port, keepalive=600)

    def step(self) -> list[m.Order]:
        """Send what is due, and return the orders to carry out."""
        packets, chores = self._endpoint.step(time.monotonic())
        self._is_silent |= self._drops and any(isinstance(each, m.Conceal) for each in chores)
        if self._is_silent:
            return []
        for packet in packets:
            self.client.publish(self._channel.sends_on, self._channel.seal(packet))
        return [chore for chore in chores if isinstance(chore, m.Survey | m.Train | m.SumStep)]

    def carry_out(self, order: m.Order) -> None:
        self._endpoint.rules.finish(self._answer(order), time.monotonic())

    def forget_files(self) -> None:
        self._blobs.keep_only(())

    def _receive(self, sealed: bytes) -> None:
        opened = self._channel.open(sealed)
        if opened.answer is not None:
            self.client.publish(self._channel.sends_on, opened.answer)
        if opened.is_new_start:
            self._endpoint.rules.connected(time.monotonic())
        if opened.packet:
            self._endpoint.receive(opened.packet, time.monotonic())

    def _answer(self, order: m.Order) -> m.Reply:
        match order:
            case m.Survey(turn=turn):
                offer = Offer(first=date(2025, 1, 1), last=date(2025, 6, 1))
                return m.Offered(turn=turn, offer=offer)
            case m.Train():
                return self._train(order)
            case m.Deal(turn=turn):
                return m.Dealt(turn=turn, boxes=self._party.deal(order.peers))
            case m.Conceal():
                return self._conceal(order)
        return m.Revealed(turn=order.turn, shares=self._party.reveal(order.summed))

    def _train(self, order: m.Train) -> m.Trained:
        weights, noise, self._size = _start_in(self._blobs.get(order.weights))
        plan = m.Plan.model_validate_json(self._blobs.get(order.kit.plan))
        mask = mask_by_magnitude(weights, plan.layout, 0)
        reply = partial(m.Trained, turn=order.turn, examples=100)
        if plan.brief.is_secure:
            self._party, sent = Party(self._name), self._blobs.put(Update({}, mask).pack())
            reach = reach_of(self._change * pattern(self._size))
            return reply(update=sent, keys=self._party.keys, reach=reach)
        update = Update({name: weights[name] + self._change * noise[name] for name in noise}, mask)
        if not plan.compress:
            return reply(update=MemoryBlobs.put(self._blobs, update.pack()))
        data, _ = update.compress(weights, Change(), plan.layout)
        return reply(update=MemoryBlobs.put(self._blobs, data), change_from=order.weights)

    def _conceal(self, order: m.Conceal) -> m.Concealed:
        steps = pattern(self._size) * (self._change * order.share / order.unit) + random.random()
        units = np.floor(steps).astype(f"<i{order.width}").view(f"<u{order.width}")
        arrays = units, encode_tallies({}, ()), np.zeros(0, WIDE)
        hidden = b"".join(self._party.conceal(arrays, order.boxes))
        return m.Concealed(turn=order.turn, update=MemoryBlobs.put(self._blobs, hidden))


class Crowd:
    """paho's own thread cannot watch more than 1,024 sockets, so one loop drives them all.

    Like a real agent's, their network does not wait for their work.
    """

    def __init__(self, agents: list[StandIn]) -> None:
        self._agents, self._selector = agents, selectors.DefaultSelector()
        self._turns, self._orders, self._writing = cycle(agents), deque(), set()
        for agent in agents:
            agent.client.on_socket_open = lambda _, __, end, agent=agent: self._selector.register(
                end, selectors.EVENT_READ, agent
            )
            agent.client.on_socket_close = lambda _, __, end: self._selector.unregister(end)

    def run_until(self, condition) -> float:
        started = ticked_at = look_at = time.monotonic()
        ticks = min(TICKS_A_SECOND, 2 * len(self._agents))
        while (now := time.monotonic()) < look_at or not condition():
            look_at = now + max(0.05, len(self._agents) / 10_000) if now >= look_at else look_at
            if due := int((now - ticked_at) * ticks):
                ticked_at = now
                for agent in islice(self._turns, min(due, ticks // 4)):
                    self._keep_up(agent)
            for key, _ in self._selector.select(0 if self._orders or self._writing else 0.02):
                client = key.data.client
                while client.loop_read() == 0 and _has_more(client.socket()):
                    pass
                self._step(key.data)
            for agent in list(self._writing):
                self._step(agent)
            if self._orders:
                agent, order = self._orders.popleft()
                agent.carry_out(order)
                self._step(agent)
        return time.monotonic() - started

    def _keep_up(self, agent: StandIn) -> None:
        with suppress(OSError):
            if agent.client.socket() is None:
                agent.client.reconnect()
            agent.client.loop_misc()
            self._step(agent)

    def _step(self, agent: StandIn) -> None:
        self._orders.extend((agent, order) for order in agent.step())
        self._writing.discard(agent)
        if agent.client.want_write() and agent.client.loop_write() == 0:
            self._writing.update([agent] * agent.client.want_write())

    def forget_files(self) -> None:
        self._orders.clear()
        for agent in self._agents:
            agent.forget_files()

    def are_connected(self) -> bool:
        return all(agent.client.is_connected() for agent in self._agents)


def _has_more(end) -> bool:
    """TLS may hold bytes that the selector no longer sees."""
    return isinstance(end, ssl.SSLSocket) and end.pending() > 0
