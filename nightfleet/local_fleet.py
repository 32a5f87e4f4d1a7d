"""A real fleet on one machine: a coordinator, its broker and agents, each its own process."""

import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from coordinator.home.folder import Home as CoordinatorHome
from coordinator.home.settings import LOOPBACK, new_settings
from coordinator.members import invites
from edge_agent.home.folder import Home as AgentHome
from edge_agent.home.settings import SETTINGS_FILE
from edge_agent.records.ingesting import ingest
from edge_agent.uplink.joining import join
from firmware_profiles.profile import DEFAULT_PROFILE, find_profile
from nightfleet_core.errors import Refusal
from nightfleet_core.processes import last_words, start_child, stop_children
from nightfleet_core.protocol.names import file_name_of
from nightfleet_core.tables.options import ReadOptions

START_SECONDS = 120

_ON_A_LAPTOP = """[conditions]
train_on_battery = true
least_battery_percent = 0
highest_temperature_c = 150
"""

# -P keeps a folder such as ./coordinator from being taken for the package of that name.
NIGHTFLEET = (sys.executable, "-P", "-m", "nightfleet")


class LocalFleet:
    """A coordinator and its agents as real processes, which stop at the end of a `with` block."""

    def __init__(self, folder: Path, broker: str = "auto", listen: str = LOOPBACK) -> None:
        mqtt_port, http_port = free_ports(2)
        settings = new_settings(None, listen, mqtt_port, http_port, broker)
        self.folder = folder
        self.coordinator = CoordinatorHome.create(folder / "coordinator", settings)
        self.agents: dict[str, AgentHome] = {}
        self.processes: dict[Path, subprocess.Popen[bytes]] = {}  # by home

    def __enter__(self) -> "LocalFleet":
        self.start_coordinator()
        return self

    def __exit__(self, *_: object) -> None:
        stop_children(self.processes.values())

    def start_coordinator(self, nightfleet: Sequence[str | Path] = NIGHTFLEET) -> None:
        self._start(self.coordinator.folder, [*nightfleet, "coordinator", "run"])

    def stop_coordinator(self) -> None:
        stop_children([self.processes.pop(self.coordinator.folder)])

    def add_device(
        self, name: str, task: str, files: Sequence[Path], profile: str = DEFAULT_PROFILE
    ) -> AgentHome:
        self._wait_for_port(self.coordinator.settings.http.port)
        self.agents[name] = home = join(
            self.folder / "devices" / file_name_of(name),
            invites.invite(self.coordinator, name, time.time()),
            find_profile(profile),
        )
        (home.folder / SETTINGS_FILE).write_text(_ON_A_LAPTOP)
        ingest(home, task, files, ReadOptions())
        return home

    def start_agent(self, name: str, nightfleet: Sequence[str | Path] = NIGHTFLEET) -> None:
        self._start(self.agents[name].folder, [*nightfleet, "agent", "run", "--api-port", "0"])

    def stop_agent(self, name: str) -> None:
        stop_children([self.processes.pop(self.agents[name].folder)])

    def pid_of(self, name: str) -> int:
        return self.processes[self.agents[name].folder].pid

    def wait_until_connected(self) -> None:
        store, deadline = self.coordinator.store(), time.monotonic() + START_SECONDS
        while absent := [each.name for each in store.devices() if not each.connected]:
            self._pause(deadline, f"These agents did not connect: {', '.join(absent)}")

    def _start(self, home: Path, command: Sequence[str | Path]) -> None:
        self.processes[home] = start_child([*command, "--home", home], home / "log.txt")

    def _wait_for_port(self, port: int) -> None:
        deadline = time.monotonic() + START_SECONDS
        while True:
            with socket.socket() as probe:
                if probe.connect_ex((self.coordinator.settings.listen, port)) == 0:
                    return
            self._pause(deadline, "The coordinator did not start")

    def _pause(self, deadline: float, complaint: str) -> None:
        for home, process in self.processes.items():
            if process.poll() is not None:
                raise Refusal(f"The program in {home} stopped. {last_words(home / 'log.txt')}")
        if time.monotonic() > deadline:
            raise Refusal(f"{complaint}. See log.txt in each folder under {self.folder}.")
        time.sleep(0.1)


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        listeners = [held.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]
