"""What `simulate` and `demo` need of a task. Unlike a fleet, they have all the records at hand."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, NamedTuple, TypeVar, cast

import numpy as np
from pydantic import Field

from nightfleet_core.errors import Refusal
from nightfleet_core.models.graphs import LOSS
from nightfleet_core.models.served import Served
from nightfleet_core.records.upkeep import doubts_in_words
from nightfleet_core.records.wording import counted
from nightfleet_core.reports.elements import Lines, Marks, Section, Table, Text
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.task import Dataset, Task, joined
from nightfleet_core.terms import UNDATED, Terms
from nightfleet_core.values import Arrays, Json, Value

Records = TypeVar("Records")
AnyBacktest = TypeVar("AnyBacktest")

ByRound = Mapping[int, Mapping[str, float]]  # held-out metrics after that many rounds
BASELINE = "simple baseline"


class Dealing(Value):
    """How records that belong to no device, such as a set of images, are dealt into groups."""

    split: Literal["rotation", "labels", "iid"] = "rotation"
    groups: int = Field(4, ge=1, le=100)  # the true number, which MSCFL is not told
    difference: float = Field(1.0, ge=0, le=1)  # the share of records that show their group
    drift_every: int | None = Field(None, ge=1)  # rounds, after which some devices change group


class Placement(NamedTuple):
    """The group in which a round left a device: a row of groups.csv."""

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
    by_round: ByRound
    placements: Sequence[Placement] = ()  # under a method that groups
    ratios: Mapping[str, float] = field(default_factory=dict)  # by device; 0 if it is missing
    state_dict: Arrays = field(default_factory=dict)  # of the whole model, if all share one


@dataclass(frozen=True)
class Backtest(Generic[Records]):
    """One method's results on the test records, for each device and example."""

    trained: TrainedFleet[Records]
    outputs: dict[str, Arrays]
    measures: dict[str, Arrays]
    baseline: dict[str, Arrays]  # the measures of the task's simple rule


@dataclass(frozen=True)
class Report:
    """The write-up of a simulation's backtests."""

    figures: Json  # for report.json
    summary: Sequence[str]  # a few lines for the terminal
    sections: Sequence[Section]  # for report.html
    individuals: Sequence[Section] = ()  # added only for synthetic records, or when asked for


class Study(ABC, Generic[Records, AnyBacktest]):
    """How `simulate` and `demo` split a task's records, test its models and report.

    Only `partition` and `before` are required. The default `backtest`, `predictions` and `report`
    work through `Dataset.measure`, on a `Backtest`.
    """

    rivals: ClassVar[tuple[str, ...]] = ("local",)  # the methods beside the chosen one in a report
    prediction_columns: tuple[str, ...] = ("device", "example", "metric", "value")
    is_dealt: ClassVar[bool] = False  # by `Dealing`, into a test set of its own and not by dates
    baseline_rule: ClassVar[str] = "the task's `Dataset.baseline`"  # in the default report
    demo_devices: ClassVar[int | None] = None  # where `partition`'s own number is too many
    demo_dealing: ClassVar[Json] = {}
    notes: Sequence[str] = ()  # what `read` left out or set aside

    def __init__(
        self, task: Task[Any, Records], dealing: Dealing | None = None, seed: int = 0
    ) -> None:
        self.task = task
        self.dealing = dealing or Dealing()
        self.seed = seed

    def read(self, data: Path, options: ReadOptions) -> Records:
        """Read the records of all devices: by default, as one device would load that file."""
        with self.task.in_scratch(data, options) as (db, _):
            self.notes = doubts_in_words(self.task.upkeep.doubts(db))
            return self.task.load(db)

    def default_test_from(self, records: Records) -> date:
        """The first day of the backtest: by default, it has the last fifth of the offered days."""
        if self.is_dealt:
            return UNDATED
        offer = self.task.offer(records)
        return offer.last - (offer.last - offer.first) // 5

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

    def test_dataset(self, records: Records, terms: Terms, test_from: date) -> Dataset:
        """A dataset that holds out the test records: by default, through `held_out_from`."""
        task = type(self.task)(self.task.settings.with_(held_out_from=test_from))
        return task.dataset(records, terms)

    def backtest(self, trained: TrainedFleet[Records], test_from: date) -> AnyBacktest:
        """Predict the test records with the files that the devices serve."""
        found = Backtest(trained, {}, {}, {})
        for name, served in trained.served.items():
            dataset = self.test_dataset(trained.records[name], served.terms, test_from)
            if not dataset.examples or not (batches := list(dataset.held_out())):
                continue
            outputs = list(map(served.for_rows(dataset.rows).run, batches))
            found.outputs[name] = joined(outputs)
            found.measures[name] = joined(map(dataset.measure, batches, outputs))
            usual = map(dataset.baseline, batches)
            found.baseline[name] = joined(map(dataset.measure, batches, usual))
        if not found.measures:
            raise Refusal("No device has a record left to test on. Give more, or fewer --devices.")
        return cast(AnyBacktest, found)

    def predictions(self, backtest: AnyBacktest) -> Iterable[Sequence[str | int | float]]:
        """The rows of predictions.csv."""
        for name, measures in cast(Backtest[Records], backtest).measures.items():
            for metric, values in measures.items():
                for example, value in enumerate(values.ravel().tolist()):
                    yield name, example, metric, value

    def report(self, chosen: AnyBacktest, rivals: Sequence[AnyBacktest]) -> Report:
        """Write up the chosen method's backtest, beside those of its rivals."""
        return _report_of(cast(list[Backtest[Records]], [chosen, *rivals]), self.baseline_rule)

    # For `demo`

    def synthesise(self, folder: Path, seed: int) -> Path:
        """Write synthetic records, and return what `read` takes."""
        raise Refusal(f"The task {self.task.name} makes no synthetic records. Give --data.")

    def write(self, records: Records, folder: Path) -> list[Path]:
        """Write one device's records as files for `agent ingest`."""
        raise Refusal(
            f"The study of {self.task.name} has no `write`, so a demo cannot hand its records to "
            "agents. Add one, or use `nightfleet simulate`."
        )

    def sample_question(self, records: Records) -> Mapping[str, str | bytes] | None:
        """Something to ask a device that holds these records. Bytes stand for a file."""
        return None


def curve(by_round: ByRound, rounds: Sequence[int], metric: str, factor: float = 1) -> list[float]:
    """A held-out metric after each of these rounds, NaN where it was not measured."""
    return [factor * by_round.get(number, {}).get(metric, math.nan) for number in rounds]


def _report_of(runs: Sequence[Backtest[Any]], baseline_rule: str) -> Report:
    """Each of the task's metrics by method, device and round. The loss shows if it is alone."""
    chosen, devices = runs[0].trained, list(runs[0].measures)
    measures = {run.trained.method: run.measures for run in runs} | {BASELINE: runs[0].baseline}
    count = sum(len(its[LOSS]) for its in runs[0].measures.values())
    about = f"The test has {counted(count, 'examples')}. The {BASELINE} is {baseline_rule}."
    figures: Json = {"test_examples": count}
    summary, sections, rounds = (
        [about],
        [Section("The test", [Text(about)])],
        sorted(chosen.by_round),
    )
    for metric in [name for name in runs[0].measures[devices[0]] if name != LOSS] or [LOSS]:
        figures[metric] = {name: _mean(its, its, metric) for name, its in measures.items()}
        by_device = {
            name: [_mean(its, [device], metric) for device in devices]
            for name, its in measures.items()
        }
        rows = [(name, f"{value:.4g}") for name, value in figures[metric].items()]
        held_out = {chosen.method: curve(chosen.by_round, rounds, metric)}
        parts = (
            Table(("method", metric), rows),
            Marks("By device", devices, by_device, metric),
            Lines("On held-out records", rounds, held_out, "rounds", metric),
        )
        summary.append(f"Test {metric}: {', '.join(map(' '.join, rows))}.")
        sections.append(Section(f"Test {metric}", parts))
    return Report(figures, summary, sections)


def _mean(measures: Mapping[str, Arrays], devices: Iterable[str], metric: str) -> float:
    """NaN where these devices have no such value, as a baseline may lack a metric."""
    parts = [measures[name][metric].ravel() for name in devices if metric in measures.get(name, ())]
    values = np.concatenate([np.empty(0), *parts])
    return float(known.mean()) if (known := values[~np.isnan(values)]).size else math.nan
