"""Runs and measures a night with real processes, for the benchmarks beside this file."""

import subprocess
import sys
import tempfile
import threading
import time
import venv
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from coordinator.jobs import jobs
from coordinator.jobs.waiting import wait_for_night
from coordinator.records import Night
from nightfleet.experiment import Experiment
from nightfleet.local_fleet import LocalFleet

ROOT = Path(__file__).parents[1]
MB = 1e6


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
    """Of a process and all below it together, sampled ten times a second."""

    def __init__(self, pid: int) -> None:
        self._process = psutil.Process(pid)
        self._done = threading.Event()
        self._sampler = threading.Thread(target=self._sample)
        self.pss_mb = 0.0
        self.alone_mb = 0.0  # with the libraries counted once in full, whoever else shares them

    def __enter__(self) -> "PeakMemory":
        self._sampler.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._sampler.join()

    def __str__(self) -> str:
        return f"{self.pss_mb:.0f} MB of PSS"

    def _sample(self) -> None:
        sampled_at = 0.0
        while not self._done.wait(0.1):
            with suppress(psutil.Error):  # a process may have just ended
                processes = [self._process, *self._process.children(recursive=True)]
                found = [process.memory_info() for process in processes]
                own = sum(each.rss - each.shared for each in found)
                alone = (own + max(each.shared for each in found)) / MB
                # PSS is slow to read, so only near a peak, and once a second otherwise.
                if alone > self.alone_mb or time.monotonic() > sampled_at + 1:
                    pss = sum(process.memory_full_info().pss for process in processes)
                    self.pss_mb, sampled_at = max(self.pss_mb, pss / MB), time.monotonic()
                self.alone_mb = max(self.alone_mb, alone)


def disk_mb(folder: Path) -> float:
    return sum(path.lstat().st_blocks for path in folder.rglob("*")) * 512 / MB
