"""Runs nightfleet as it ships: real processes, Mosquitto, TLS and signatures."""

import math
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import psutil
from real_night import ROOT, PeakMemory, install_plain

from coordinator.jobs import jobs
from coordinator.jobs.waiting import wait_for_night
from coordinator.records import Job, Night
from edge_agent.home.folder import IDENTITY_FILE
from edge_agent.records.ingesting import ingest
from firmware_profiles.profile import DEFAULT_PROFILE
from nightfleet.local_fleet import NIGHTFLEET, LocalFleet
from nightfleet_core.models.weights import unpack
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.values import Arrays
from side_by_side.meters import Relay

PLUGINS = Path(__file__).with_name("plugins")
QUIET_SECONDS, IDLE_CPU_SECONDS = 3.0, 0.2


def install(folder: Path) -> Path:
    """The command of a plain install with the vision extra, which holds the code as it is now."""
    if not (command := folder / "bin/nightfleet").exists():
        if folder.exists():
            raise SystemExit(
                f"{folder} is not an install of nightfleet. Remove it, or name another."
            )
        return install_plain(folder, "[vision]").nightfleet
    pip = [folder / "bin/python", "-I", "-m", "pip", "install", "--quiet", "--no-deps", ROOT]
    subprocess.run(pip, check=True, stdout=sys.stderr)
    return command


@dataclass(frozen=True)
class Measured:
    night: Night
    seconds: float  # until every device serves its outcome
    began: dict[int, float]  # each round
    link_bytes: int
    peak_mb: float
    weights: Arrays  # after the last round


@dataclass
class Ours:
    fleet: LocalFleet
    relay: Relay | None
    _numbers: Iterator[int] = field(default_factory=count)

    def add(self, job: Job) -> Job:
        """Under a new name, so that its first night starts afresh."""
        job = job.with_(name=f"job-{next(self._numbers)}", paused=True)
        jobs.add(self.fleet.coordinator.store(), job)
        return job

    def night(self, job: Job, on_night: Callable[[Night], object] = lambda _: None) -> Night:
        (self.fleet.folder / "times.txt").write_text("")
        coordinator = self.fleet.coordinator
        night, behind = wait_for_night(
            coordinator, coordinator.store().add_night(job).number, on_night
        )
        if night.state == "failed" or night.absences or behind:
            raise RuntimeError(f"The night went wrong: {night.reason} {night.absences} {behind}")
        return night

    def measure(self, job: Job, device: str) -> Measured:
        """A night in which all devices trained the whole model together, as Flower's do."""
        began, candidate, before = {}, [], self.relay.bytes

        def watch(night: Night) -> None:
            began.setdefault(night.round, time.monotonic())
            if any(night.ratios.values()) or night.is_apart or night.lineup.home:
                raise RuntimeError(
                    f"Devices prune or stay home: {night.limits} {night.lineup.home}"
                )
            if night.round > job.rounds and not candidate:  # a held night's weights are deleted
                candidate.append(self.fleet.coordinator.blobs().get(night.weights_of(device)))

        with PeakMemory(self.fleet.pid_of(device)) as memory:
            started = time.monotonic()
            night = self.night(job, watch)
            seconds = time.monotonic() - started
        if night.state != "released":
            print(f"The night was {night.state}, so its time has no roll-out.", file=sys.stderr)
        link_bytes = self.relay.bytes - before
        return Measured(night, seconds, began, link_bytes, memory.alone_mb, unpack(*candidate))

    def wait_until_idle(self) -> None:
        """An agent scores new records as they come, which is the day's work and not the night's."""
        agents = [psutil.Process(self.fleet.pid_of(name)) for name in self.fleet.agents]
        before = -math.inf
        while (
            used := sum(sum(each.cpu_times()[:2]) for each in agents)
        ) > before + IDLE_CPU_SECONDS:
            before = used
            time.sleep(QUIET_SECONDS)

    def noted_times(self) -> list[float]:
        return list(map(float, (self.fleet.folder / "times.txt").read_text().split()))


@dataclass(frozen=True)
class Devices:
    """Each device's records, which are imported for the first fleet and copied for later ones."""

    task: str
    names: Sequence[str]
    files_of: Callable[[str, Path], Sequence[Path]]
    kept: Path
    profile: str = DEFAULT_PROFILE

    def add_to(self, fleet: LocalFleet, name: str) -> None:
        home, kept = fleet.add_device(name, self.task, [], self.profile), self.kept / name
        if kept.exists():
            shutil.rmtree(home.folder / "records")
            shutil.copytree(kept, home.folder / "records")
        else:
            ingest(home, self.task, self.files_of(name, fleet.folder / name), ReadOptions())
            shutil.copytree(home.folder / "records", kept)


@contextmanager
def fleet_of(
    devices: Devices, folder: Path, plain: Path | None = None, *, counted: bool = False
) -> Iterator[Ours]:
    """`plain` is the agents' command. Without it they run from this tree, with the idle methods."""
    os.environ |= {"PYTHONPATH": f"{ROOT}:{PLUGINS}", "BENCH_TIMES": str(folder / "times.txt")}
    with ExitStack() as stack:
        fleet = stack.enter_context(LocalFleet(folder, "mosquitto"))
        port = fleet.coordinator.settings.mqtt.port
        relay = stack.enter_context(Relay(port)) if counted else None
        for name in devices.names:
            devices.add_to(fleet, name)
            if relay is not None:
                home = fleet.agents[name]
                detour = home.identity.with_(broker=home.identity.broker.with_(port=relay.port))
                (home.folder / IDENTITY_FILE).write_text(detour.model_dump_json())
            fleet.start_agent(name, ["env", "-u", "PYTHONPATH", plain] if plain else NIGHTFLEET)
        fleet.wait_until_connected()
        yield Ours(fleet, relay)
