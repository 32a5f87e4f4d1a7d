"""The coordinator's folder."""

import errno
import shlex
import socket
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from coordinator.home.authority import Authority, finish_swap
from coordinator.home.database import Store
from coordinator.home.settings import Settings, Watching
from nightfleet_core.errors import Refusal, explain
from nightfleet_core.storage.blobs import FolderBlobs, write_atomically
from nightfleet_core.storage.database import DatabaseRefusal
from nightfleet_core.storage.faults import describe_fault, is_damage
from nightfleet_core.trust.login import Login
from nightfleet_core.trust.tls import Credentials

SETTINGS_FILE, DATABASE_FILE = "coordinator.json", "coordinator.db"
_WATCHING_FILE = "webhook.json"

RESTORE = (
    "Devices go on serving. Move the folder aside, and put a backup in its place: "
    "nightfleet coordinator restore FILE"
)

_BIND_ERRORS: dict[int | None, tuple[str, str]] = {
    errno.EADDRINUSE: ("the port is in use", "Stop the program that uses it, or change the port"),
    errno.EADDRNOTAVAIL: ("this machine has no such address", 'Change "listen"'),
    errno.EACCES: ("only root may use that port", "Choose one above 1023"),
}


@dataclass(frozen=True)
class Home:
    """The coordinator's folder, and the way to each thing in it."""

    folder: Path
    settings: Settings

    @classmethod
    def open(cls, folder: Path) -> "Home":
        path = folder / SETTINGS_FILE
        if not path.exists():
            raise Refusal(
                f"There is no coordinator in {folder}. Give its folder with --home, or make one: "
                f"nightfleet coordinator init --home {shlex.quote(str(folder))}"
            )
        finish_swap(folder)
        try:
            return cls(folder, Settings.model_validate_json(path.read_bytes()))
        except ValidationError as error:
            raise Refusal(f"{path} is wrong; mend it by hand. {explain(error)}") from error

    @classmethod
    def create(cls, folder: Path, settings: Settings, login: Login | None = None) -> "Home":
        path = folder / SETTINGS_FILE
        if path.exists():
            raise Refusal(
                f"There is a coordinator in {folder} already, and it is unchanged. "
                "To change its name or ports, see `nightfleet coordinator move`. For a new fleet, "
                "use another --home."
            )
        if (folder / "device.json").exists():
            raise Refusal(f"{folder} is an agent's folder. Give another --home.")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        home = cls(folder, settings)
        home.store()
        Authority.create(home.credentials, settings.fleet, settings.http.host)
        if login is not None:
            login.save(home.credentials.broker_login)
        return home.change_settings(settings)

    def change_settings(self, settings: Settings) -> "Home":
        text = settings.model_dump_json(indent=2) + "\n"
        write_atomically(self.folder / SETTINGS_FILE, text.encode())
        return Home(self.folder, settings)

    @property
    def credentials(self) -> Credentials:
        return Credentials(self.folder / "keys")

    def watching(self) -> Watching:
        path = self.credentials.folder / _WATCHING_FILE
        try:
            return Watching.model_validate_json(path.read_bytes() if path.exists() else "{}")
        except ValidationError as error:
            raise Refusal(f"{path} is wrong; delete it. {explain(error)}") from error

    def watch(self, watching: Watching) -> None:
        write_atomically(
            self.credentials.folder / _WATCHING_FILE, watching.model_dump_json().encode()
        )

    def listen(self, port: int, purpose: str) -> socket.socket:
        """Take a port, or say why it cannot be had."""
        address = self.settings.listen
        try:
            family = socket.AF_INET6 if ":" in address else socket.AF_INET
            return socket.create_server((address, port), family=family, backlog=1024)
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
