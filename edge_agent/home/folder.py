"""The agent's folder: who the device is, and where its keys, records and models lie."""

import shlex
import shutil
import sqlite3
import threading
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import ValidationError
from sqlite_utils import Database

from edge_agent.home.database import Store
from edge_agent.home.events import Events, RecordsChanged
from edge_agent.home.settings import SETTINGS_FILE, SettingsFile
from edge_agent.home.status_note import IMPORT_MARK, STATUS_FILE, read_note
from firmware_profiles.profile import Profile
from nightfleet_core.errors import Refusal, explain
from nightfleet_core.plugins import AnyTask, find_task, installed
from nightfleet_core.protocol.addresses import BrokerAddress, HostPort
from nightfleet_core.protocol.names import file_name_of
from nightfleet_core.storage.blobs import FolderBlobs, write_atomically
from nightfleet_core.storage.database import DatabaseRefusal, open_database
from nightfleet_core.storage.faults import is_damage
from nightfleet_core.storage.owner import make_folder, touch
from nightfleet_core.terms import Holdings
from nightfleet_core.trust.tls import Credentials
from nightfleet_core.values import Value

PLACES_FILE = "outputs.json"
IDENTITY_FILE = "device.json"

_DATABASE_FILE = "agent.db"
_SCRATCH = ".scratch-"
_OLDER_SCRATCH = "incoming-" + "[a-z0-9_]" * 8

_changing_identity = threading.Lock()


class Identity(Value):
    """The contents of `device.json`: the device's name, its fleet and its profile."""

    name: str
    fleet: str
    coordinator: HostPort
    broker: BrokerAddress
    profile: Profile
    # The coordinator's last word on where it is or will be, and on its broker.
    told_addresses: tuple[HostPort, ...] = ()
    told_broker: BrokerAddress | None = None

    def as_file(self) -> bytes:
        return self.model_dump_json(indent=2).encode() + b"\n"


class Activity(Value):
    """What a running agent leaves for the commands that ask after it."""

    api: HostPort
    connected: bool = False
    doing: str = "idle"
    notices: tuple[str, ...] = ()
    failing_feeds: tuple[str, ...] = ()


@dataclass(frozen=True)
class Home:
    """The folder of a device that has joined a fleet, and the way to each thing in it."""

    folder: Path
    identity: Identity

    @classmethod
    def open(cls, folder: Path) -> "Home":
        path = folder / IDENTITY_FILE
        if not path.exists():
            raise Refusal(
                f"No device has joined a fleet in {folder}. Give its folder with --home, or join: "
                f"nightfleet agent join INVITE --home {shlex.quote(str(folder))}"
            )
        try:
            return cls(folder, Identity.model_validate_json(path.read_bytes()))
        except ValidationError as error:
            raise Refusal(f"{path} is wrong; mend it by hand. {explain(error)}") from error

    def reread(self) -> "Home":
        """For the addresses, which can change while an agent runs."""
        return Home.open(self.folder)

    def change_identity(self, **changes: object) -> None:
        with _changing_identity:
            before = self.reread().identity
            if (after := before.with_(**changes)) != before:
                write_atomically(self.folder / IDENTITY_FILE, after.as_file())

    @cached_property
    def events(self) -> Events:
        return Events(self.folder)

    def store(self) -> Store:
        return Store(self.folder / _DATABASE_FILE)

    @property
    def credentials(self) -> Credentials:
        return Credentials(self.folder / "keys")

    @property
    def coordinator_certificate(self) -> Path:
        return self.credentials.folder / "coordinator.pem"

    @property
    def report_file(self) -> Path:
        return self.folder / "report.html"

    @property
    def restore_mark(self) -> Path:
        """It lies there until the coordinator has said which households were forgotten since."""
        return self.folder / "restored"

    @property
    def forget_mark(self) -> Path:
        """It lies there until the agent sets about renewing its outputs."""
        return self.folder / "outputs.due"

    def scratch(self) -> TemporaryDirectory[str]:
        """For records on their way in. Only a running agent has any."""
        return TemporaryDirectory(dir=self.folder, prefix=_SCRATCH)

    def drop_leftovers(self) -> None:
        """What an agent leaves behind, above all if it is killed. It may name households."""
        for name in (STATUS_FILE, "activity.json"):  # older versions wrote the second too
            (self.folder / name).unlink(missing_ok=True)
        older = filter(self._is_older_scratch, self.folder.glob(_OLDER_SCRATCH))
        for path in (*self.folder.glob(f"{_SCRATCH}*"), *older):
            shutil.rmtree(path, ignore_errors=True)

    def _is_older_scratch(self, path: Path) -> bool:
        """An owner's own folder, such as `incoming-counters`, may have a name like it."""
        with suppress(OSError):
            names, settings = [each.name for each in path.iterdir()], self.folder / SETTINGS_FILE
            is_named = settings.exists() and path.name.encode() in settings.read_bytes()
            has_messages = len(names) == 1 or all(map(str.isdigit, names))
            return has_messages and not is_named and not path.stat().st_mode & 0o077
        return False

    def settings(self) -> SettingsFile:
        return SettingsFile(self.folder)

    def set_damaged_store_aside(self) -> bool:
        """Whether it was damaged. It holds no record, and the coordinator sends releases again."""
        try:
            self.store().check()
        except (DatabaseRefusal, sqlite3.Error) as error:
            if not is_damage(error):
                raise
            for path in self.folder.glob(f"{_DATABASE_FILE}*"):
                path.replace(path.with_name(f"damaged-{path.name}"))
            return True
        return False

    def blobs(self) -> FolderBlobs:
        return FolderBlobs(self.folder / "files")

    def records(self, task: AnyTask | type[AnyTask]) -> Database:
        """Each task has its own database, so that a long import never holds up a night."""
        make_folder(self.folder / "records")
        return open_database(self.records_file(task.name), task.migrations)

    def task_names(self) -> list[str]:
        """Of the installed tasks for which something has been imported."""
        return [name for name in installed("task") if self.records_file(name).exists()]

    def tasks(self, faults: dict[str, str] | None = None) -> list[type[AnyTask]]:
        """Those for which something has been imported. One that does not load goes in `faults`."""
        found = []
        for name in self.task_names():
            try:
                found.append(find_task(name))
            except Refusal as refusal:
                if faults is None:
                    raise
                faults[f"{name} task"] = str(refusal)[:500]
        return found

    def holdings(self, faults: dict[str, str] | None = None) -> dict[str, Holdings]:
        """A task whose database does not open is left out, and named in `faults`."""
        held = {}
        for task in self.tasks(faults):
            try:
                with self.records(task) as db:
                    held[task.name] = task.holdings(db)
            except (DatabaseRefusal, sqlite3.Error) as error:
                if faults is None:
                    raise
                faults[f"{task.name} records"] = (
                    f"Its records for {task.name} are damaged. Move records/{task.name}.db aside, "
                    "and import them again."
                    if is_damage(error)
                    else f"Its records for {task.name} do not open: {error.__cause__ or error}."
                )
        return {name: each for name, each in held.items() if any(each.counts.values())}

    def model_file(self, job: str) -> Path:
        return self.folder / "models" / f"{file_name_of(job)}.onnx"

    def has_models(self) -> bool:
        return any(self.folder.glob("models/*.onnx"))

    def activity(self) -> Activity | None:
        """None unless an agent runs here."""
        with suppress(KeyError, ValidationError):
            return Activity.model_validate(read_note(self.folder)["activity"])
        return None

    def note_import(self, task: str) -> None:
        """Tell a running agent that the task's records have changed."""
        try:
            make_folder(self.folder / "records")
            touch(self.folder / IMPORT_MARK)
        finally:
            self.events.announce(RecordsChanged(task))

    def note_forgetting(self, task: str) -> None:
        """Earlier answers may name the household."""
        self.report_file.unlink(missing_ok=True)
        with suppress(OSError):
            touch(self.forget_mark)
            self.note_import(task)

    def last_import(self) -> int:
        mark = self.folder / IMPORT_MARK
        return mark.stat().st_mtime_ns if mark.exists() else 0

    def records_file(self, task: str) -> Path:
        return self.folder / "records" / f"{file_name_of(task)}.db"
