"""One agent from the plain install: its size, its memory and how soon it answers.

It holds the largest community, and is alone in its fleet.
"""

import os
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
from real_night import PeakMemory, install_plain

from coordinator.records import Job
from side_by_side import flower
from side_by_side.bench import OURS, Bench, Figures
from side_by_side.ours import Ours, fleet_of
from side_by_side.questions import answer_ms, questions_about


def size(bench: Bench) -> Figures:
    what = "installed on a device: MB"
    yield what, OURS, install_plain(bench.folder()).added_mb
    yield what, "Flower with CPU torch", flower.install(bench.flower_install)


def answers(bench: Bench) -> Figures:
    with _alone(bench) as (ours, name, job):
        ours.night(job)
        yield from _latency("idle", _ask(bench, ours, name))
        yield from _latency("idle, all about tomorrow", _ask(bench, ours, name, is_tomorrow=True))
        with _training(ours, job):
            yield from _latency("while it trains", _ask(bench, ours, name, seed=1))


def agent(bench: Bench) -> Figures:
    peak, whole = "peak memory of an agent alone: MB of PSS", "from start to end: ms"
    with _alone(bench) as (ours, name, job):
        process = psutil.Process(ours.fleet.pid_of(name))
        with PeakMemory(process.pid) as memory:
            ours.night(job)
        yield peak, "first night", memory.pss_mb
        yield from _idle(process, "after a night")
        _ask(bench, ours, name)
        yield from _idle(process, "after predictions")
        with _training(ours, job), PeakMemory(process.pid) as memory:
            _ask(bench, ours, name, seed=1)
        yield peak, "while it answers", memory.pss_mb
        time.sleep(3)

        status = [bench.plain, "agent", "status", "--home", ours.fleet.agents[name].folder]
        numpy = [bench.plain.with_name("python"), "-c", "import numpy"]
        yield whole, "import numpy", _milliseconds(numpy)
        yield whole, "agent status", _milliseconds(status)
        ours.fleet.stop_agent(name)
        yield whole, "agent status, stopped", _milliseconds(status)


@contextmanager
def _alone(bench: Bench) -> Iterator[tuple[Ours, str, Job]]:
    name = bench.travel_devices.names[bench.travel.largest]
    with fleet_of(replace(bench.travel_devices, names=[name]), bench.folder(), bench.plain) as ours:
        yield ours, name, ours.add(bench.travel.experiment.job)


@contextmanager
def _training(ours: Ours, job: Job) -> Iterator[None]:
    store = ours.fleet.coordinator.store()
    endless = store.add_night(job.with_(rounds=100))
    while (running := store.night(endless.number)).round < 2:
        assert not running.is_over, running.reason
        time.sleep(0.1)
    yield
    assert not store.night(endless.number).is_over
    store.cancel(endless)


def _ask(bench: Bench, ours: Ours, name: str, **choices: object) -> list[float]:
    [community] = bench.travel.by_device[name].values()
    return answer_ms(ours.fleet.agents[name].activity().api, questions_about(community, **choices))


def _latency(when: str, ms: list[float]) -> Figures:
    yield "a prediction's 99th percentile: ms", when, float(np.percentile(ms, 99))
    yield "a prediction's median: ms", when, statistics.median(ms)


def _idle(process: psutil.Process, when: str, seconds: float = 20) -> Figures:
    def cpu() -> float:
        threads = Path(f"/proc/{process.pid}/task").glob("*/schedstat")
        return sum(int(each.read_text().split()[0]) for each in threads) / 1e9

    time.sleep(3)
    before = cpu()
    time.sleep(seconds)
    yield "an idle agent: % of a core", when, 100 * (cpu() - before) / seconds
    pss = sum(each.memory_full_info().pss for each in (process, *process.children(recursive=True)))
    yield "an idle agent: MB of PSS", when, pss / 1e6


def _milliseconds(command: list) -> float:
    settings = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def once() -> float:
        started = time.monotonic()
        subprocess.run(command, check=True, capture_output=True, env=settings)
        return 1000 * (time.monotonic() - started)

    return statistics.median(once() for _ in range(9))
