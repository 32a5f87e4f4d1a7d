"""Runs Flower, from its own install, without TLS and without evaluation."""

import json
import os
import subprocess
import time
import venv
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from real_night import ROOT, PeakMemory, disk_mb

from nightfleet.local_fleet import free_ports
from nightfleet_core.values import Arrays, Json
from side_by_side.meters import Relay, running, wait_for_port

APP = Path(__file__).with_name("flower_app")
VERSION = "1.42.0"
QUIET = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


def install(folder: Path) -> float:
    """The MB that Flower and CPU torch add to a device. Ray and Pillow come after."""
    if not (noted := folder / f"added-mb-{VERSION}").exists():
        if folder.exists():
            raise SystemExit(
                f"{folder} is not a whole install of ours. Remove it, or name another."
            )
        venv.create(folder, with_pip=True)
        python, before = folder / "bin/python", disk_mb(folder)
        subprocess.run([ROOT / "deploy/cpu-torch.sh", python], check=True)
        pip = [python, "-m", "pip", "install", "--quiet"]
        subprocess.run([*pip, f"flwr=={VERSION}", "torch"], check=True)
        if any(folder.glob("lib/*/site-packages/nvidia")):
            raise SystemExit("No CPU build of torch was found, and a CUDA build would be unfair.")
        added = disk_mb(folder) - before
        subprocess.run([*pip, f"flwr[simulation]=={VERSION}", "pillow"], check=True)
        noted.write_text(str(added))
    return float(noted.read_text())


@dataclass(frozen=True)
class Outcome:
    times: list[float]  # at the start, and after each round
    weights: Arrays
    link_bytes: int = 0
    peak_mb: float = 0.0
    loading_seconds: float = 0.0  # before the start, in which connected clients load torch

    @property
    def seconds(self) -> float:
        return self.times[-1] - self.times[0]


class Flower:
    def __init__(self, install: Path, folder: Path, devices: int) -> None:
        self._bin, self.folder, self._devices = install / "bin", folder, devices
        self._settings = QUIET | {
            "BENCH_CASE": str(folder),
            "PATH": f"{self._bin}:{os.environ['PATH']}",
            "PYTHONPATH": f"{APP}:{ROOT}",
            "OMP_NUM_THREADS": "1",
            "FLWR_SUPEREXEC_TASK_POLL_INTERVAL": "0.25",  # it is 1 s by default
        }
        folder.mkdir()

    def plan(self, client: str, first: Arrays, rounds: int, details: Json) -> "Flower":
        """`client` names a module of the app, which reads the `details`."""
        np.savez(self.folder / "first.npz", **first)
        described = {"client": client, "rounds": rounds, "devices": self._devices}
        (self.folder / "case.json").write_text(json.dumps(described | details))
        return self

    def deployed(self, measured: int = 0) -> Outcome:
        link, *own = free_ports(self._devices + 1)
        with self._run() as (stack, start):
            start(
                "link",
                "flower-superlink",
                "--insecure",
                f"--port={link}",
                "--disable-runtime-dependency-installation",
            )
            wait_for_port(link)
            relay = stack.enter_context(Relay(link))
            nodes = [
                start(
                    f"node-{n}",
                    "flower-supernode",
                    "--insecure",
                    f"--port={port}",
                    f"--superlink=127.0.0.1:{relay.port}",
                    f"--node-config=partition-id={n}",
                )
                for n, port in enumerate(own)
            ]
            for port in own:
                wait_for_port(port)
            (self.folder / "run").mkdir(exist_ok=True)
            (self.folder / "run/config.toml").write_text(
                f'[superlink]\ndefault = "here"\n[superlink.here]\n'
                f'address = "127.0.0.1:{link}"\ninsecure = true\n'
            )
            if start("run", "flwr", "run", APP, "here").wait():
                raise RuntimeError((self.folder / "run.log").read_text())
            self._wait_for("times.txt")
            before = relay.bytes
            with PeakMemory(nodes[measured].pid) as memory:
                self._wait_for("trained.npz")
            return self._outcome(relay.bytes - before, memory.alone_mb)

    def quickest(self, measured: int | None = None) -> Outcome:
        """With a `measured` device, it also takes that one's memory, and counts all bytes."""
        [port] = free_ports(1)
        with self._run() as (stack, start):
            command = "python", APP / "quickest.py"
            start("server", *command, f"127.0.0.1:{port}")
            wait_for_port(port)
            if measured is not None:
                port = (relay := stack.enter_context(Relay(port))).port
            clients = [
                start(f"client-{n}", *command, f"127.0.0.1:{port}", n) for n in range(self._devices)
            ]
            if measured is None:
                self._wait_for("trained.npz")
                ran = self._outcome()
            else:
                with PeakMemory(clients[measured].pid) as memory:
                    self._wait_for("trained.npz")
                ran = self._outcome(relay.bytes, memory.alone_mb)
        connected, *times = ran.times
        return replace(ran, times=times, loading_seconds=times[0] - connected)

    def simulation(self) -> Outcome:
        with self._run() as (_, start):
            start("simulation", "python", APP / "apps.py")
            self._wait_for("trained.npz")
            return self._outcome()

    def output_of(self, program: str, *arguments: object) -> str:
        command = [self._bin / "python", APP / program, *arguments]
        return subprocess.check_output(command, env=os.environ | self._settings, text=True)

    @contextmanager
    def _run(self) -> Iterator[tuple[ExitStack, object]]:
        for old in (
            self.folder / "times.txt",
            self.folder / "trained.npz",
            *self.folder.glob("*.log"),
        ):
            old.unlink(missing_ok=True)
        with ExitStack() as stack:

            def start(name: str, program: str, *arguments: object) -> subprocess.Popen:
                settings = self._settings | {"FLWR_HOME": str(self.folder / name)}
                log = self.folder / f"{name}.log"
                return stack.enter_context(
                    running([self._bin / program, *arguments], log, settings)
                )

            yield stack, start

    def _wait_for(self, name: str) -> None:
        deadline = time.monotonic() + 1800
        while not (self.folder / name).exists():
            logs = self.folder.glob("*.log")
            if (
                failed := [log for log in logs if "Traceback" in log.read_text()]
            ) or time.monotonic() > deadline:
                raise RuntimeError(f"Flower failed: {[log.read_text()[-3000:] for log in failed]}")
            time.sleep(0.5)

    def _outcome(self, link_bytes: int = 0, peak_mb: float = 0.0) -> Outcome:
        times = list(map(float, (self.folder / "times.txt").read_text().split()))
        return Outcome(times, dict(np.load(self.folder / "trained.npz")), link_bytes, peak_mb)
