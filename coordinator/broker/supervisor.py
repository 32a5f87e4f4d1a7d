"""Starts Mosquitto or the embedded broker, and starts it again when it dies."""

import logging
import resource
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from coordinator.broker.mosquitto import configure, find_mosquitto
from coordinator.home.authority import Authority
from coordinator.home.folder import Home
from coordinator.members.members import revoked_addresses
from nightfleet_core.errors import Refusal
from nightfleet_core.processes import empty_log, last_words, start_child, stop_children
from nightfleet_core.protocol.addresses import HostPort
from nightfleet_core.storage.blobs import write_atomically
from nightfleet_core.trust import keys

log = logging.getLogger(__name__)

START_SECONDS = 60
RESTART_SECONDS = 2.0
MAX_LOG_BYTES = 2**20

_APPARMOR = (
    " Where AppArmor confines Mosquitto, as on Ubuntu, it reads only /etc/mosquitto. Let it read "
    "the coordinator's folder too, in /etc/apparmor.d/local/mosquitto."
)


class Broker:
    """The coordinator's own MQTT broker, run as a child process and restarted if it stops."""

    def __init__(self, home: Home) -> None:
        settings = home.settings
        self.address = settings.broker_from_here
        self._revocation_list = home.folder / "revoked.pem"
        self._revoked: list[str] = []
        self._home = home
        self._log = home.folder / "broker.log"
        self._command: list[str | Path] = []
        self._process: subprocess.Popen[bytes] | None = None
        self._started_at = 0.0
        mosquitto = find_mosquitto() if settings.broker in ("auto", "mosquitto") else None
        if settings.broker == "external":
            self.kind = "external"
        elif mosquitto is not None:
            configuration = configure(home, self._revocation_list)
            self.kind, self._command = "Mosquitto", [mosquitto, "-c", configuration]
        elif settings.broker == "mosquitto":
            raise Refusal(
                "Mosquitto is not installed. Install it (on Debian: apt install mosquitto), "
                'or choose the broker "embedded".'
            )
        else:
            self._choose_embedded()

    def __enter__(self) -> "Broker":
        if not self._command:
            if not _accepts(self.address):
                raise Refusal(
                    f"No broker answers at {self.address}. Start it, or mend "
                    f'"mqtt" in {self._home.folder / "coordinator.json"}.'
                )
            return self
        self._home.listen(self.address.port, "MQTT").close()
        self._write_revocations(revoked_addresses(self._home.store()))
        _allow_many_connections()
        fault = self._fault_at_start()
        if fault and self.kind == "Mosquitto" and self._home.settings.broker == "auto":
            log.warning("%s The embedded broker takes its place.", fault)
            self._choose_embedded()
            fault = self._fault_at_start()
        if fault:
            raise Refusal(fault)
        return self

    def __exit__(self, *_: object) -> None:
        stop_children([self._process] if self._process else [])

    def shut_out(self, addresses: list[str]) -> None:
        """A broker checks a certificate only at the handshake, so all must connect anew."""
        if self._process is not None and addresses != self._revoked:
            self._write_revocations(addresses)
            log.info("A key was revoked, so the broker starts again without it.")
            stop_children([self._process])
            self._start()

    def supervise(self) -> None:
        if self._process is None:
            return
        if self._process.poll() is None:
            with suppress(FileNotFoundError):
                if self._log.stat().st_size > MAX_LOG_BYTES:
                    empty_log(self._log)
        elif time.monotonic() > self._started_at + RESTART_SECONDS:
            log.warning("The broker stopped, and is started again. %s", last_words(self._log))
            self._start()

    def _choose_embedded(self) -> None:
        settings, module = self._home.settings, "coordinator.broker.embedded"
        arguments = settings.listen, str(settings.mqtt.port), settings.fleet
        files = self._home.credentials.folder, self._revocation_list
        self.kind = "embedded (amqtt)"
        self._command = [sys.executable, "-P", "-m", module, *arguments, *files]

    def _fault_at_start(self) -> str | None:
        process = self._start()
        while not _accepts(self.address):
            if process.poll() is not None or time.monotonic() > self._started_at + START_SECONDS:
                self.__exit__()
                words = last_words(self._log)
                hint = _APPARMOR if "Unable to open config file" in words else ""
                return f"The broker, {self.kind}, did not start. {words}{hint}"
            time.sleep(0.05)
        return None

    def _write_revocations(self, addresses: list[str]) -> None:
        # By its heading we see that it is unchanged, and so can start on a full disk.
        signer = keys.fingerprint(keys.load_certificate(self._home.credentials.authority))
        path, heading = self._revocation_list, f"{signer} revoked: {' '.join(addresses)}\n".encode()
        if not path.exists() or not path.read_bytes().startswith(heading):
            signed = Authority(self._home.credentials).revocation_list(addresses)
            write_atomically(path, heading + signed)
        self._revoked = addresses

    def _start(self) -> subprocess.Popen[bytes]:
        self._process, self._started_at = start_child(self._command, self._log), time.monotonic()
        return self._process


def _allow_many_connections() -> None:
    """The usual limit of 1,024 open files would turn the thousandth device away."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 2**17), most))


def _accepts(address: HostPort) -> bool:
    try:
        socket.create_connection((address.host, address.port), timeout=5).close()
    except OSError:
        return False
    return True
