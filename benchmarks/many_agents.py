"""One round of a 1 MB model through one coordinator and Mosquitto, for ever more agents.

    python benchmarks/many_agents.py [100 1000] [--size 1] [--drop 0.1] [--aggregation mean]
        [--no-compress]

The agents are stand-ins. Those that `--drop` out fall silent at the worst moment, when their pads
are in the others' updates.
"""

import argparse
import resource
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from stand_ins import LEAST_CHANGE, MOST_CHANGE, Crowd, StandIn, pattern

from coordinator.jobs import jobs
from coordinator.members import invites
from edge_agent.home.database import Store
from nightfleet.local_fleet import LocalFleet
from nightfleet_core.models.weights import flat, unpack

ONE_MEGABYTE = 9.2  # as the size of the travel model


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


def measure(size: int, given: argparse.Namespace, folder: Path) -> tuple[float, float]:
    fleet, shared = LocalFleet(folder, "mosquitto"), Store(None)
    home = fleet.coordinator
    invite, store = invites.invite(home, "agent", time.time(), count=size), home.store()
    dropping = round(given.drop * size)
    crowd = Crowd(
        [StandIn(home, invite, folder / str(n), shared, n < dropping) for n in range(size)]
    )
    options = {"aggregation": given.aggregation, "compress": not given.no_compress}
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
        [broker] = hub.children()
        before, disk_mb = cpu_seconds(hub, broker), 0.0

        def is_over() -> bool:
            nonlocal disk_mb
            disk_mb = max(disk_mb, files_mb(home.folder))
            return count("nights where is_over or record ->> 'round' = 2") > 0

        seconds = crowd.run_until(is_over)
        ms = 1000 * (cpu_seconds(hub, broker) - before) / size
        night, peak = store.night(number), peak_mb(hub)
        moved = flat(unpack(home.blobs().get(night.lineup.shared))) - flat(
            unpack(home.blobs().get(night.untrained))
        )
    mean = (LEAST_CHANGE + MOST_CHANGE) / 2 * pattern(moved.size)
    assert np.linalg.norm(moved - mean) < 0.2 * np.linalg.norm(mean), "the mean of their changes"
    assert night.heard_by_round == {1: size - dropping}, night.reason
    print(
        f"{size:,} agents, {night.untrained.size / 1e6:.2f} MB: "
        f"all back {back:.1f} s after the broker was killed; "
        f"the round took {seconds:.1f} s, {1000 * seconds / size:.0f} ms a device "
        f"(CPU: the coordinator {ms[0]:.1f}, the broker {ms[1]:.1f}, the stand-ins {ms[2]:.1f}); "
        f"the coordinator's peak RSS {peak:.0f} MB, and its files' peak {disk_mb:.0f} MB",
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
    parser.add_argument("--no-compress", action="store_true")
    arguments, figures = parser.parse_args(), []
    for size in arguments.agents:
        with tempfile.TemporaryDirectory() as scratch:
            figures.append(measure(size, arguments, Path(scratch)))
    (first_time, first_peak), (last_time, last_peak) = figures[0], figures[-1]
    print(
        f"last against first: time a device {last_time / first_time:.2f}, "
        f"memory {last_peak / first_peak:.2f}"
    )
