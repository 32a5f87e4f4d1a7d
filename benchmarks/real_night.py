"""Runs and measures a night with real processes, for the benchmarks beside this file."""

import os
import subprocess
import sys
import tempfile
import threading
import time
import venv
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from mmap import PAGESIZE
from pathlib import Path

import numpy as np
import psutil

from coordinator.jobs import jobs
from coordinator.jobs.waiting import wait_for_night
from coordinator.records import Night
from nightfleet.experiment import Experiment
from nightfleet.local_fleet import LocalFleet

ROOT = Path(__file__).parents[1]
MB = 1e6
_IN_A_FILE = np.uint64(1 << 63 | 1 << 61)  # in pagemap: present, and of a file or shared memory


@dataclass(frozen=True)
class PlainInstall:
    nightfleet: Path
    added_mb: float


def install_plain(folder: Path, extras: str = "") -> PlainInstall:
    """`pip install .` into a new environment, whose files no other process shares."""
    venv.create(folder, with_pip=True)
    before = disk_mb(folder)
    pip = [folder / "bin" / "python", "-m", "pip", "install", "--quiet"]
    locked = ["--constraint", ROOT / "requirements.lock", f"{ROOT}{extras}"]
    subprocess.run([*pip, *locked], check=True, stdout=sys.stderr)
    return PlainInstall(folder / "bin" / "nightfleet", disk_mb(folder) - before)


@contextmanager
def running_fleet(
    experiment: Experiment, devices: Sequence[str] | None, measured: str, plain: PlainInstall
) -> Iterator[LocalFleet]:
    """Only the measured agent runs on the plain install: shared pages would flatter its PSS."""
    study = experiment.study
    by_device = study.partition(experiment.records, experiment.devices)
    with tempfile.TemporaryDirectory() as scratch, LocalFleet(Path(scratch), "mosquitto") as fleet:
        for name in devices or by_device:
            records = study.before(by_device[name], experiment.test_from)
            fleet.add_device(name, experiment.job.task, study.write(records, Path(scratch) / name))
            fleet.start_agent(name, *([[plain.nightfleet]] if name == measured else []))
        fleet.wait_until_connected()
        yield fleet


def run_night(fleet: LocalFleet, experiment: Experiment) -> tuple[Night, float]:
    """The night, and the seconds from its start until every device serves its release."""
    store, job = fleet.coordinator.store(), experiment.job.model_copy(update={"paused": True})
    jobs.add(store, job)
    started = time.perf_counter()
    night, _ = wait_for_night(fleet.coordinator, store.add_night(job).number, lambda night: None)
    seconds = time.perf_counter() - started
    if night.state != "released" or night.absences:
        sys.exit(f"The night went wrong: {night.reason} {night.absences}")
    return night, seconds


class PeakMemory:
    """Of a process and all below it together, looked at ten times a second.

    `alone_mb` is what they would take on a machine of their own: each page that any of them holds
    counts once and in full, whether forks share it or other programs use the same library.
    """

    def __init__(self, pid: int) -> None:
        self._process = psutil.Process(pid)
        self._done = threading.Event()
        self._sampler = threading.Thread(target=self._sample)
        self.pss_mb = 0.0
        self.alone_mb = 0.0

    def __enter__(self) -> "PeakMemory":
        self._sampler.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._sampler.join()

    def __str__(self) -> str:
        return f"{self.pss_mb:.0f} MB of PSS"

    def _sample(self) -> None:
        sampled_at, sampled = 0.0, 0
        while not self._done.wait(0.1):
            with suppress(psutil.Error, OSError, KeyError):  # a process may have just ended
                processes = [self._process, *self._process.children(recursive=True)]
                sizes = {process.pid: process.memory_info() for process in processes}
                resident = sum(size.rss for size in sizes.values())
                # Page tables are slow to walk, so only after growth, and once a second otherwise.
                if resident > sampled + MB / 2 or time.monotonic() > sampled_at + 1:
                    self._measure({pid: size.shared for pid, size in sizes.items() if size.rss})
                    sampled_at, sampled = time.monotonic(), resident
                sampled = min(sampled, resident)

    def _measure(self, file_bytes: dict[int, int]) -> None:
        shares = [_shares(pid) for pid in file_bytes]
        self.pss_mb = max(self.pss_mb, sum(each["Pss"] for each in shares) / MB)
        own = sum(each["Pss_Anon"] for each in shares)
        if own + sum(file_bytes.values()) > self.alone_mb * MB:
            pages: defaultdict[str, int] = defaultdict(int)
            for pid, size in file_bytes.items():
                for file, held in _file_pages(pid, size // 2**18):
                    pages[file] |= held
            files = PAGESIZE * sum(held.bit_count() for held in pages.values())
            self.alone_mb = max(self.alone_mb, (own + files) / MB)


def _shares(pid: int) -> dict[str, int]:
    """In bytes, with each page divided among the processes that hold it."""
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()[1:]
    return {name[:-1]: 1024 * int(kb) for name, kb, _ in map(str.split, lines)}


@lru_cache(64)
def _file_pages(pid: int, _read_again_when_this_changes: int) -> list[tuple[str, int]]:
    """For each mapping of a file or of shared memory, a bit for each page that is resident."""
    found = []
    with Path(f"/proc/{pid}/pagemap").open("rb", buffering=0) as pagemap:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            span, _, offset, device, inode = line.split()[:5]
            if inode != "0":
                start, end, first = (int(at, 16) // PAGESIZE for at in (*span.split("-"), offset))
                entries = os.pread(pagemap.fileno(), 8 * (end - start), 8 * start)
                is_held = np.frombuffer(entries, np.uint64) & _IN_A_FILE == _IN_A_FILE
                held = int.from_bytes(np.packbits(is_held, bitorder="little").tobytes(), "little")
                found.append((f"{device} {inode}", held << first))
    return found


def disk_mb(folder: Path) -> float:
    return sum(path.lstat().st_blocks for path in folder.rglob("*")) * 512 / MB
