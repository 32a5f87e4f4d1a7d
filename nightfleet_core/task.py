"""What a task supplies. This half runs on devices, so it imports neither torch nor onnx.

The other two halves are named, not imported: the torch model by `Task.blueprint`, and what
`simulate` and `demo` need by `Task.study`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import ClassVar, Generic, TypeVar

import numpy as np
from pydantic import ConfigDict, model_validator
from sqlite_utils import Database, Migrations

from nightfleet_core.day.alarms import Watching
from nightfleet_core.day.choice import NAMES, Model
from nightfleet_core.day.outputs import Departure, Sensor
from nightfleet_core.errors import Refusal
from nightfleet_core.footprint import Footprint, Usage
from nightfleet_core.methods.optimiser import Recipe
from nightfleet_core.models.graphs import PEERS, Blueprint, Layout
from nightfleet_core.models.scaling import PortScale
from nightfleet_core.models.served import Rule, Served
from nightfleet_core.privacy.floor import LEAST_CROWD
from nightfleet_core.records.imports import scratch
from nightfleet_core.records.upkeep import Doubt, Upkeep
from nightfleet_core.reports.elements import Headlines, Section
from nightfleet_core.seeds import Rng
from nightfleet_core.storage.database import transaction
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.task_settings import ADDED_LATER as ADDED_LATER
from nightfleet_core.task_settings import FILE_OR_CODE as FILE_OR_CODE
from nightfleet_core.task_settings import TaskSettings as TaskSettings
from nightfleet_core.terms import UNDATED, Agreement, Holdings, Offer, Terms
from nightfleet_core.values import Array, Arrays, Json, Value

ROUTE = "route"  # a question that is no task's, and stands where a task's name does
MAX_FILE_BYTES = 24 * 2**20  # in a question


class Question(Value):
    """What a device is asked: each field is an option of `agent predict` and of the local API.

    One field may be `StrictBytes`, for the content of a file. The command reads that file itself,
    and the API takes it as the body of a POST: the agent never opens a path that it is sent.
    """

    model_config = ConfigDict(extra="forbid")

    @classmethod
    def file_field(cls) -> str | None:
        fields = cls.model_fields.items()
        return next((name for name, field in fields if field.annotation is bytes), None)

    @model_validator(mode="before")
    @classmethod
    def _has_its_file(cls, given: object) -> object:
        name = cls.file_field()
        is_missing = isinstance(given, Mapping) and name not in given
        if name and is_missing and cls.model_fields[name].is_required():
            raise ValueError(f"Give --{name.replace('_', '-')}, or send a file as a POST's body.")
        return given


class Answer(Value):
    """What a device says to a question. Its fields are the JSON of `agent predict`."""

    release: int
    # The agent fills these in.
    model: Model = "fleet"
    why_model: str = ""

    @abstractmethod
    def in_words(self) -> str:
        """The answer as `agent predict` prints it."""

    def in_full(self) -> str:
        """With a line on the model, unless that is the fleet's."""
        model = f"\nThe device serves {NAMES[self.model]}. {self.why_model}"
        return self.in_words() + model * (self.model != "fleet")


@dataclass(frozen=True)
class Inspection:
    """What `inspect` tells of a file."""

    facts: Json  # for `inspect --json`
    notes: Sequence[str]  # how the file was read, and what was left out
    doubts: Sequence[Doubt] = ()  # what a device that held just this file would set aside


@dataclass(frozen=True)
class Ingested:
    """What the import of one file added to a device."""

    kind: str  # what the file held, such as "events"
    added: int
    known: int  # rows that the device already had
    notes: Sequence[str]
    replaced: int = 0  # known rows that now have this file's values


@dataclass(frozen=True)
class PeerSum:
    """The other devices' summaries for one forecast, added up."""

    total: Array | None  # flat, as it travels
    devices: int
    why_alone: str = ""


# Takes a key that names the moment to summarise, and waits for the peers until a deadline.
AskPeers = Callable[[str], PeerSum]


@dataclass(frozen=True)
class RoundCost:
    """What one round with exchanges asks of a device's link."""

    steps: int
    summary_bytes: int
    weight_bytes: int
    summaries: int = 0  # in an exchange, if their size depends on the night's terms

    def under(self, layout: Layout) -> "RoundCost":
        if not self.summaries:
            return self
        numbers = math.prod(int(size) for size in layout.inputs[PEERS].shape[1:])
        return replace(self, summary_bytes=4 * self.summaries * numbers)


class Dataset(ABC):
    """One device's examples for one night. A batch holds the model's inputs and targets."""

    examples: int  # how much this device weighs in an average
    steps: int  # how many batches a round has
    rows: Sequence[str] = ()  # what each row of a private weight belongs to

    @abstractmethod
    def batches(self, own: Rng, shared: Rng) -> Iterator[Arrays]:
        """One round's training batches. `shared` gives the same numbers on every device."""

    def recent(self, rng: Rng) -> Iterator[Arrays]:
        """One pass over the newest training records, from which a signature is taken."""
        return self.batches(rng, rng)

    def people(self) -> Iterator[Arrays]:
        """One batch for each person of a private dataset, whose `examples` count people.

        Nothing in a person's batch may depend on another person's records.
        """
        raise NotImplementedError

    @abstractmethod
    def held_out(self) -> Iterator[Arrays]:
        """Batches of the records that no night has trained on."""

    @abstractmethod
    def baseline(self, batch: Arrays) -> Arrays:
        """The outputs of the task's simple rule, which a job's first candidate must match."""

    @abstractmethod
    def measure(self, batch: Arrays, outputs: Arrays) -> Arrays:
        """Each metric for each example, NaN where it does not apply. Only means leave the device.

        `loss` must be among them, with one value for each example: it decides on a release.
        """

    def clusters(self) -> Sequence[Array]:
        """Which held-out losses err together: for each way, such as by day, a label for each.

        Without any, they count as ten runs of neighbours.
        """
        return ()

    def notes(self, measures: Arrays) -> Json:
        """What to keep with a release on this device, from its measures on `held_out`."""
        return {}

    def calibrate(self, run: Callable[[Arrays], Arrays]) -> Json:
        """More notes, such as thresholds, for which it may `run` the candidate on any records."""
        return {}


EXAMPLE_KEYS = "example keys"
TOO_FEW_FEATURES = "It has had time for the features of too few examples, and will go on with them."


@dataclass(frozen=True)
class Keyed:
    """A night's examples by their keys, under which a device keeps their features."""

    keys: Array  # each a hash of all that its inputs are made from; the most wanted come first
    inputs_of: Callable[[int], Arrays | None]  # by key, as a batch of one; None if it is gone
    # Of the examples with these keys. Its batches hold `EXAMPLE_KEYS`, and need no inputs.
    dataset_of: Callable[[Array], Dataset]


def joined(batches: Iterable[Arrays]) -> Arrays:
    """Put batches with the same names end to end."""
    parts = list(batches)
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


Settings = TypeVar("Settings", bound=TaskSettings)
Records = TypeVar("Records")


class Task(ABC, Generic[Settings, Records]):
    """What a fleet learns: how records are stored, become examples, and answer questions.

    Hooks raise `Refusal` for what a person can mend. What `offer` and `dataset` raise is sent to
    the coordinator, so it names no one and no place.
    """

    name: ClassVar[str]
    version: ClassVar[int] = 1  # agents and the coordinator must agree on it
    default_method: ClassVar[str] = "fedavg"
    default_rounds: ClassVar[int] = 10
    settings_type: ClassVar[type[TaskSettings]] = TaskSettings
    question_type: ClassVar[type[Question]]
    migrations: ClassVar[Migrations]  # of the database that holds this task's records
    study: ClassVar[str] = ""  # "package.module:Class", the `Study` for `simulate` and `demo`
    protects: ClassVar[str | None] = None  # whom a private job protects, such as "a resident"
    # Who must be many in a sum, such as "residents". It is a key of its `Holdings.counts` too.
    crowd_of: ClassVar[str | None] = None
    has_fixed_model: ClassVar[bool] = False  # whether `blueprint` reads nothing of its terms
    takes_folders: ClassVar[bool] = False  # whether `ingest` reads a folder as one import
    rule_in_words: ClassVar[str] = "the task's baseline"  # its simple rule, for the scorecard
    scores_answers: ClassVar[bool] = False  # whether `keep_score` is handed what was answered
    # Whether live messages of one shape mean the same as the rows of one file, which is faster.
    joins_messages: ClassVar[bool] = False
    upkeep: ClassVar[Upkeep] = Upkeep()  # how its records are doubted and taken back

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    # Records

    @classmethod
    @contextmanager
    def in_scratch(cls, file: Path, options: ReadOptions) -> Iterator[tuple[Database, Ingested]]:
        """A passing database with just this file in it, as a new device would hold it."""
        with closing(scratch(cls.migrations)) as db, transaction(db):
            yield db, cls.ingest(db, file, options)

    @classmethod
    def inspect(cls, file: Path, options: ReadOptions) -> Inspection:
        """Tell what a file holds, without keeping it: by default, the holdings that it makes."""
        with cls.in_scratch(file, options) as (db, ingested):
            facts = {**cls.holdings(db).counts, "repeats": ingested.known}
            return Inspection(facts, ingested.notes, cls.upkeep.doubts(db))

    @classmethod
    @abstractmethod
    def ingest(cls, db: Database, file: Path, options: ReadOptions) -> Ingested:
        """Add the file's new records. The caller holds the transaction."""

    @classmethod
    def ingest_live(cls, db: Database, file: Path, options: ReadOptions) -> Ingested:
        """Add a live message, which is too short to check against itself and nobody inspects."""
        return cls.ingest(db, file, options)

    @classmethod
    @abstractmethod
    def holdings(cls, db: Database) -> Holdings:
        """Count the stored records, for `agent status` and for the coordinator."""

    @classmethod
    def drop_old(cls, db: Database, keep_days: int) -> int:
        """Keep the newest days that have records, and return how many records went.

        Days whose records are set aside do not count, so a mistyped year deletes nothing real.
        """
        return 0

    @classmethod
    def forget(cls, db: Database, household: str) -> int:
        """Erase a household and keep it from coming back. Return how many records went.

        A task that knows villages also takes the keyword `village`.
        """
        return 0

    @abstractmethod
    def load(self, db: Database) -> Records:
        """The records that a night needs. They may read more from `db`, which stays open."""

    # By night

    def has_pretrained_start(self) -> bool:
        """Whether weights that train are pretrained, so that no method may draw them anew."""
        return False

    def checked_settings(self) -> Settings:
        """The settings as a new job keeps them, once all that they name has been found."""
        return self.settings

    def offer(self, records: Records) -> Offer:
        """Tell the coordinator what this device brings to a night, or refuse to take part."""
        return Offer(first=UNDATED, last=UNDATED)

    def crowd(self, records: Records) -> int:
        """How many of `crowd_of` a night would learn from. Without any, only devices count."""
        return LEAST_CROWD

    def agree(self, offers: Mapping[str, Offer]) -> Agreement:
        """Settle a night's terms on the coordinator, whatever the order of the offers."""
        return Agreement()

    def carry_over(self, agreed: Json, released: Json) -> Json:
        """The terms' details, given the current release's, which also suit absent devices."""
        return agreed

    @abstractmethod
    def blueprint(self, terms: Terms) -> Blueprint:
        """Name the torch model for these terms, without importing it."""

    def private_blueprint(self, terms: Terms) -> Blueprint:
        """The model of a job under differential privacy, where few weights mean little noise."""
        return self.blueprint(terms)

    def recipe(self) -> Recipe:
        """The optimiser and its settings, of which a job may change some."""
        return Recipe(rate=0.01, weight_decay=0.01)

    @abstractmethod
    def dataset(self, records: Records, terms: Terms) -> Dataset:
        """Make one device's records into the examples of a night."""

    def keyed(self, records: Records, terms: Terms, layout: Layout) -> Keyed | None:
        """In place of `dataset`, for a model with `features`. `upkeep.keys` goes with it.

        Without it, an example's features are known by its inputs, and kept for one night.
        """
        return None

    def private_dataset(self, records: Records, terms: Terms) -> Dataset:
        """The examples of a private job, by person, for a task that `protects` someone."""
        raise Refusal(f"The task {self.name} has no private training.")

    def usage(self, examples: int | None, details: Json) -> Usage:
        """How a night uses the model on the device that offers these, or on a typical one."""
        return Usage.of_one_pass(examples)

    def footprint(self, ratio: float, examples: int | None, details: Json) -> Footprint | None:
        """What a night costs that device, in place of what `usage` and the model's graphs give."""
        return None

    def typical_details(self) -> Json:
        """Of the terms of a typical night, whose model `profile show` is for."""
        return {}

    def round_cost(self) -> RoundCost | None:
        """What a round's exchanges ask of a device's link, or None if the model has none."""
        return None

    def cautions(self, holdings: Mapping[str, Holdings]) -> list[str]:
        """What an operator should know before these devices start to exchange."""
        return []

    # By day

    def simple_rule(self, terms: Terms) -> Rule | None:
        """What a device serves where every model is worse: all outputs, from the inputs alone.

        Without it, `Dataset.baseline` is served if that gives every example the same outputs.
        """
        return None

    def metadata(self, terms: Terms) -> dict[str, str]:
        """What a program without nightfleet needs, to use a release's ONNX file."""
        return {}

    def scales(self, terms: Terms, records: Records | None) -> dict[str, PortScale]:
        """How the model's inputs and outputs are scaled, for `release export --fold-scaling`.

        `records` are those of `--scale-by`, for a task whose scales stay on the devices.
        """
        raise Refusal(f"The task {self.name} has no scaling to fold in. Leave out --fold-scaling.")

    @abstractmethod
    def predict(
        self, db: Database, served: Served, question: Question, ask_peers: AskPeers
    ) -> Answer:
        """Answer a question with the release that this device serves."""

    def departures(
        self, db: Database, served: Served, question: Question, day: date
    ) -> Iterable[Departure]:
        """Whom to remind on that day, of those that the question takes in."""
        raise Refusal(f"The task {self.name} predicts no departures.")

    def sensors(self, db: Database, ask: Callable[[Json], Answer]) -> Iterable[Sensor]:
        """The figures for Home Assistant. `ask` takes a question, as the local API does."""
        return ()

    def summary(self, db: Database, served: Served, key: str) -> Array | None:
        """This device's part of the sum that a peer asked for, or None if it has none."""
        return None

    def crowd_in(self, summary: Array) -> int:
        """How many of `crowd_of` went into a device's summary."""
        return LEAST_CROWD

    def keep_score(self, db: Database, served: Served, answers: Sequence[Answer]) -> bool:
        """Keep the forecasts that are due, and `day.scores.put_scores` where the truth has changed.

        It is called after each change of records or release, inside a transaction. So it does about
        a day's worth, and returns whether more is left. A release is first shown here before any
        record arrives that it has not seen, and forecasts only those.
        """
        return False

    def watch(self, db: Database, served: Served, watching: Watching) -> float | None:
        """Open and close `day.alarms`, after each `keep_score`.

        Return in how many seconds to look again though no record has come, if at all.
        """
        return None

    def device_report(self, db: Database, served: Served | None) -> list[Section]:
        """The page of `agent report`. It stays on the device, so it may show individuals."""
        held = self.holdings(db)
        figures = {name: f"{count:,}" for name, count in held.counts.items()}
        figures["newest"] = str(held.newest or "none")
        figures["release"] = str(served.release if served else "none yet")
        return [Section(self.name, [Headlines(figures)])]
