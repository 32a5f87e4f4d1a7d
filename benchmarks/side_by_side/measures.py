"""Each measure runs its contenders in turn, and yields `(what, contender, figure)`."""

import os
import statistics
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from http.client import HTTPConnection
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import psutil
from real_night import PeakMemory, PlainInstall, install_plain

from coordinator.jobs.jobs import make_job
from nightfleet.experiment import Experiment
from nightfleet.simulation.train import run_night
from nightfleet_core.models.weights import unpack
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.values import Arrays
from side_by_side import floors, flower
from side_by_side.case import Case
from side_by_side.ours import fleet_for

Figures = Iterator[tuple[str, str, float]]

OURS, IN_THE_CLEAR = "nightfleet", "nightfleet, --aggregation mean"
ONE_MEGABYTE = {"size": 9.2}
SIMULATED_ROUNDS = 8


@dataclass
class Bench:
    scratch: Path
    flower_install: Path
    data: Path | None

    def folder(self) -> Path:
        return Path(mkdtemp(dir=self.scratch), "run")

    def synthetic(
        self, task: str, settings: dict, rounds: int | None = None, devices: int | None = None
    ) -> Experiment:
        experiment = Experiment(
            task, None, settings, rounds=rounds, seed=0, devices=devices, compress=True
        )
        experiment.synthesise(self.folder())
        return experiment

    def flower(self, case: Case) -> flower.Flower:
        flower.install(self.flower_install)
        return flower.Flower(self.flower_install, case, self.folder())

    @cached_property
    def plain(self) -> PlainInstall:
        return install_plain(self.scratch / "plain")

    @cached_property
    def travel(self) -> Case:
        if self.data is None:
            return Case(self.synthetic("travel", {}))
        experiment = Experiment(
            "travel", None, {"country": "MX"}, rounds=None, seed=0, compress=True
        )
        experiment.read(self.data, ReadOptions())
        return Case(experiment)


def _median_gap(times: list[float]) -> float:
    """In ms. The first round also starts things up, so it is left out."""
    return 1000 * statistics.median(np.diff(times[1:]))


def size(bench: Bench) -> Figures:
    yield "installed on a device, MB", OURS, bench.plain.added_mb
    yield "installed on a device, MB", "Flower with CPU torch", flower.install(bench.flower_install)


def round_(bench: Bench) -> Figures:
    what, case = "a round without training, ms", Case(bench.synthetic("travel", ONE_MEGABYTE))
    with fleet_for(case, bench.folder()) as ours:
        for name, compress in ((OURS, True), (f"{OURS}, --no-compress", False)):
            # Only every fifth round also scores, and the median passes over those.
            night, _ = ours.night(
                make_job(
                    "idle",
                    "travel",
                    "nudge",
                    ONE_MEGABYTE,
                    50,
                    compress=compress,
                    aggregation="mean",
                )
            )
            yield what, name, _median_gap(ours.noted_times())
    yield (
        what,
        "Flower, quickest",
        _median_gap(bench.flower(case).plan(50, trains=False).quickest().times),
    )
    yield (
        what,
        "Flower, deployed",
        _median_gap(bench.flower(case).plan(3, trains=False).deployed().times),
    )
    floor = floors.broker_round_trip(bench.folder(), 10, night.untrained.size, 50, is_signed=False)
    yield what, "bare broker", 1000 * floor


def _figures_of(case: Case, name: str, seconds: float, link_bytes: int, weights: Arrays) -> Figures:
    yield "a travel night, s", name, seconds
    yield "its bytes for each device, kB", name, link_bytes / len(case.by_device) / 1000
    yield "its test accuracy, %", name, case.accuracy(weights)


def _our_night(bench: Bench, name: str, **changes: object) -> Figures:
    """On a new fleet, which must fetch the graphs and the first weights."""
    case, job = bench.travel, bench.travel.experiment.job
    with fleet_for(case, bench.folder(), bench.plain, counted=True) as ours:
        before = ours.relay.bytes
        with PeakMemory(ours.fleet.pid_of(list(case.by_device)[case.largest])) as memory:
            done, seconds = ours.night(job.with_(**changes))
        weights = unpack(ours.fleet.coordinator.blobs().get(done.lineup.shared))
        yield from _figures_of(case, name, seconds, ours.relay.bytes - before, weights)
    later_rounds = ours.began[job.rounds + 1] - ours.began[2]
    yield "one of its later rounds, s", name, later_rounds / (job.rounds - 1)
    yield "peak memory of a device, MB", name, memory.alone_mb


def secure(bench: Bench) -> Figures:
    yield from _our_night(bench, IN_THE_CLEAR, aggregation="mean")
    yield from _our_night(bench, OURS)


def night(bench: Bench) -> Figures:
    case, job = bench.travel, bench.travel.experiment.job
    yield from _our_night(bench, OURS)
    yield from _our_night(bench, IN_THE_CLEAR, aggregation="mean")
    theirs = bench.flower(case).plan(job.rounds, trains=True)
    ran = theirs.deployed()
    yield from _figures_of(
        case, "Flower, deployed", ran.times[-1] - ran.times[0], ran.link_bytes, ran.weights
    )
    yield "peak memory of a device, MB", "Flower, deployed", ran.peak_mb
    ran = theirs.quickest()
    yield "a travel night, s", "Flower, quickest", ran.times[-1] - ran.times[0]
    yield "peak memory of a device, MB", "Flower, quickest", ran.peak_mb


def exchange(bench: Bench) -> Figures:
    what = "an exchange among 4 devices, ms"
    with fleet_for(Case(bench.synthetic("traffic", {}, devices=4)), bench.folder()) as ours:
        ours.night(make_job("idle", "traffic", "chatter", {}, 3, aggregation="mean"))
        yield what, OURS, 1000 * statistics.median(ours.noted_times())
    yield (
        what,
        "bare broker",
        1000 * floors.broker_round_trip(bench.folder(), 4, 20_480, 900, is_signed=True),
    )


def _copies(bench: Bench, devices: int, rounds: int = SIMULATED_ROUNDS) -> Case:
    """Each device holds four weeks of a synthetic community of 28 homes."""
    experiment = bench.synthetic("travel", {}, rounds)
    community, experiment.test_from = experiment.records["synthetic-06"], date(2025, 2, 3)
    experiment.records = {str(n): replace(community, village=str(n)) for n in range(devices)}
    return Case(experiment)


def _simulate(case: Case) -> float:
    experiment, started = case.experiment, time.monotonic()
    run_night(experiment.job, experiment.study, experiment.records, experiment.test_from, None)
    return time.monotonic() - started


def simulate(bench: Bench) -> Figures:
    what, case = "simulating 100 devices, s", _copies(bench, 100)
    theirs = bench.flower(case).plan(SIMULATED_ROUNDS, trains=True)
    yield what, OURS, _simulate(case)
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    yield what, f"{OURS}, on one core", _simulate(case)
    yield what, "bare loop, on one core", floors.bare_loop(case)
    os.sched_setaffinity(0, cores)
    started, times = time.monotonic(), theirs.simulation().times
    yield what, "Flower's simulation", times[-1] - started
    # Ours is timed in a process that has started, so here the first round counts as a later one.
    yield what, "Flower's, without starting", SIMULATED_ROUNDS * _median_gap(times) / 1000


def thousand(bench: Bench) -> Figures:
    for devices in (1000, 100):
        seconds = _simulate(_copies(bench, devices, rounds=2))
        yield "simulating two rounds, s", f"{devices:,} devices", seconds


def agent(bench: Bench) -> Figures:
    """The largest community's agent, alone, from the plain install."""
    case = bench.travel
    name = list(case.by_device)[case.largest]
    question = case.experiment.study.sample_question(case.by_device[name])
    with fleet_for(case, bench.folder(), bench.plain, only=name) as ours:
        home, job = ours.fleet.agents[name], case.experiment.job
        with PeakMemory(ours.fleet.pid_of(name)) as memory:
            first, _ = ours.night(job)
        yield (
            "peak memory of an agent alone on its machine, MB of PSS",
            "first night",
            memory.pss_mb,
        )
        yield from _idle(psutil.Process(ours.fleet.pid_of(name)), "after a night")

        api, path = (
            home.activity().api,
            "/predict/travel?" + "&".join(map("=".join, question.items())),
        )
        yield "a prediction's 99th percentile, ms", "idle", _slowest_answers(api, path)
        yield from _idle(psutil.Process(ours.fleet.pid_of(name)), "after predictions")
        store = ours.fleet.coordinator.store()
        endless = store.add_night(first.job.with_(rounds=100))
        while (running := store.night(endless.number)).round < 2:
            assert not running.is_over, running.reason
            time.sleep(0.1)
        with PeakMemory(ours.fleet.pid_of(name)) as memory:
            slowest = _slowest_answers(api, path)
        yield "a prediction's 99th percentile, ms", "while it trains", slowest
        yield (
            "peak memory of an agent alone on its machine, MB of PSS",
            "while it answers",
            memory.pss_mb,
        )
        assert not store.night(endless.number).is_over
        store.cancel(endless)
        time.sleep(3)

        status = [bench.plain.nightfleet, "agent", "status", "--home", home.folder]
        numpy = [bench.plain.nightfleet.with_name("python"), "-c", "import numpy"]
        yield "from start to end, ms", "import numpy", _milliseconds(numpy)
        yield "from start to end, ms", "agent status", _milliseconds(status)
        ours.fleet.stop_agent(name)
        yield "from start to end, ms", "agent status, stopped", _milliseconds(status)


def _idle(process: psutil.Process, when: str, seconds: float = 20) -> Figures:
    def cpu() -> float:
        threads = Path(f"/proc/{process.pid}/task").glob("*/schedstat")
        return sum(int(each.read_text().split()[0]) for each in threads) / 1e9

    time.sleep(3)
    before = cpu()
    time.sleep(seconds)
    yield "an idle agent, % of a core", when, 100 * (cpu() - before) / seconds
    yield "an idle agent, MB of PSS", when, process.memory_full_info().pss / 1e6


def _slowest_answers(api, path: str, questions: int = 200) -> float:
    def ask() -> float:
        time.sleep(0.01)
        connection, started = HTTPConnection(api.host, api.port), time.monotonic()
        connection.request("GET", path)
        with connection.getresponse() as response:
            assert response.status == 200, response.read()
            response.read()
        return 1000 * (time.monotonic() - started)

    ask()
    return float(np.percentile([ask() for _ in range(questions)], 99))


def _milliseconds(command: list) -> float:
    def once() -> float:
        started = time.monotonic()
        subprocess.run(command, check=True, capture_output=True)
        return 1000 * (time.monotonic() - started)

    return statistics.median(once() for _ in range(9))


MEASURES = {
    each.__name__.rstrip("_"): each
    for each in (size, round_, secure, night, exchange, simulate, agent, thousand)
}
