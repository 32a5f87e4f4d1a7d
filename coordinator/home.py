"""The coordinator's folder, and the settings that `coordinator init` writes there."""

import errno
import ipaddress
import secrets
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from coordinator.store import Store
from nightfleet_core.errors import Refusal, explain
from nightfleet_core.protocol.addresses import Endpoint
from nightfleet_core.storage.blobs import FolderBlobs, write_atomically
from nightfleet_core.storage.database import DatabaseRefusal
from nightfleet_core.storage.faults import describe_fault, is_damage
from nightfleet_core.values import Value

LOOPBACK = "127.0.0.1"
HTTP_PORT, MQTT_PORT = 8470, 8471

OwnBroker = Literal["auto", "mosquitto", "embedded"]

SETTINGS_FILE, DATABASE_FILE = "coordinator.json", "coordinator.db"

RESTORE = (
    "Devices go on serving. Move the folder aside, and put a backup in its place: "
    "nightfleet coordinator restore FILE"
)

_BIND_ERRORS: dict[int | None, tuple[str, str]] = {
    errno.EADDRINUSE: ("the port is in use", "Stop the program that uses it, or change the port"),
    errno.EADDRNOTAVAIL: ("this machine has no such address", 'Change "listen"'),
    errno.EACCES: ("only root may use that port", "Choose one above 1023"),
}


class Settings(Value):
    fleet: str  # random, so that fleets can share a broker
    http: Endpoint  # as devices reach it
    mqtt: Endpoint  # likewise
    listen: str  # a cloud machine often cannot bind the name that devices know it by
    broker: OwnBroker | Literal["external"]

    @property
    def listens_beyond_loopback(self) -> bool:
        return not ipaddress.ip_address(self.listen).is_loopback

    def on_this_machine(self, port: int) -> Endpoint:
        everywhere = {"0.0.0.0": LOOPBACK, "::": "::1"}
        return Endpoint(host=everywhere.get(self.listen, self.listen), port=port)


@dataclass(frozen=True)
class Home:
    folder: Path
    settings: Settings

    @classmethod
    def open(cls, folder: Path) -> "Home":
        path = folder / SETTINGS_FILE
        if not path.exists():
            raise Refusal(
                f"There is no coordinator in {folder}. Give its folder with --home, or make one: "
                f"nightfleet coordinator init --home {folder}"
            )
        try:
            return cls(folder, Settings.model_validate_json(path.read_bytes()))
        except ValidationError as error:
            raise Refusal(f"{path} is wrong; mend it by hand. {explain(error)}") from error

    @classmethod
    def create(cls, folder: Path, settings: Settings) -> "Home":
        path = folder / SETTINGS_FILE
        if path.exists():
            raise Refusal(
                f"There is a coordinator in {folder} already, and it is unchanged. "
                f"To move its addresses or ports, edit {path}. For a new fleet, use another --home."
            )
        if (folder / "device.json").exists():
            raise Refusal(f"{folder} is an agent's folder. Give another --home.")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        home = cls(folder, settings)
        home.store()
        write_atomically(path, settings.model_dump_json(indent=2).encode() + b"\n")
        return home

    def listen(self, port: int, purpose: str) -> socket.socket:
        """Take a port, or say why it cannot be had."""
        address = self.settings.listen
        try:
            family = socket.AF_INET6 if ":" in address else socket.AF_INET
            return socket.create_server((address, port), family=family)
        except OSError as error:
            cause, fix = _BIND_ERRORS.get(error.errno, (error.strerror, "Change it"))
            raise Refusal(
                f"Cannot listen for {purpose} on {address}, port {port}: {cause}. "
                f"{fix} in {self.folder / SETTINGS_FILE}."
            ) from error

    def store(self) -> Store:
        if (self.folder / SETTINGS_FILE).exists() and not (self.folder / DATABASE_FILE).exists():
            raise Refusal(f"{self.folder / DATABASE_FILE} is missing. {RESTORE}")
        try:
            return Store(self.folder / DATABASE_FILE)
        except DatabaseRefusal as refusal:
            if not is_damage(refusal):
                raise
            raise Refusal(f"{describe_fault(refusal, self.folder)} {RESTORE}") from refusal

    def blobs(self) -> FolderBlobs:
        return FolderBlobs(self.folder / "files")


def new_settings(
    host: str | None, listen: str | None, mqtt_port: int, http_port: int, broker: str
) -> Settings:
    """`broker` is a kind of broker to start, or `mqtt://HOST:PORT` of one that runs already."""
    try:
        address = ipaddress.ip_address(LOOPBACK if listen in (None, "localhost") else str(listen))
    except ValueError as error:
        raise Refusal(
            f'--listen takes an IP address of this machine, such as 0.0.0.0, and not "{listen}". '
            "The name that devices use goes in --host."
        ) from error
    host = host or (socket.getfqdn() if address.is_unspecified else str(address))
    mqtt: dict[str, object] = {"host": host, "port": mqtt_port}
    if broker.startswith("mqtt://"):
        name, _, port = broker.removeprefix("mqtt://").rstrip("/").rpartition(":")
        mqtt = {"host": name.strip("[]") or port, "port": port if name else 1883}
        broker = "external"
    elif broker not in ("auto", "mosquitto", "embedded"):
        raise Refusal(
            f'--broker takes auto, mosquitto, embedded or mqtt://HOST:PORT, not "{broker}".'
        )
    elif mqtt_port == http_port:
        raise Refusal(f"--mqtt-port and --http-port are both {mqtt_port}. Give each its own.")
    try:
        return Settings.model_validate(
            {
                "fleet": secrets.token_hex(6),
                "http": {"host": host, "port": http_port},
                "mqtt": mqtt,
                "listen": str(address),
                "broker": broker,
            }
        )
    except ValidationError as error:
        raise Refusal(
            f"A host is a bare name or IP address, and a port a number. {explain(error)}"
        ) from error
