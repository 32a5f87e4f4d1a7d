"""How soon an output follows its record, and whether a stream through Mosquitto is all stored.

.venv/bin/python benchmarks/live.py [--only-stream TASK]

A real agent serves travel and traffic from synthetic records. Its site's broker is a Mosquitto with
default settings, and each record is a message of its own.
"""

import argparse
import csv
import json
import socket
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from functools import partial
from itertools import count, islice
from pathlib import Path
from queue import Queue

import numpy as np
import psutil
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from coordinator.broker.mosquitto import find_mosquitto
from coordinator.jobs import jobs
from coordinator.jobs.waiting import wait_for_night
from edge_agent.records.ingesting import ingest
from nightfleet.local_fleet import LocalFleet, free_ports
from nightfleet_core.processes import start_child, stop_children
from nightfleet_core.tables.options import ReadOptions

START, DAYS = datetime(2024, 3, 4), 21
RESIDENTS, STATIONS, STEPS_A_DAY = 1000, 80, 96
STREAM, RATE, BURST, TRIES = 100_000, 1000, 3000, 5
KINDS = {"travel": "events", "traffic": "readings"}

Record = dict[str, object]
Scene = tuple[Callable[[], object], Callable[[dict], bool]]  # a cause, and the test of its answer


def openings() -> Iterator[Record]:
    """Each resident goes out once a day, at about an hour of their own."""
    rng = np.random.default_rng(0)
    usual = rng.uniform(6, 19, RESIDENTS)
    for day in count():
        hours = (usual + rng.normal(0, 0.5, RESIDENTS)).clip(0, 23.9)
        for resident in hours.argsort().tolist():
            moment = START + timedelta(day, round(3600 * hours[resident]))
            yield {"household_id": f"home-{resident}", "opened_time": moment.isoformat()}


def readings() -> Iterator[Record]:
    rng = np.random.default_rng(0)
    sizes, crowds = rng.uniform(20, 200, STATIONS), np.zeros(STATIONS)
    for step in count():
        moment = START + timedelta(minutes=15 * step)
        crowds = 0.97 * crowds + rng.normal(0, 0.07, STATIONS)  # they last, so a model can gain
        usual = sizes * (1.2 - np.cos(2 * np.pi * step / STEPS_A_DAY))
        counts = rng.poisson(usual * np.exp(crowds))
        for station, its in enumerate(counts.tolist()):
            yield {"station_id": f"s{station}", "time": moment.isoformat(), "count": its}


def as_file(path: Path, records: list[Record]) -> Path:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(records[0]))
        writer.writeheader()
        writer.writerows(records)
    return path


class Bench:
    def __init__(self, fleet: LocalFleet, port: int, *, serves: bool) -> None:
        self.records = {"travel": openings(), "traffic": readings()}
        self.residents = RESIDENTS
        doors = as_file(fleet.folder / "doors.csv", self.next("travel", DAYS * RESIDENTS))
        counts = self.next("traffic", DAYS * STEPS_A_DAY * STATIONS)
        self.home = fleet.add_device("east", "travel", [doors])
        ingest(self.home, "traffic", [as_file(fleet.folder / "counts.csv", counts)], ReadOptions())
        with self.home.settings().path.open("a") as file:
            file.write(f'[site_broker]\nhost = "127.0.0.1"\nport = {port}\n')
            for task in KINDS:
                file.write(f'[[sources]]\ntask = "{task}"\ntopic = "in/{task}"\n')
                file.write(f'[[outputs]]\ntask = "{task}"\non = "records"\ntopic = "out/{task}"\n')
        fleet.start_agent("east")
        fleet.wait_until_connected()
        store = fleet.coordinator.store()
        for task in KINDS if serves else ():
            jobs.add(store, job := jobs.make_job(task, task, None, {}, 2, paused=True))
            night, _ = wait_for_night(
                fleet.coordinator, store.add_night(job).number, lambda _: None
            )
            assert night.state == "released", night.reason
        self.agent, self.heard = psutil.Process(fleet.pid_of("east")), Queue()
        self.client = Client(CallbackAPIVersion.VERSION2)
        self.client.on_message = lambda _, __, got: self.heard.put((time.monotonic(), got))
        self.client.max_inflight_messages_set(0)
        self.client.connect("127.0.0.1", port)
        self.client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.client.subscribe("out/#")
        self.client.loop_start()

    def next(self, task: str, size: int) -> list[Record]:
        return list(islice(self.records[task], size))

    def send(self, task: str, records: list[Record]) -> None:
        for record in records:
            self.client.publish(f"in/{task}", json.dumps(record), qos=1)

    def cpu(self) -> float:
        return sum(self.agent.cpu_times()[:2])

    def stored(self, task: str) -> int:
        return self.home.holdings()[task].counts[KINDS[task]]

    def until_idle(self) -> None:
        before = -1.0
        while self.cpu() - before > 0.03:
            before = self.cpu()
            time.sleep(2)
        while not self.heard.empty():
            self.heard.get()

    def latency(self, name: str, tries: int, scene: Callable[[], Scene]) -> None:
        seconds, cpu = [], []
        for _ in range(tries):
            cause, has_taken_it_in = scene()
            self.until_idle()
            before = self.cpu()
            cause()
            started = time.monotonic()
            while not has_taken_it_in(json.loads((heard := self.heard.get(timeout=60))[1].payload)):
                pass
            seconds.append(heard[0] - started)
            cpu.append(self.cpu() - before)
        print(
            f"{name}: median {statistics.median(seconds):.2f} s, slowest {max(seconds):.2f} s, "
            f"CPU {statistics.median(cpu):.2f} s, over {tries} tries"
        )

    def newcomer(self, by_hand: bool) -> Scene:
        self.residents += 1
        moment = START + timedelta(DAYS - 1, hours=12)
        records = [{"household_id": f"new-{self.residents}", "opened_time": moment.isoformat()}]
        file = as_file(self.home.folder.parent / "one.csv", records)
        by_message = partial(self.send, "travel", records)
        cause = (
            partial(ingest, self.home, "travel", [file], ReadOptions()) if by_hand else by_message
        )
        return cause, lambda answer: answer.get("residents") == self.residents

    def interval(self, stations: int) -> Scene:
        """The readings that complete an interval. The others are sent beforehand."""
        records = self.next("traffic", STATIONS)
        self.send("traffic", records[stations:])
        return (
            partial(self.send, "traffic", records[:stations]),
            lambda answer: (
                answer["forecasts"][0]["time"] > records[0]["time"]
                and not any("no readings" in each for each in answer["cautions"])
            ),
        )

    def stream(self, task: str, size: int, rate: float | None) -> None:
        self.until_idle()
        records, before, cpu = self.next(task, size), self.stored(task), self.cpu()
        started, peak = time.monotonic(), 0
        for at in range(0, size, 20):
            if rate:
                time.sleep(max(0, started + at / rate - time.monotonic()))
                peak = max(peak, self.agent.memory_info().rss) if at % 1000 == 0 else peak
            self.send(task, records[at : at + 20])
        sent = time.monotonic()
        stored = self.until_stored(task, before + size) - before
        print(
            f"{task}: {stored:,} of {size:,} stored; sent in {sent - started:.1f} s, the last in "
            f"{time.monotonic() - sent:.1f} s later; CPU {self.cpu() - cpu:.1f} s; "
            f"RSS {max(peak, self.agent.memory_info().rss) / 1e6:.0f} MB; "
            f"notices: {self.home.activity().notices or 'none'}"
        )

    def kill_during_a_burst(self, fleet: LocalFleet, delays: list[float]) -> None:
        """The bursts fit the broker's queue, which holds the rest while the agent is away."""
        before, size = self.stored("travel"), 0
        for delay in delays:
            self.until_idle()
            self.send("travel", records := self.next("travel", 900))
            time.sleep(delay)
            self.agent.kill()
            fleet.stop_agent("east")
            fleet.start_agent("east")
            self.agent, size = psutil.Process(fleet.pid_of("east")), size + len(records)
            stored = self.until_stored("travel", before + size) - before
        print(f"killed {len(delays)} times: {stored:,} of {size:,} stored")

    def until_stored(self, task: str, count: int) -> int:
        deadline = time.monotonic() + 900
        while (stored := self.stored(task)) < count and time.monotonic() < deadline:
            time.sleep(0.5)
        return stored


def measure_all(bench: Bench, fleet: LocalFleet) -> None:
    bench.latency("a door record", TRIES, lambda: bench.newcomer(by_hand=False))
    bench.latency("an import by hand", TRIES, lambda: bench.newcomer(by_hand=True))
    bench.latency("a counter's reading", TRIES, lambda: bench.interval(1))
    bench.latency(f"{STATIONS} readings at once", TRIES, lambda: bench.interval(STATIONS))
    bench.until_idle()
    before = bench.cpu()
    time.sleep(30)
    print(f"idle: {(bench.cpu() - before) / 30:.2%} of a core")
    for task in KINDS:
        bench.stream(task, BURST, None)
        bench.stream(task, STREAM, RATE)
    bench.kill_during_a_burst(fleet, [0, 0.1, 0.3])


def main(folder: Path, only_stream: str | None) -> None:
    [port] = free_ports(1)
    (folder / "site.conf").write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\n")
    broker = start_child([find_mosquitto(), "-c", folder / "site.conf"], folder / "site.log")
    try:
        with LocalFleet(folder) as fleet:
            bench = Bench(fleet, port, serves=only_stream is None)
            if only_stream is None:
                measure_all(bench, fleet)
            else:
                bench.stream(only_stream, STREAM, RATE)
    finally:
        stop_children([broker])


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--only-stream", choices=KINDS, help="into an agent that serves nothing")
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), parser.parse_args().only_stream)
