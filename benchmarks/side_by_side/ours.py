"""Runs nightfleet as it ships: real processes, Mosquitto, TLS and signatures."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from real_night import PlainInstall

from coordinator.jobs import jobs
from coordinator.jobs.waiting import wait_for_night
from coordinator.records import Job, Night
from edge_agent.home.folder import IDENTITY_FILE
from nightfleet.local_fleet import NIGHTFLEET, LocalFleet
from side_by_side.case import Case
from side_by_side.meters import Relay

PLUGINS = Path(__file__).with_name("plugins")


@dataclass
class Ours:
    fleet: LocalFleet
    relay: Relay | None
    began: dict[int, float] = field(default_factory=dict)  # each round of the last night
    _numbers: Iterator[int] = field(default_factory=count)

    def night(self, job: Job) -> tuple[Night, float]:
        """Of a new job, and the seconds until every device serves its outcome."""
        store = self.fleet.coordinator.store()
        job = job.with_(name=f"job-{next(self._numbers)}", paused=True)
        jobs.add(store, job)
        (self.fleet.folder / "times.txt").write_text("")
        started, self.began = time.monotonic(), {}
        night, _ = wait_for_night(
            self.fleet.coordinator,
            store.add_night(job).number,
            lambda night: self.began.setdefault(night.round, time.monotonic()),
        )
        if night.state == "failed" or night.absences:
            raise RuntimeError(f"The night went wrong: {night.reason} {night.absences}")
        return night, time.monotonic() - started

    def noted_times(self) -> list[float]:
        return list(map(float, (self.fleet.folder / "times.txt").read_text().split()))


@contextmanager
def fleet_for(
    case: Case,
    folder: Path,
    plain: PlainInstall | None = None,
    *,
    only: str | None = None,
    counted: bool = False,
) -> Iterator[Ours]:
    os.environ |= {"PYTHONPATH": str(PLUGINS), "BENCH_TIMES": str(folder / "times.txt")}
    with ExitStack() as stack:
        fleet = stack.enter_context(LocalFleet(folder, "mosquitto"))
        relay = (
            stack.enter_context(Relay(fleet.coordinator.settings.mqtt.port)) if counted else None
        )
        for name in [only] if only else case.by_device:
            files = case.experiment.study.write(case.by_device[name], folder / name)
            home = fleet.add_device(name, case.task.name, files)
            if relay is not None:
                detour = home.identity.with_(broker=home.identity.broker.with_(port=relay.port))
                (home.folder / IDENTITY_FILE).write_text(detour.model_dump_json())
            fleet.start_agent(name, [plain.nightfleet] if plain else NIGHTFLEET)
        fleet.wait_until_connected()
        yield Ours(fleet, relay)
