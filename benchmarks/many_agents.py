"""One round of a 1 MB model through one coordinator and Mosquitto, for ever more agents.

    python benchmarks/many_agents.py [100 1000] [--size 1] [--drop 0.1] [--aggregation mean]

Each agent has its own key and TLS connection, and the shipped rules, seal and courier. They share
one process, and hand back the weights with a small change of their own in place of training. Those
that `--drop` out fall silent at the worst moment, when their pads are in the others' updates.
"""

import argparse
import random
import resource
import selectors
import ssl
import tempfile
import time
from datetime import date
from pathlib import Path

import numpy as np
import psutil
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from coordinator.home.folder import Home
from coordinator.jobs import jobs
from coordinator.members import invites, members
from edge_agent.endpoint import AgentEndpoint
from edge_agent.home.database import Store
from edge_agent.training.held_sum import HeldChange, HeldMeasures, HeldSum
from nightfleet.local_fleet import LocalFleet
from nightfleet.simulation.fleet import AMPLE
from nightfleet_core.methods.update import Update
from nightfleet_core.models.pruning import mask_by_magnitude
from nightfleet_core.models.weights import flat, unpack
from nightfleet_core.protocol import messages as m
from nightfleet_core.protocol.addresses import topic
from nightfleet_core.protocol.enrolment import Enrolment, Invite
from nightfleet_core.seeds import rng_for
from nightfleet_core.storage.blobs import MemoryBlobs
from nightfleet_core.sums.fixed_point import reach_of
from nightfleet_core.terms import Offer
from nightfleet_core.trust import keys
from nightfleet_core.trust.seal import Channel
from nightfleet_core.trust.tls import Credentials

ONE_MEGABYTE = 9.2  # as the size of the travel model
PROFILE = AMPLE.with_(name="stand-in")


class SharedBlobs(MemoryBlobs):
    """Each agent fetches its own copy, but equal copies share their memory."""

    copies: dict[bytes, bytes] = {}

    def put(self, data: bytes):
        return super().put(self.copies.setdefault(data, data))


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
        self._name, self._store, self._drops = admission.name, store, drops
        self._is_silent = False
        self._endpoint = AgentEndpoint(store, self._blobs, PROFILE, holdings={})
        self.client = client = Client(CallbackAPIVersion.VERSION2, address)
        if tls := own.for_broker(admission.broker):
            client.tls_set_context(tls)
        client.on_connect = lambda *_: client.subscribe(self._channel.receives_on)
        client.on_subscribe = lambda *_: self._endpoint.rules.connected(time.monotonic())
        client.on_message = lambda _, __, message: self._receive(message.payload)
        client.connect_async(admission.broker.host, admission.broker.port, keepalive=600)

    def step(self) -> None:
        packets, chores = self._endpoint.step(time.monotonic())
        self._is_silent |= self._drops and any(isinstance(each, m.Conceal) for each in chores)
        if self._is_silent:
            return
        for packet in packets:
            self.client.publish(self._channel.sends_on, self._channel.seal(packet))
        for order in (
            chore for chore in chores if isinstance(chore, m.Survey | m.Train | m.SumStep)
        ):
            self._endpoint.rules.finish(self._answer(order), time.monotonic())
            self.step()

    def _receive(self, sealed: bytes) -> None:
        opened = self._channel.open(sealed)
        if opened.answer is not None:
            self.client.publish(self._channel.sends_on, opened.answer)
        if opened.is_new_start:
            self._endpoint.rules.connected(time.monotonic())
        if opened.packet:
            self._endpoint.receive(opened.packet, time.monotonic())

    def _answer(self, order: m.Survey | m.Train | m.SumStep) -> m.Reply:
        if isinstance(order, m.SumStep):
            return self._held.take_step(order, self._blobs)
        if isinstance(order, m.Survey):
            return m.Offered(
                turn=order.turn, offer=Offer(first=date(2025, 1, 1), last=date(2025, 6, 1))
            )
        weights, change = (
            unpack(self._blobs.get(order.weights)),
            np.float32(random.uniform(1, 2) / 1000),
        )
        plan = m.Plan.model_validate_json(self._blobs.get(order.kit.plan))
        changed = {name: array + change for name, array in weights.items()}
        update = Update(changed, mask_by_magnitude(weights, plan.layout, 0))
        if not plan.brief.is_secure:
            sent = MemoryBlobs.put(self._blobs, update.pack())
            return m.Trained(turn=order.turn, update=sent, examples=100)
        numbers = np.broadcast_to(change, flat(weights).shape)
        held = HeldChange(self._name, weights, numbers, rng_for(self._name), np.zeros(0))
        self._held = HeldSum(self._name, self._store, HeldMeasures("", {}), held)
        sent, keys = self._blobs.put(Update({}, update.mask).pack()), self._held.party.keys
        reach = reach_of(numbers)
        return m.Trained(turn=order.turn, update=sent, examples=100, keys=keys, reach=reach)


class Crowd:
    """paho's own thread cannot watch more than 1,024 sockets, so one loop drives them all."""

    def __init__(self, agents: list[StandIn]) -> None:
        self._agents, self._selector = agents, selectors.DefaultSelector()
        for agent in agents:
            agent.client.on_socket_open = lambda _, __, end, agent=agent: self._selector.register(
                end, selectors.EVENT_READ, agent
            )
            agent.client.on_socket_close = lambda _, __, end: self._selector.unregister(end)

    def run_until(self, condition) -> float:
        started, tick_at, look_at = time.monotonic(), 0.0, 0.0
        while (now := time.monotonic()) < look_at or not condition():
            look_at = max(look_at, now + 0.05) if now >= look_at else look_at
            if now >= tick_at:
                for agent in self._agents:
                    self._keep_up(agent)
                tick_at = time.monotonic() + 0.5
            for key, _ in self._selector.select(0.02):
                client = key.data.client
                while client.loop_read() == 0 and _has_more(client.socket()):
                    pass
                key.data.step()
        return time.monotonic() - started

    def _keep_up(self, agent: StandIn) -> None:
        try:
            if agent.client.socket() is None:
                agent.client.reconnect()
        except OSError:
            return
        agent.client.loop_write()
        agent.step()

    def are_connected(self) -> bool:
        return all(agent.client.is_connected() for agent in self._agents)


def _has_more(end) -> bool:
    """TLS may hold bytes that the selector no longer sees."""
    return isinstance(end, ssl.SSLSocket) and end.pending() > 0


def peak_mb(process: psutil.Process) -> float:
    return (
        int(Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()[0])
        * 1024
        / 1e6
    )


def measure(size: int, given: argparse.Namespace, folder: Path) -> tuple[float, float]:
    fleet, shared = LocalFleet(folder, "mosquitto"), Store(None)
    home = fleet.coordinator
    invite, store = invites.invite(home, "agent", time.time(), count=size), home.store()
    dropping = round(given.drop * size)
    crowd = Crowd(
        [StandIn(home, invite, folder / str(n), shared, n < dropping) for n in range(size)]
    )
    options = {"aggregation": given.aggregation, "compress": given.aggregation == "secure"}
    options |= {"quorum": 1 - given.drop, "deadline_seconds": 7200, "paused": True}
    job = jobs.make_job("round", "travel", None, {"size": given.size}, 1, **options)
    jobs.add(store, job)

    def count(where: str) -> int:
        return store.db.execute(f"select count(*) from {where}").fetchone()[0]

    with fleet:
        crowd.run_until(lambda: count("devices where record ->> 'hello' is not null") == size)
        hub = psutil.Process(fleet.processes[home.folder].pid)
        [broker] = hub.children()
        broker.kill()
        crowd.run_until(lambda: not crowd.are_connected())
        back = crowd.run_until(crowd.are_connected)
        number = store.add_night(job).number
        crowd.run_until(lambda: count("nights where is_over or record ->> 'round' = 1"))
        cpu = sum(hub.cpu_times()[:2])
        seconds = crowd.run_until(lambda: count("nights where is_over or record ->> 'round' = 2"))
        night, cpu, peak = store.night(number), sum(hub.cpu_times()[:2]) - cpu, peak_mb(hub)
        moved = flat(unpack(home.blobs().get(night.lineup.shared))) - flat(
            unpack(home.blobs().get(night.untrained))
        )
    assert np.allclose(moved, 0.0015, atol=0.0003), "the mean of the agents' changes"
    assert night.heard_by_round == {1: size - dropping}, night.reason
    print(
        f"{size:,} agents, {night.untrained.size / 1e6:.2f} MB: "
        f"all back {back:.1f} s after the broker was killed; "
        f"the round took {seconds:.1f} s, {1000 * seconds / size:.0f} ms a device "
        f"({1000 * cpu / size:.0f} of the coordinator's CPU); its peak RSS {peak:.0f} MB",
        flush=True,
    )
    return seconds / size, peak


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    parser = argparse.ArgumentParser(description="Run one round with many agents.")
    parser.add_argument("agents", type=int, nargs="*", default=[100, 1000])
    parser.add_argument("--size", type=float, default=ONE_MEGABYTE, help="of the travel model")
    parser.add_argument("--drop", type=float, default=0, help="the share that drops out of the sum")
    parser.add_argument("--aggregation", default="secure")
    arguments, figures = parser.parse_args(), []
    for size in arguments.agents:
        with tempfile.TemporaryDirectory() as scratch:
            figures.append(measure(size, arguments, Path(scratch)))
    (first_time, first_peak), (last_time, last_peak) = figures[0], figures[-1]
    print(
        f"last against first: time a device {last_time / first_time:.2f}, "
        f"memory {last_peak / first_peak:.2f}"
    )
