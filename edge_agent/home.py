"""The agent's folder."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError
from sqlite_utils import Database

from edge_agent.identity import IDENTITY_FILE, Identity
from edge_agent.store import Store
from nightfleet_core.errors import Refusal, explain
from nightfleet_core.plugins import AnyTask, find_task, installed
from nightfleet_core.protocol.addresses import Endpoint
from nightfleet_core.protocol.names import file_name_of
from nightfleet_core.storage.blobs import FolderBlobs, write_atomically
from nightfleet_core.storage.database import open_database
from nightfleet_core.storage.lock import is_running
from nightfleet_core.terms import Holdings
from nightfleet_core.values import Value

_ACTIVITY_FILE = "activity.json"


class Activity(Value):
    """What a running agent leaves for the commands that ask after it."""

    api: Endpoint
    connected: bool = False
    doing: str = "idle"


@dataclass(frozen=True)
class Home:
    folder: Path
    identity: Identity

    @classmethod
    def open(cls, folder: Path) -> "Home":
        path = folder / IDENTITY_FILE
        if not path.exists():
            raise Refusal(
                f"No device has joined a fleet in {folder}. Give its folder with --home, or join: "
                f"nightfleet agent join INVITE --home {folder}"
            )
        try:
            return cls(folder, Identity.model_validate_json(path.read_bytes()))
        except ValidationError as error:
            raise Refusal(f"{path} is wrong; mend it by hand. {explain(error)}") from error

    def store(self) -> Store:
        return Store(self.folder / "agent.db")

    def blobs(self) -> FolderBlobs:
        return FolderBlobs(self.folder / "files")

    def records(self, task: AnyTask | type[AnyTask]) -> Database:
        """Each task has its own database, so that a long import never holds up a night."""
        (self.folder / "records").mkdir(mode=0o700, exist_ok=True)
        return open_database(self._records_file(task.name), task.migrations)

    def holdings(self) -> dict[str, Holdings]:
        held = {}
        for name in installed("task"):
            if self._records_file(name).exists():
                task = find_task(name)
                with self.records(task) as db:
                    held[name] = task.holdings(db)
        return {name: each for name, each in held.items() if any(each.counts.values())}

    def model_file(self, job: str) -> Path:
        return self.folder / "models" / f"{file_name_of(job)}.onnx"

    def activity(self) -> Activity | None:
        """None unless an agent runs here."""
        path = self.folder / _ACTIVITY_FILE
        if not is_running(self.folder) or not path.exists():
            return None
        return Activity.model_validate_json(path.read_bytes())

    def note_activity(self, activity: Activity) -> None:
        write_atomically(self.folder / _ACTIVITY_FILE, activity.model_dump_json().encode())

    def note_import(self) -> None:
        """Tell a running agent that there are new records."""
        (self.folder / "records" / "imported").touch()

    def last_import(self) -> int:
        mark = self.folder / "records" / "imported"
        return mark.stat().st_mtime_ns if mark.exists() else 0

    def _records_file(self, task: str) -> Path:
        return self.folder / "records" / f"{file_name_of(task)}.db"
