"""What no framework can beat: bytes through the bare broker, and steps in a bare loop."""

import multiprocessing
import os
import socket
import statistics
import time
from pathlib import Path

import numpy as np
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from coordinator.broker.mosquitto import find_mosquitto
from coordinator.home.authority import Authority
from nightfleet.local_fleet import free_ports
from nightfleet_core.methods.optimiser import AdamW
from nightfleet_core.models.graphs import GRADIENT
from nightfleet_core.models.runtime import OnnxEngine
from nightfleet_core.models.weights import flat, named, shaped
from nightfleet_core.protocol.wire import MAX_PAYLOAD_BYTES
from nightfleet_core.seeds import rng_for
from nightfleet_core.trust import keys
from nightfleet_core.trust.tls import Credentials, trusting_only
from side_by_side.case import Case
from side_by_side.meters import running, wait_for_port


class _End:
    """One MQTT client, with no thread of its own. It sends `size` bytes, in pieces."""

    def __init__(self, port: int, own: Credentials, topic: str, size: int, is_signed: bool) -> None:
        self._key = keys.load_key(own.key) if is_signed else None
        data = os.urandom(size)
        self.pieces = [
            data[at : at + MAX_PAYLOAD_BYTES] for at in range(0, size, MAX_PAYLOAD_BYTES)
        ]
        self._received = 0
        self._client = client = Client(CallbackAPIVersion.VERSION2)
        client.tls_set_context(trusting_only(own.authority.read_text()))
        client.on_message = lambda _, __, message: self._take(message.payload)
        client.on_subscribe = lambda *_: self._take(None)
        client.connect("127.0.0.1", port)
        client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.subscribe(topic)
        self.wait_for(1)

    def send(self, topic: str) -> None:
        for piece in self.pieces:
            self._client.publish(topic, piece + (keys.sign(self._key, piece) if self._key else b""))

    def wait_for(self, messages: int) -> None:
        while self._received < messages:
            self._client.loop()
        self._received -= messages

    def _take(self, data: bytes | None) -> None:
        if self._key and data:
            assert keys.is_signed_by(self._key.public_key(), data[:-64], data[-64:])
        self._received += 1


def _device(number: int, ready, port: int, own: Credentials, size: int, is_signed: bool) -> None:
    end = _End(port, own, f"down/{number}", size, is_signed)
    ready.release()
    while True:
        end.wait_for(len(end.pieces))
        end.send("up")


def broker_round_trip(
    folder: Path, devices: int, size: int, rounds: int, *, is_signed: bool
) -> float:
    """Median seconds for `size` bytes to each device and back, through Mosquitto with TLS."""
    [port], spawning = free_ports(1), multiprocessing.get_context("spawn")
    folder.mkdir()
    Authority.create(own := Credentials(folder / "keys"), "floor", "localhost")
    (folder / "bare.conf").write_text(
        f"user root\nlistener {port} 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\n"
        f"certfile {own.certificate}\nkeyfile {own.key}\n"
    )
    ready = spawning.Semaphore(0)
    children = [
        spawning.Process(target=_device, args=(n, ready, port, own, size, is_signed), daemon=True)
        for n in range(devices)
    ]
    with running([find_mosquitto(), "-c", folder / "bare.conf"], folder / "log.txt"):
        wait_for_port(port)
        hub, times = _End(port, own, "up", size, is_signed), []
        for child in children:
            child.start()
        for _ in children:
            ready.acquire()
        for _ in range(rounds):
            started = time.monotonic()
            for number in range(devices):
                hub.send(f"down/{number}")
            hub.wait_for(devices * len(hub.pieces))
            times.append(time.monotonic() - started)
        for child in children:
            child.kill()
    return statistics.median(times)


def bare_loop(case: Case) -> float:
    """Seconds to build the examples, take a night's steps and average. It scores nothing."""
    started, rounds, recipe = time.monotonic(), case.experiment.job.rounds, case.task.recipe()
    engine, weights, datasets = OnnxEngine(case.model.graphs), case.model.weights, case.datasets()
    for number in range(rounds):
        total = 0
        for dataset in datasets:
            optimiser = AdamW(weights, recipe, (), {})
            for index, batch in enumerate(dataset.batches(rng_for(number), rng_for(number))):
                gradients = named(GRADIENT, engine.run("train", optimiser.weights, batch))
                optimiser.step(
                    gradients, recipe.rate_at((number + (index + 0.5) / dataset.steps) / rounds)
                )
            total += dataset.examples * flat(optimiser.weights).astype(np.float64)
        weights = shaped(total / sum(each.examples for each in datasets), weights)
    return time.monotonic() - started
