"""Starts Mosquitto or the embedded broker, and starts it again when it dies."""

import logging
import os
import pwd
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from coordinator.home import Home, Settings
from nightfleet_core.errors import Refusal
from nightfleet_core.processes import last_words, start_child, stop_children
from nightfleet_core.protocol.addresses import Endpoint
from nightfleet_core.storage.blobs import write_if_changed

log = logging.getLogger(__name__)

START_SECONDS = 60
RESTART_SECONDS = 2.0
MAX_LOG_BYTES = 2**20


def find_mosquitto() -> str | None:
    # Debian puts it in /usr/sbin, which only root has on the path.
    return shutil.which("mosquitto") or shutil.which("mosquitto", path="/usr/sbin:/usr/local/sbin")


def mosquitto_configuration(settings: Settings) -> str:
    lines = [
        "# Written at each start of the coordinator.",
        f"listener {settings.mqtt.port} {settings.listen}",
        "allow_anonymous true",
        "persistence false",
        "set_tcp_nodelay true",
        "log_dest stderr",
        "log_type error",
        "log_type warning",
        "connection_messages false",
    ]
    if os.geteuid() == 0:
        # Else it changes its user, and with that forgets to die with the coordinator.
        lines.append(f"user {pwd.getpwuid(0).pw_name}")
    return "\n".join(lines) + "\n"


class Broker:
    def __init__(self, home: Home) -> None:
        settings = home.settings
        self.endpoint = settings.on_this_machine(settings.mqtt.port)
        self._home = home
        self._log = home.folder / "broker.log"
        self._command: list[str | Path] = []
        self._process: subprocess.Popen[bytes] | None = None
        self._started_at = 0.0
        mosquitto = find_mosquitto() if settings.broker in ("auto", "mosquitto") else None
        if settings.broker == "external":
            self.kind, self.endpoint = "external", settings.mqtt
        elif mosquitto is not None:
            configuration = home.folder / "mosquitto.conf"
            write_if_changed(configuration, mosquitto_configuration(settings).encode())
            self.kind, self._command = "Mosquitto", [mosquitto, "-c", configuration]
        elif settings.broker == "mosquitto":
            raise Refusal(
                "Mosquitto is not installed. Install it (on Debian: apt install mosquitto), "
                'or choose the broker "embedded".'
            )
        else:
            self.kind = "embedded (amqtt)"
            module = "coordinator.broker.embedded"
            port = str(settings.mqtt.port)
            self._command = [sys.executable, "-P", "-m", module, settings.listen, port]

    def __enter__(self) -> "Broker":
        if not self._command:
            if not _accepts(self.endpoint):
                raise Refusal(
                    f"No broker answers at {self.endpoint}. Start it, or mend "
                    f'"mqtt" in {self._home.folder / "coordinator.json"}.'
                )
            return self
        self._home.listen(self.endpoint.port, "MQTT").close()
        process = self._start()
        while not _accepts(self.endpoint):
            if process.poll() is not None or time.monotonic() > self._started_at + START_SECONDS:
                self.__exit__()
                raise Refusal(f"The broker, {self.kind}, did not start. {last_words(self._log)}")
            time.sleep(0.05)
        return self

    def __exit__(self, *_: object) -> None:
        stop_children([self._process] if self._process else [])

    def supervise(self) -> None:
        if self._process is None:
            return
        if self._process.poll() is None:
            with suppress(FileNotFoundError):
                if self._log.stat().st_size > MAX_LOG_BYTES:
                    os.truncate(self._log, 0)
        elif time.monotonic() > self._started_at + RESTART_SECONDS:
            log.warning("The broker stopped, and is started again. %s", last_words(self._log))
            self._start()

    def _start(self) -> subprocess.Popen[bytes]:
        self._process, self._started_at = start_child(self._command, self._log), time.monotonic()
        return self._process


def _accepts(endpoint: Endpoint) -> bool:
    try:
        socket.create_connection((endpoint.host, endpoint.port), timeout=5).close()
    except OSError:
        return False
    return True
