"""Three real agents without torch train on a backbone, over Mosquitto, for three nights.

    python benchmarks/cameras.py FOLDER_WITH_TRAIN_AND_TEST [--photos N] [--agent NIGHTFLEET]

The second night has unchanged photos. Before the third, each device gets some more, and all
through it each is asked a question every two seconds.
"""

import argparse
import json
import shutil
import sys
import tempfile
import threading
import time
from contextlib import ExitStack
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import psutil
from real_night import PeakMemory, disk_mb, install_plain

from coordinator.jobs import jobs
from coordinator.jobs.waiting import wait_for_night
from coordinator.records import Job
from edge_agent.home.folder import Home
from edge_agent.records.ingesting import ingest
from edge_agent.serving.releases import open_release
from edge_agent.serving.shelf import Shelf
from nightfleet.local_fleet import LocalFleet
from nightfleet_core.models.private import PrivateState
from nightfleet_core.tables.options import ReadOptions
from nightfleet_tasks.vision.records.reading.photos import read_photo
from nightfleet_tasks.vision.serving.answers import answer

DEVICES = ("east", "north", "west")
LATER_PHOTOS = 10


def deal(photos: list[Path], folder: Path) -> Path:
    for photo in photos:
        (folder / photo.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(photo, folder / photo.parent.name)
    return folder


def cpu_seconds(pid: int) -> float:
    """Of a process and all below it, those that have ended included."""
    process = psutil.Process(pid)
    return sum(sum(each.cpu_times()[:4]) for each in (process, *process.children(recursive=True)))


def ask(fleet: LocalFleet, name: str, photo: Path) -> str:
    address = fleet.agents[name].activity().api
    connection = HTTPConnection(address.host, address.port)
    connection.request("POST", "/predict/vision", photo.read_bytes())
    return json.load(connection.getresponse())["class"]


def measure_night(fleet: LocalFleet, job: Job, title: str) -> None:
    pids = {name: fleet.pid_of(name) for name in DEVICES}
    pids["coordinator"] = fleet.processes[fleet.coordinator.folder].pid
    before = {name: cpu_seconds(pid) for name, pid in pids.items()}
    with ExitStack() as stack:
        peaks = {name: stack.enter_context(PeakMemory(pids[name])) for name in DEVICES}
        number = fleet.coordinator.store().add_night(job).number
        night, _ = wait_for_night(fleet.coordinator, number, lambda night: None)
    if night.state == "failed" or night.absences:
        sys.exit(f"The night went wrong: {night.reason} {night.absences}")
    print(f"{title}: {night.state}, held-out accuracy {night.metrics.get('accuracy', np.nan):.1%}")
    for name, pid in pids.items():
        line = f"  {name}: {cpu_seconds(pid) - before[name]:.1f} CPU s"
        if name in peaks:
            served = Shelf(fleet.agents[name]).choose("vision", None).served
            line += (
                f", {peaks[name].alone_mb:.0f} MB, serves {served.metadata['precision']}; int8 "
                f"takes {min(served.private.int8_time.values(), default=np.nan):.2f} of the time"
            )
        print(line, flush=True)


def compare_precisions(home: Home, tests: list[Path]) -> None:
    """The same release in both, whichever the device chose."""
    [order], blobs = home.store().serving().values(), home.blobs()
    for int8_for in ("", order.weights.sha256):
        served = open_release(order, blobs, PrivateState(int8_for=int8_for)).served
        started = time.process_time()
        said = [answer(served, read_photo(each.read_bytes(), large=True)).class_ for each in tests]
        ms = 1000 * (time.process_time() - started) / len(tests)
        right = np.mean([name == each.parent.name for name, each in zip(said, tests, strict=True)])
        size = sum(map(len, served.file_in_pieces())) / 1e6
        print(f"{served.metadata['precision']}: {right:.1%}, {ms:.0f} ms a photo, {size:.0f} MB")


def main(options: argparse.Namespace, scratch: Path) -> None:
    if (agent := options.agent) is None:
        agent = install_plain(scratch / "venv", "[vision]").nightfleet
    photos = sorted((options.data / "train").glob("*/*"))
    photos = [photos[row] for row in np.random.default_rng(0).permutation(len(photos))]
    tests = sorted((options.data / "test").glob("*/*"))
    job = jobs.make_job("cam", "vision", None, {"backbone": options.backbone}, None, paused=True)
    with LocalFleet(scratch, "mosquitto") as fleet:
        for place, name in enumerate(DEVICES):
            own = deal(photos[place :: len(DEVICES)][: options.photos], scratch / name)
            fleet.add_device(name, "vision", [own])
            fleet.start_agent(name, [agent])
        fleet.wait_until_connected()
        jobs.add(fleet.coordinator.store(), job)
        measure_night(fleet, job, "first night")
        for name in DEVICES:
            ask(fleet, name, tests[0])
        measure_night(fleet, job, "second night")
        home = fleet.agents[DEVICES[0]]
        print(f"Its records take {disk_mb(home.folder / 'records'):.0f} MB.")
        compare_precisions(home, tests)

        for place, (name, home) in enumerate(fleet.agents.items()):
            later = deal(tests[place :: len(tests) // LATER_PHOTOS], scratch / f"{name}-later")
            ingest(home, "vision", [later], ReadOptions())
        is_over = threading.Event()

        def keep_asking() -> None:
            while not is_over.wait(2):
                for name in DEVICES:
                    ask(fleet, name, tests[0])

        (asking := threading.Thread(target=keep_asking, daemon=True)).start()
        measure_night(fleet, job, "third night")
        is_over.set()
        asking.join()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--backbone", default="resnet18.a1_in1k")
    parser.add_argument("--photos", type=int, help="for each device; by default a third of all")
    parser.add_argument("--agent", type=Path, help="the command of an install without torch")
    with tempfile.TemporaryDirectory() as folder:
        main(parser.parse_args(), Path(folder))
