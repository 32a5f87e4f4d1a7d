"""Tasks of examples as `simulate` and `demo` see them. A hashed tenth is the backtest."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import date
from pathlib import Path

import numpy as np

from nightfleet_core.errors import Refusal
from nightfleet_core.records.upkeep import doubts_in_words
from nightfleet_core.seeds import rng_for
from nightfleet_core.study import Backtest, Study
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.task import Dataset
from nightfleet_core.terms import Terms
from nightfleet_tasks.arrays.records import Examples, as_file, by_name
from nightfleet_tasks.arrays.task import ArrayTask, ExampleTask
from nightfleet_tasks.arrays.upkeep import ArrayUpkeep

USUAL_DEVICES = 4


class ExampleStudy(Study[Examples, Backtest[Examples]]):
    """Deals the examples of an `ArrayTask` or a `TableTask`, and keeps a tenth for the backtest."""

    prediction_columns = ("device", "truth", "prediction")
    is_dealt = True
    baseline_rule = "each device's mean target, or its share of each class, whatever the inputs are"
    task: ExampleTask

    def partition(self, records: Examples, devices: int | None) -> dict[str, Examples]:
        """By the device that each names or, if all name the same, at random."""
        if len(names := sorted(set(records.devices))) == 1:
            hands = records.keys // 10 % (devices := devices or USUAL_DEVICES)
            return {f"device-{hand + 1}": records.take(hands == hand) for hand in range(devices)}
        if devices not in (None, len(names)):
            raise Refusal(
                f"The {self.task.noun} belong to {len(names)} devices already. Leave out --devices."
            )
        return {name or "no-device": records.take(records.devices == name) for name in names}

    def before(self, records: Examples, day: date) -> Examples:
        return records.take(~records.for_test)

    def test_dataset(self, records: Examples, terms: Terms, test_from: date) -> Dataset:
        # A dataset holds out the examples whose key ends in 0.
        return self.task.dataset(replace(records, keys=np.where(records.for_test, 0, 1)), terms)


class ArrayStudy(ExampleStudy):
    """Reads an `ArrayTask`'s files for `simulate`, and hands their examples to the demo."""

    task: ArrayTask

    def synthesise(self, folder: Path, seed: int) -> Path:
        (path := folder / "synthetic-examples").write_bytes(self.task.synthetic_file(rng_for(seed)))
        return path

    def read(self, data: Path, options: ReadOptions) -> Examples:
        """One file, or a folder with a file for each device."""
        if not (files := sorted(data.glob("[!.]*")) if data.is_dir() else [data]):
            raise Refusal(f"{data} is empty. Give a file, or a folder with one for each device.")
        parts, notes, upkeep = [], [], ArrayUpkeep(self.task.shapes)
        for file in files:
            with self.task.in_scratch(file, options) as (db, _):
                own, doubts = upkeep.believed(db), doubts_in_words(upkeep.doubts(db))
            parts.append(replace(own, devices=np.full(len(own), file.stem, object)))
            notes += [f"{file.name}: {line}" for line in doubts]
        self.notes = notes
        return Examples.joined(parts)

    def write(self, records: Examples, folder: Path) -> list[Path]:
        (path := folder / "examples").write_bytes(as_file(records))
        return [path] if len(records) else []

    def sample_question(self, records: Examples) -> dict[str, bytes] | None:
        """An example that was held out, if there is one."""
        if not len(held := records.take(records.held_out)):
            return None
        return {"file": as_file(held.take(np.arange(1)))}

    def predictions(self, backtest: Backtest[Examples]) -> Iterator[tuple[str, str, str]]:
        describe = self.task.describe_each
        for name, outputs in backtest.outputs.items():
            own = backtest.trained.records[name]
            truth = by_name(self.task.targets, own.targets[own.for_test])
            for true, guess in zip(describe(truth), describe(outputs), strict=True):
                yield name, true, guess
