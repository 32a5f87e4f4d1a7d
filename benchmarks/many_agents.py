"""One round of a 1 MB model through one coordinator and Mosquitto, for ever more agents.

    python benchmarks/many_agents.py [100 1000] [--ways secure clear exact] [--repeats 3]

The agents are stand-ins. Each round is the first of a new job, so all fetch the whole model. Those
that `--drop` out fall silent at the worst moment, when their pads are in the others' updates.
"""

import argparse
import resource
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from stand_ins import LEAST_CHANGE, MOST_CHANGE, Crowd, StandIn, pattern

from coordinator.home.database import Store as FleetStore
from coordinator.jobs import jobs
from coordinator.members import invites
from coordinator.records import Job
from edge_agent.home.database import Store
from nightfleet.local_fleet import LocalFleet
from nightfleet_core.models.weights import flat, unpack

ONE_MEGABYTE = 9.2  # as the size of the travel model
WAYS = {
    "secure": {"compress": True},
    "clear": {"compress": True, "aggregation": "mean"},
    "exact": {"compress": False, "aggregation": "mean"},
}
COLUMNS = (
    "the round, s",
    *(f"CPU of the {each}, ms a device" for each in ("coordinator", "broker", "stand-ins")),
    "the coordinator's peak RSS, MB",
    "its home's peak, MB",
)


def peak_mb(process: psutil.Process) -> float:
    return (
        int(Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()[0])
        * 1024
        / 1e6
    )


def cpu_seconds(*others: psutil.Process) -> np.ndarray:
    return np.array([sum(each.cpu_times()[:2]) for each in (*others, psutil.Process())])


def files_mb(folder: Path) -> float:
    size = 0
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):
            size += path.stat().st_size
    return size / 1e6


def count(store: FleetStore, where: str) -> int:
    return store.db.execute(f"select count(*) from {where}").fetchone()[0]


def one_round(fleet: LocalFleet, crowd: Crowd, job: Job, replies: int) -> list[float]:
    """The figures of `COLUMNS`."""
    home, store = fleet.coordinator, fleet.coordinator.store()
    hub = psutil.Process(fleet.processes[home.folder].pid)
    jobs.add(store, job)
    number, disk_mb = store.add_night(job).number, 0.0

    def has_reached(round_: int) -> bool:
        nonlocal disk_mb
        disk_mb = max(disk_mb, files_mb(home.folder))
        found = f"number = {number} and (is_over or record ->> 'round' >= {round_})"
        return count(store, f"nights where {found}") > 0

    crowd.run_until(lambda: has_reached(1))
    Path(f"/proc/{hub.pid}/clear_refs").write_text("5")  # which resets its peak
    before = cpu_seconds(hub, *hub.children())
    seconds = crowd.run_until(lambda: has_reached(2))
    cpu_ms = 1000 * (cpu_seconds(hub, *hub.children()) - before) / replies
    figures, night = [seconds, *cpu_ms, peak_mb(hub), disk_mb], store.night(number)

    assert night.heard_by_round == {1: replies}, night.reason
    start, end = (flat(unpack(home.blobs().get(w))) for w in (night.untrained, night.lineup.shared))
    mean = (LEAST_CHANGE + MOST_CHANGE) / 2 * pattern(start.size)
    assert np.linalg.norm(end - start - mean) < 0.2 * np.linalg.norm(mean), "their changes' mean"
    store.cancel(night)
    crowd.run_until(lambda: not count(store, "nights where not is_over"))
    crowd.forget_files()
    return figures


def measure(size: int, given: argparse.Namespace, folder: Path) -> None:
    fleet, shared = LocalFleet(folder, "mosquitto"), Store(None)
    home = fleet.coordinator
    invite, store = invites.invite(home, "agent", time.time(), count=size), home.store()
    dropping = round(given.drop * size)
    crowd = Crowd(
        [StandIn(home, invite, folder / str(n), shared, n < dropping) for n in range(size)]
    )
    options = {"quorum": 1 - given.drop, "deadline_seconds": 7200, "paused": True}
    found = {way: [] for way in given.ways}
    with fleet:
        crowd.run_until(lambda: count(store, "devices where record ->> 'hello' not null") == size)
        psutil.Process(fleet.processes[home.folder].pid).children()[0].kill()
        crowd.run_until(lambda: not crowd.are_connected())
        back = crowd.run_until(crowd.are_connected)
        print(f"{size:,} agents were back {back:.1f} s after a kill of the broker", file=sys.stderr)
        for number, way in enumerate(given.ways * given.repeats):
            named = f"job-{number}", "travel", None, {"size": given.size}
            job = jobs.make_job(*named, 1, **options, **WAYS[way])
            found[way].append(one_round(fleet, crowd, job, size - dropping))
            print(way, np.round(found[way][-1], 1).tolist(), file=sys.stderr, flush=True)
    for way, runs in found.items():
        cells = (f"{np.median(of):.1f} ({min(of):.1f} to {max(of):.1f})" for of in np.array(runs).T)
        print(f"| {size:,} | {way} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    parser = argparse.ArgumentParser(description="Run single rounds with many agents.")
    parser.add_argument("agents", type=int, nargs="*", default=[100, 1000])
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=list(WAYS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--size", type=float, default=ONE_MEGABYTE, help="of the travel model")
    parser.add_argument("--drop", type=float, default=0, help="the share that drops out of the sum")
    arguments = parser.parse_args()
    if arguments.drop and (arguments.ways, arguments.repeats) != (["secure"], 1):
        parser.error("none that drops out comes back, so add --ways secure --repeats 1")
    print(f"| agents | way | {' | '.join(COLUMNS)} |\n{'|---' * (len(COLUMNS) + 2)}|")
    for size in arguments.agents:
        with tempfile.TemporaryDirectory() as scratch:
            measure(size, arguments, Path(scratch))
