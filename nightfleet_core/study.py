"""What `simulate` and `demo` need of a task. Unlike a fleet, they have all the records at hand."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, NamedTuple, TypeVar

from pydantic import Field

from nightfleet_core.models.served import Served
from nightfleet_core.reports.elements import Section
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.task import Task
from nightfleet_core.values import Json, Value

Records = TypeVar("Records")
Tested = TypeVar("Tested")


class Dealing(Value):
    """How records that belong to no device, such as a set of images, are dealt into groups."""

    split: Literal["rotation", "labels", "iid"] = "rotation"
    groups: int = Field(4, ge=1, le=100)  # the true number, which MSCFL is not told
    difference: float = Field(
        1.0, ge=0, le=1
    )  # the share of a device's records that show its group
    drift_every: int | None = Field(None, ge=1)  # rounds, after which some devices change group


class Placement(NamedTuple):
    """A row of groups.csv."""

    round: int
    device: str
    ratio: float
    true_group: int | None
    group: int


@dataclass(frozen=True)
class TrainedFleet(Generic[Records]):
    """What one method's night left on the devices."""

    method: str
    exchanges: bool  # whether the devices also exchange summaries by day
    records: Mapping[str, Records]  # by device, the test period included
    served: Mapping[str, Served]  # by device; one that has no model is missing
    by_round: Mapping[int, Mapping[str, float]]  # held-out metrics after that many rounds
    placements: Sequence[Placement] = ()  # under a method that groups
    ratios: Mapping[str, float] = field(default_factory=dict)  # by device; 0 if it is missing


@dataclass(frozen=True)
class Report:
    figures: Json  # for report.json
    summary: Sequence[str]  # a few lines for the terminal
    sections: Sequence[Section]  # for report.html
    individuals: Sequence[Section] = ()  # added only for synthetic records, or when asked for


class Study(ABC, Generic[Records, Tested]):
    rivals: ClassVar[tuple[str, ...]]  # the methods that a report shows beside the chosen one
    prediction_columns: ClassVar[tuple[str, ...]]
    is_dealt: ClassVar[bool] = False  # by `Dealing`, into a test set of its own and not by dates
    demo_devices: ClassVar[int | None] = None  # where `partition`'s own number is too many
    demo_dealing: ClassVar[Json] = {}
    notes: Sequence[str] = ()  # what `read` left out or set aside

    def __init__(
        self, task: Task[Any, Records], dealing: Dealing | None = None, seed: int = 0
    ) -> None:
        self.task = task
        self.dealing = dealing or Dealing()
        self.seed = seed

    @abstractmethod
    def synthesise(self, folder: Path, seed: int) -> Path:
        """Write synthetic records for the demo, and return what `read` takes."""

    @abstractmethod
    def read(self, data: Path, options: ReadOptions) -> Records: ...

    @abstractmethod
    def default_test_from(self, records: Records) -> date: ...

    @abstractmethod
    def partition(self, records: Records, devices: int | None) -> dict[str, Records]:
        """Deal the records to named devices; None leaves their number to the task."""

    def pool(self, records: Records, devices: int | None) -> Records:
        """All that `partition` deals out, for the one device of the method `central`."""
        return records

    def true_group(self, records: Records) -> int | None:
        """The group into which one device's records were dealt, if they were."""
        return None

    def drift(self, by_device: Mapping[str, Records], round_: int) -> dict[str, Records]:
        """The new records of those devices whose records change just before that round."""
        return {}

    @abstractmethod
    def before(self, records: Records, day: date) -> Records:
        """What `Task.load` would return on a device that had ingested all before that day."""

    @abstractmethod
    def write(self, records: Records, folder: Path) -> list[Path]:
        """Write one device's records as files for `agent ingest`."""

    @abstractmethod
    def sample_question(self, records: Records) -> Mapping[str, str | bytes]:
        """Something to ask a device that holds these records. Bytes stand for a file."""

    @abstractmethod
    def backtest(self, trained: TrainedFleet[Records], test_from: date) -> Tested:
        """Predict the test period with the files that the devices serve."""

    @abstractmethod
    def predictions(self, tested: Tested) -> Iterable[Sequence[str | int | float]]:
        """The rows of predictions.csv."""

    @abstractmethod
    def report(self, chosen: Tested, rivals: Sequence[Tested]) -> Report: ...
