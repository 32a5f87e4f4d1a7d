"""Subclass `ArrayTask`, and give it a reader of examples, a torch model and a metric."""

import io
import math
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from inspect import getattr_static
from itertools import islice
from pathlib import Path
from typing import BinaryIO, ClassVar

import numpy as np
from pydantic import Field, StrictBytes
from sqlite_utils import Database

from nightfleet_core.errors import Refusal
from nightfleet_core.footprint import TYPICAL_EXAMPLES, Usage
from nightfleet_core.methods.optimiser import Recipe
from nightfleet_core.models.graphs import LOSS, Blueprint, Layout, Port
from nightfleet_core.models.served import Served
from nightfleet_core.privacy.floor import coarse
from nightfleet_core.records import arrivals
from nightfleet_core.records.wording import counted
from nightfleet_core.seeds import Rng
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.task import (
    EXAMPLE_KEYS,
    TOO_FEW_FEATURES,
    Answer,
    AskPeers,
    Ingested,
    Keyed,
    Question,
    Task,
    TaskSettings,
)
from nightfleet_core.terms import Holdings, Offer, Terms
from nightfleet_core.values import Array, Arrays, Json
from nightfleet_tasks.arrays.keeping import ArrayGuesser
from nightfleet_tasks.arrays.records import EXAMPLES, Example, Examples, Shapes, by_name, migrations
from nightfleet_tasks.arrays.training import SCORING_BATCH, ArrayDataset, Batching
from nightfleet_tasks.arrays.upkeep import ArrayUpkeep

FEWEST_EXAMPLES = 20
_MOST_IDS = 2**24  # which float32 stores exactly


class ExampleSettings(TaskSettings):
    """What an operator may set for a task whose records are examples."""

    rate: float = Field(0.01, gt=0, le=1, description="of learning")
    window: int = Field(
        10_000, ge=FEWEST_EXAMPLES, le=10**7, description="the newest examples, which a night uses"
    )


class ExampleTask(Task[ExampleSettings, Examples]):
    """What `ArrayTask` and `TableTask` share: records that are undated examples."""

    noun: ClassVar[str] = "examples"  # as messages call them
    settings_type = ExampleSettings
    has_fixed_model = True

    def offer(self, records: Examples) -> Offer:
        if (count := len(records)) < FEWEST_EXAMPLES:
            raise Refusal(
                f"It has {counted(count, self.noun)}, and a night needs {FEWEST_EXAMPLES}."
            )
        return super().offer(records).with_(examples=coarse(count))

    @abstractmethod
    def input_numbers(self) -> int:
        """In one example."""

    def usage(self, examples: int | None, details: Json) -> Usage:
        count = min(examples or TYPICAL_EXAMPLES, self.settings.window)
        batch, scored, _, steps = Batching.of(round(0.9 * count), self.input_numbers())
        return Usage(counted(count, self.noun), count, steps, batch, scoring_batch=scored)

    def recipe(self) -> Recipe:
        return Recipe(rate=self.settings.rate, weight_decay=0.01)


class ArrayQuestion(Question):
    """A file of examples to predict, in the task's own format."""

    file: StrictBytes = Field(description="a file of examples, which need no targets")


class ArrayAnswer(Answer):
    """A prediction for each example of a question."""

    predictions: list[str]  # in the task's words
    outputs: Json  # by name, a row for each example

    def in_words(self) -> str:
        return "\n".join(self.predictions)


class ArrayTask(ExampleTask):
    """A task whose records are examples: named arrays of fixed shapes, from files of any format."""

    rule_in_words = "the device's mean of each target"
    inputs: ClassVar[Mapping[str, Port]]
    targets: ClassVar[Mapping[str, Port]]  # the model's outputs have these names and shapes too
    model: ClassVar[str]  # "package.module:Class", a `Model` that takes no arguments

    question_type = ArrayQuestion
    migrations = migrations
    study = "nightfleet_tasks.arrays.evaluation:ArrayStudy"

    def __init_subclass__(cls) -> None:
        for name in ("name", "inputs", "targets", "model", "read_examples", "measure"):
            if (getattr_static(cls, name, None) or None) is getattr_static(ArrayTask, name, None):
                raise Refusal(f"The task {cls.__name__} has no `{name}`. Give it one.")
        if not isinstance(getattr_static(cls, "read_examples"), classmethod | staticmethod):
            raise Refusal(f"`read_examples` of the task {cls.name} needs @classmethod above it.")
        if shared := sorted(cls.inputs.keys() & cls.targets.keys()):
            raise Refusal(
                f'"{shared[0]}" is an input and a target of the task {cls.name}. '
                "Give the target a name of its own, and yield the array under both."
            )
        for name, port in {**cls.inputs, **cls.targets}.items():
            shape = port.shape if isinstance(port, Port) else ()
            if shape[:1] != ("batch",) or not all(isinstance(n, int) and n > 0 for n in shape[1:]):
                raise Refusal(
                    f'"{name}" of the task {cls.name} must be a Port whose shape is "batch" and '
                    'then fixed lengths, such as Port(shape=("batch", 64), meaning="a wave").'
                )
            if port.ids is not None and (name in cls.targets or not 0 < port.ids <= _MOST_IDS):
                raise Refusal(
                    f'"{name}" of the task {cls.name} cannot have ids={port.ids}. An input has '
                    f"up to {_MOST_IDS:,}, and a target that is a class is a one-hot array."
                )
        if "upkeep" not in vars(cls):
            cls.upkeep = ArrayUpkeep(cls.shapes)

    @classmethod
    @abstractmethod
    def read_examples(cls, file: BinaryIO) -> Iterable[Example]:
        """Each example in a file, as its inputs and targets by name. Raise for a bad file."""

    @abstractmethod
    def measure(self, batch: Arrays, outputs: Arrays) -> Arrays:
        """Each metric for each example of a batch. `loss` is required, and decides on a release."""

    def describe(self, outputs: Arrays) -> str:
        """One example's outputs, or its targets, in words."""
        return "; ".join(
            f"{name}: {' '.join(f'{number:.4g}' for number in array.flat)}"
            for name, array in outputs.items()
        )

    def synthetic_file(self, rng: Rng) -> bytes:
        """The content of a file of made-up examples, for `demo` and `simulate` without data."""
        raise Refusal(f"The task {self.name} has no `synthetic_file`. Add one, or give --data.")

    @classmethod
    def shapes(cls) -> Shapes:
        return Shapes(cls.inputs, cls.targets)

    @classmethod
    def ingest(cls, db: Database, file: Path, options: ReadOptions) -> Ingested:
        # An agent adds its jobs' zone by itself.
        if given := options.model_dump(exclude_defaults=True, exclude={"timezone"}):
            raise Refusal(
                f"The task {cls.name} reads its files itself, and --{min(given).replace('_', '-')} "
                "is for tables. Leave it out."
            )
        try:
            opened = file.open("rb")
        except OSError as error:
            raise Refusal(f"Cannot open {file}: {error.strerror}. Give a file.") from error
        with opened:
            taken = cls.shapes().add(db, cls.shapes().read(opened, cls.read_examples, str(file)))
        notes = [f"Known examples that now have other targets: {taken.replaced:,}."]
        return Ingested(
            cls.noun, taken.added, taken.known, notes if taken.replaced else [], taken.replaced
        )

    @classmethod
    def holdings(cls, db: Database) -> Holdings:
        return arrivals.holdings(db, EXAMPLES, f"shapes = {cls.shapes().mark}")

    @classmethod
    def drop_old(cls, db: Database, keep_days: int) -> int:
        return ArrayUpkeep(cls.shapes).drop_old(db, keep_days)

    def load(self, db: Database) -> Examples:
        return ArrayUpkeep(self.shapes).believed(db, self.settings.window)

    def input_numbers(self) -> int:
        return sum(math.prod(map(int, port.shape[1:])) for port in self.inputs.values())

    def blueprint(self, terms: Terms) -> Blueprint:
        return Blueprint(builder=self.model, arguments={})

    def dataset(self, records: Examples, terms: Terms) -> ArrayDataset:
        return _TaskDataset(self, records)

    def keyed(self, records: Examples, terms: Terms, layout: Layout) -> Keyed | None:
        if type(self).dataset is not ArrayTask.dataset:  # then a batch may not be what is stored
            return None
        rows = {key: row for row, key in enumerate(records.keys.tolist())}

        def dataset_of(keys: Array) -> ArrayDataset:
            if len(keys) < min(FEWEST_EXAMPLES, len(records)):
                raise Refusal(TOO_FEW_FEATURES)
            return _TaskDataset(self, records.take(np.isin(records.keys, keys)), has_keys=True)

        return Keyed(
            records.keys,
            lambda key: by_name(self.inputs, records.features[rows[key], None]),
            dataset_of,
        )

    def predict(
        self, db: Database, served: Served, question: Question, ask_peers: AskPeers
    ) -> ArrayAnswer:
        assert isinstance(question, ArrayQuestion)
        found = self.shapes().read(
            io.BytesIO(question.file), self.read_examples, "the file", with_targets=False
        )
        if len(rows := list(islice(found, SCORING_BATCH + 1))) > SCORING_BATCH:
            raise Refusal(f"A question has at most {SCORING_BATCH:,} examples. Split the file.")
        outputs = served.run(by_name(self.inputs, np.array(rows)))
        if not all(np.isfinite(array).all() for array in outputs.values()):
            raise Refusal("The model's predictions are not finite. Check the scale of the file.")
        listed = {name: array.tolist() for name, array in outputs.items()}
        return ArrayAnswer(
            release=served.release, predictions=self.describe_each(outputs), outputs=listed
        )

    def keep_score(self, db: Database, served: Served, answers: Sequence[Answer]) -> bool:
        if type(self).dataset is not ArrayTask.dataset:  # then a batch may not be what is stored
            return False
        return ArrayGuesser(db, served, self.shapes(), self.checked_measure).keep_score()

    def checked_measure(self, batch: Arrays, outputs: Arrays) -> Arrays:
        found = self.measure(batch, outputs)
        shape = (len(next(iter(batch.values()))),)
        if not isinstance(found, Mapping) or LOSS not in found:
            raise Refusal(
                f'`measure` of the task {self.name} gives no "{LOSS}", which decides on a '
                "release. Return a dict that has it, with one number for each example."
            )
        for name, values in found.items():
            if np.shape(values) != shape:
                raise Refusal(
                    f'`measure` of the task {self.name} must give "{name}" as one number '
                    "for each example. Leave the mean over the batch to nightfleet."
                )
        return {name: np.asarray(values, np.float32) for name, values in found.items()}

    def describe_each(self, batch: Arrays) -> list[str]:
        """`describe` for each example of a batch of outputs or targets."""
        rows = zip(*(batch[name] for name in self.targets), strict=True)
        return [self.describe(dict(zip(self.targets, row, strict=True))) for row in rows]


class _TaskDataset(ArrayDataset):
    def __init__(self, task: ArrayTask, records: Examples, *, has_keys: bool = False) -> None:
        arrays = by_name(task.inputs, records.features) | by_name(task.targets, records.targets)
        super().__init__(records, arrays | ({EXAMPLE_KEYS: records.keys} if has_keys else {}))
        self._task = task

    def baseline(self, batch: Arrays) -> Arrays:
        """This device's mean of each target, whatever the inputs are."""
        return {name: self.usual(name, len(batch[name])) for name in self._task.targets}

    def measure(self, batch: Arrays, outputs: Arrays) -> Arrays:
        return self._task.checked_measure(batch, outputs)
