"""Runs the training of simulated devices in Ray actors. All rules stay in the driver."""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import ray

from edge_agent.trainer import Workplace
from edge_agent.training import Outcome, Training
from nightfleet.simulation.workplaces import Workplaces
from nightfleet_core.errors import Refusal
from nightfleet_core.protocol import messages as m
from nightfleet_core.protocol import wire
from nightfleet_core.storage.blobs import Blob, MemoryBlobs


class Host:
    """Lives in an actor, and trains some of the devices, one at a time."""

    def __init__(self) -> None:
        self._records: dict[str, Any] = {}
        self._blobs = MemoryBlobs()
        self._workplaces = Workplaces(self._records)
        self._devices: dict[str, tuple[Workplace, Training]] = {}

    def hold(self, name: str, records: Any) -> None:
        self._records[name] = records
        if name not in self._devices:
            place = self._workplaces.of(name, self._blobs)
            self._devices[name] = place, Training(place, lambda turn: True)

    def rest(self, name: str) -> None:
        self._devices[name][1].rest()

    def forget_files(self) -> None:
        self._blobs.keep_only(())

    def do(self, name: str, packet: bytes, files: list[bytes]) -> list[bytes]:
        """The outcome. After a reply: the device's database, and then the reply's files."""
        for file in files:
            self._blobs.put(file)
        (place, training), chore = self._devices[name], wire.decode(packet)
        assert isinstance(chore, m.Order | m.Sum)
        if not isinstance(outcome := training.do(chore), m.Reply):
            return [wire.encode(outcome)] if outcome else []
        return [wire.encode(outcome), place.store.image(), *map(self._blobs.get, outcome.blobs())]


@dataclass
class _Actor:
    host: Any
    turn: m.Turn | None = None
    files: set[Blob] = field(default_factory=set)  # that it was sent in this turn


class RemoteTraining:
    """One device's. `start` sets a chore going, and `do` waits for the oldest."""

    def __init__(self, actor: _Actor, place: Workplace) -> None:
        self._actor, self._place = actor, place
        self._started: deque[Any] = deque()

    def hold(self, records: Any) -> None:
        self._actor.host.hold.remote(self._place.device, records)

    def start(self, chore: m.Order | m.Sum) -> None:
        actor = self._actor
        if chore.turn != actor.turn:
            actor.turn, actor.files = chore.turn, set()
            actor.host.forget_files.remote()
        new = set(chore.blobs()) - actor.files
        actor.files |= new
        files = [self._place.blobs.get(blob) for blob in new]
        self._started.append(actor.host.do.remote(self._place.device, wire.encode(chore), files))

    def do(self, chore: m.Order | m.Sum) -> Outcome:
        try:
            parts = ray.get(self._started.popleft())
        except ray.exceptions.RayError as error:
            cause = str(error).strip().splitlines()[-1]
            raise Refusal(
                f"The Ray cluster lost {self._place.device}: {cause} Each of its machines needs "
                "this nightfleet and the task installed, and enough memory."
            ) from error
        if parts[1:]:
            self._place.store.become(parts[1])
        for file in parts[2:]:
            self._place.blobs.put(file)
        outcome = wire.decode(parts[0]) if parts else None
        assert outcome is None or isinstance(outcome, m.Reply | m.Part)
        return outcome

    def rest(self) -> None:
        self._actor.host.rest.remote(self._place.device)

    def cancel(self) -> None:
        """Its actor ends with the fleet."""


def remote_trainings(
    places: Mapping[str, Workplace], records: Mapping[str, Any]
) -> dict[str, RemoteTraining]:
    """An actor for each core. None reserves it, so that the nights of a sweep share the cores."""
    cores = math.ceil(ray.cluster_resources().get("CPU", 1))
    start = ray.remote(Host).options(num_cpus=0, scheduling_strategy="SPREAD").remote
    actors = [_Actor(start()) for _ in range(min(cores, len(places)))]
    trainings = {
        name: RemoteTraining(actors[index % len(actors)], place)
        for index, (name, place) in enumerate(places.items())
    }
    for name, training in trainings.items():
        training.hold(records[name])
    return trainings
