"""The in-memory driver. Its clock moves only while every party waits, so no run ever sleeps."""

import heapq
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

from coordinator.endpoint import CoordinatorEndpoint
from coordinator.home.database import Store as CoordinatorStore
from coordinator.records import Job, Night
from coordinator.rules.effects import Work
from coordinator.rules.releases import release_due
from edge_agent.endpoint import AgentEndpoint
from edge_agent.rules import Chore, Done, Rest
from edge_agent.serving.releases import change_release
from edge_agent.training.trainer import Trainer
from firmware_profiles.profile import Profile
from nightfleet.simulation.hosts import Call, HostedTrainer, hosted_trainers
from nightfleet.simulation.on_threads import ThreadTrainer, thread_trainers
from nightfleet.simulation.workplaces import Workplaces
from nightfleet_core.protocol import messages as m
from nightfleet_core.storage.blobs import MemoryBlobs

TICK_SECONDS = 0.5

# No budget of a simulated device binds, so it prunes only by the ratio that it is given.
AMPLE = Profile(
    name="simulated",
    memory_mb=2**20,
    cores=1,
    gflops=1e6,
    uplink_kbps=1e9,
    round_trip_ms=0,
    window_minutes=1440,
    latency_ms=1e6,
)


@dataclass(frozen=True)
class Packet:
    """Bytes on their way between one device and the coordinator."""

    device: str
    is_upward: bool
    data: bytes


# When each copy of a packet arrives, in seconds from now. No copy at all is a loss.
Network = Callable[[Packet], Iterable[float]]


@dataclass
class _RunningAgent:
    endpoint: AgentEndpoint
    trainer: Trainer | HostedTrainer | ThreadTrainer


class SimulatedFleet:
    """A coordinator and its devices in one process, joined by a simulated network and clock."""

    def __init__(
        self,
        records: Mapping[str, Any],
        *,
        network: Network | None = None,
        profiles: Mapping[str, Profile] | None = None,
        on_night: Callable[[Night], None] = lambda night: None,
        hosts: Sequence[Call] = (),
    ) -> None:
        """Without a `network`, nothing is lost and all parties share their files.

        With `hosts` it is good for one night, since they never learn what was released.
        """
        self.now = 0.0
        self._clock_error = 0.0  # of the coordinator
        self.records = dict(records)
        self.hindrances: dict[str, str] = {}  # why a device declines for now
        self.store = CoordinatorStore(None)
        for name in records:
            self.store.add_device(name)
        self.blobs = MemoryBlobs()
        workplaces = Workplaces(self.records)
        self.places = {
            name: workplaces.of(name, MemoryBlobs() if network else self.blobs) for name in records
        }
        self._apart: Mapping[str, HostedTrainer | ThreadTrainer] = {}
        if hosts:
            self._apart = hosted_trainers(hosts, self.places, records)
        elif not network:
            self._apart = thread_trainers(self.places)
        self._started: deque[tuple[str, list[Chore]]] = deque()  # and not yet collected
        self._network = network
        self._profiles = dict.fromkeys(records, AMPLE) | dict(profiles or {})
        self._on_night = on_night
        self._stage = 0, "", 0  # the last that it was told of
        self._in_flight: list[tuple[float, int, Packet]] = []
        self._sequence = count()
        self._work: list[Work] = []
        self._agents: dict[str, _RunningAgent] = {}
        self._coordinator: CoordinatorEndpoint | None = None
        self.start_coordinator()
        for name in records:
            self.start_agent(name)

    @property
    def clock(self) -> float:
        """The coordinator's."""
        return self.now + self._clock_error

    def start_coordinator(self, clock_jump: float = 0.0) -> None:
        """The real one, too, starts its rules anew when its clock jumps."""
        self._clock_error += clock_jump
        self._coordinator = CoordinatorEndpoint(
            self.store,
            self.blobs,
            self.clock,
            start_work=self._work.append,
            on_night=self._night_changed,
        )
        self._coordinator.rules.call_roll()

    def kill_coordinator(self) -> None:
        self._coordinator = None
        self._work.clear()

    def start_agent(self, name: str) -> None:
        place = self.places[name]
        endpoint = AgentEndpoint(
            place.store,
            place.blobs,
            self._profiles[name],
            holdings={},
            start=str(next(self._sequence)),
            hindrance=lambda order: self.hindrances.get(name),
        )
        trainer = self._apart.get(name) or Trainer(place, endpoint.rules.is_wanted)
        self._agents[name] = _RunningAgent(endpoint, trainer)
        endpoint.rules.connected(self.now)
        self._step_agent(name)

    def kill_agent(self, name: str) -> None:
        del self._agents[name]

    def replace_records(self, name: str, records: Any) -> None:
        """Between two rounds. On a real device, new records wait for the next night."""
        self.records[name] = records
        if name in self._apart:
            self._apart[name].hold(records)
        self._agents[name].trainer.rest()

    def start_night(self, job: Job) -> int:
        self.store.save([job])
        night = self.store.add_night(job)
        assert night is not None
        self.reload()
        return night.number

    def reload(self) -> None:
        """Tell the coordinator that its store was changed from outside."""
        if self._coordinator is not None:
            self._coordinator.reload(self.clock)

    def finish_night(self, number: int) -> Night:
        """Run until the night is over, and the running devices serve what it released."""
        try:
            self.run_until(lambda: self._coordinator is not None and not self._coordinator.is_busy)
        except BaseException:  # such as Ctrl-C, which should not wait for a whole round
            for trainer in self._apart.values():
                trainer.cancel()
            raise
        self.run_until(self._all_are_served, seconds=600)
        return self.store.night(number)

    def run_night(self, job: Job) -> Night:
        return self.finish_night(self.start_night(job))

    def run_until(self, condition: Callable[[], bool], seconds: float = 7 * 86_400) -> bool:
        """Whether the condition came true within that much simulated time."""
        ends_at = self.now + seconds
        while not condition():
            if self._in_flight and self._in_flight[0][0] <= self.now:
                self._deliver(heapq.heappop(self._in_flight)[2])
            elif self._started:
                self._do_chores(*self._started.popleft())
            elif self.now >= ends_at:
                return False
            else:
                self._pass_time()
        return True

    def _pass_time(self) -> None:
        arrival = self._in_flight[0][0] if self._in_flight else float("inf")
        self.now = min(self.now + TICK_SECONDS, arrival)
        self._step_coordinator()
        for name in self._agents:
            self._step_agent(name)

    def _deliver(self, packet: Packet) -> None:
        if packet.is_upward and self._coordinator is not None:
            self._coordinator.receive(packet.device, packet.data, self.clock)
            self._step_coordinator()
        elif not packet.is_upward and packet.device in self._agents:
            self._agents[packet.device].endpoint.receive(packet.data, self.now)
            self._step_agent(packet.device)

    def _step_coordinator(self) -> None:
        if self._coordinator is None:
            return
        for device, data in self._coordinator.step(self.clock):
            self._send(Packet(device, False, data))
        if self._network:  # without one, the agents share the coordinator's files
            self._coordinator.drop_added()
        if self._work:
            self._work.pop().run()
            self._step_coordinator()

    def _step_agent(self, name: str) -> None:
        agent = self._agents[name]
        packets, chores = agent.endpoint.step(self.now)
        for data in packets:
            self._send(Packet(name, True, data))
        if chores and name in self._apart:
            for chore in (each for each in chores if isinstance(each, m.Order | m.Sum)):
                self._apart[name].start(chore)
            self._started.append((name, chores))
        elif chores:
            self._do_chores(name, chores)

    def _do_chores(self, name: str, chores: list[Chore]) -> None:
        agent = self._agents[name]
        for chore in chores:
            agent.endpoint.rules.finish(done := self._do(name, chore), self.now)
            if self._network and chore is chores[-1] and agent.endpoint.may_tidy_after(done):
                self.places[name].blobs.keep_only(agent.endpoint.needed_blobs())
        self._step_agent(name)

    def _do(self, name: str, chore: Chore) -> Done:
        place, trainer = self.places[name], self._agents[name].trainer
        if isinstance(chore, m.Serve | m.Withdraw):
            return change_release(chore, place.store, place.blobs, place.try_release)
        if isinstance(chore, Rest):
            trainer.rest()
            return None
        return trainer.carry_out(chore)

    def _send(self, packet: Packet) -> None:
        for delay in self._network(packet) if self._network else [0.0]:
            heapq.heappush(self._in_flight, (self.now + delay, next(self._sequence), packet))

    def _night_changed(self, night: Night) -> None:
        if self._coordinator is not None and self._coordinator.may_tidy and not self._started:
            sharing = () if self._network else self._agents.values()
            kept = [blob for agent in sharing for blob in agent.endpoint.needed_blobs()]
            # With the night's own, so that a held candidate can still be tested.
            self.blobs.keep_only([*self._coordinator.needed_blobs(), *kept, *night.blobs()])
        if (stage := (night.number, night.state, night.round)) != self._stage:
            self._stage = stage
            self._on_night(night)

    def _all_are_served(self) -> bool:
        assert self._coordinator is not None
        rules = self._coordinator.rules
        return not any(
            release_due(rules.presence.devices[name], release)
            for release in rules.releases.current.values()
            for name in reversed(self._agents)
            if name in rules.presence.devices
        )
