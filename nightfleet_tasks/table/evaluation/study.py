"""A table's task as `simulate` and `demo` see it. A hashed tenth of the rows is the test."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np

from nightfleet_core.errors import Refusal
from nightfleet_core.reports.elements import Lines, Marks, Section, Table
from nightfleet_core.seeds import rng_for
from nightfleet_core.study import Report, Study, TrainedFleet
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.tables.writing import write_csv
from nightfleet_core.values import Array
from nightfleet_tasks.table.records.rows import DEVICE, Rows
from nightfleet_tasks.table.task import UNDATED, TableTask
from nightfleet_tasks.table.training.dataset import Scaling

USUAL_DEVICES, SYNTHETIC_ROWS = 4, 2000
BASELINE = "simple baseline"


@dataclass(frozen=True)
class Tested:
    trained: TrainedFleet[Rows]
    truth: dict[str, Array]  # by device
    said: dict[str, Array]
    usual: dict[str, Array]  # the device's mean, or its commonest class


class TableStudy(Study[Rows, Tested]):
    rivals = ("local",)
    prediction_columns = ("device", "truth", "prediction")
    is_dealt = True
    task: TableTask

    def synthesise(self, folder: Path, seed: int) -> Path:
        """Random features, and a target that a random network makes of them."""
        rng, classes = rng_for(seed, "table"), len(self.task.classes)
        features = rng.normal(size=(SYNTHETIC_ROWS, len(self.task.features))).round(3)
        hidden = np.tanh(features @ rng.normal(size=(features.shape[1], 8)))
        scores = hidden @ rng.normal(size=(8, classes or 1)) + rng.normal(
            0, 0.3, (len(hidden), classes or 1)
        )
        keys = np.arange(SYNTHETIC_ROWS)
        devices = np.array([f"synthetic-{key % USUAL_DEVICES + 1}" for key in keys])
        [path] = self.write(
            Rows(keys, devices, features, scores.argmax(1) if classes else scores[:, 0]), folder
        )
        return path.rename(folder / "synthetic-rows.csv")

    def read(self, data: Path, options: ReadOptions) -> Rows:
        rows, ingested = self.task.read(data, options)
        self.notes = [note for note in ingested.notes if re.search("^Left out|[Ss]et aside", note)]
        return rows

    def default_test_from(self, records: Rows) -> date:
        return UNDATED

    def partition(self, records: Rows, devices: int | None) -> dict[str, Rows]:
        """By the column `device` or, without one, at random."""
        if len(names := sorted(set(records.devices))) == 1:
            hands = records.keys // 10 % (devices := devices or USUAL_DEVICES)
            return {f"device-{hand + 1}": records.take(hands == hand) for hand in range(devices)}
        if devices not in (None, len(names)):
            raise Refusal(f"The rows belong to {len(names)} devices already. Leave out --devices.")
        return {name or "no-device": records.take(records.devices == name) for name in names}

    def before(self, records: Rows, day: date) -> Rows:
        return records.take(~_is_test(records))

    def write(self, records: Rows, folder: Path) -> list[Path]:
        folder.mkdir(parents=True, exist_ok=True)
        lines = (
            (
                f"row-{key}",
                device,
                *("" if math.isnan(x) else x for x in features.tolist()),
                self._named(target),
            )
            for key, device, features, target in zip(*vars(records).values(), strict=True)
        )
        with (path := folder / "rows.csv").open("w", newline="", encoding="utf-8") as file:
            write_csv(file, ("row key", DEVICE, *self.task.features, self.task.target), lines)
        return [path]

    def sample_question(self, records: Rows) -> dict[str, str]:
        given = zip(self.task.features, np.nan_to_num(records.features[0]), strict=True)
        return {name.replace("_", "-"): f"{number:g}" for name, number in given}

    def backtest(self, trained: TrainedFleet[Rows], test_from: date) -> Tested:
        tested = Tested(trained, {}, {}, {})
        for name, served in trained.served.items():
            own = trained.records[name]
            known, rows = own.targets[~_is_test(own)], own.take(_is_test(own))
            if not len(rows) or not len(known):
                continue
            scale = Scaling(**served.terms.details)
            outputs = served.run(scale.inputs(rows.features))
            said, usual = scale.values(outputs), known.mean()
            if self.task.classes:
                said, usual = (
                    outputs["prediction"].argmax(1),
                    np.bincount(known.astype(int)).argmax(),
                )
            tested.truth[name], tested.said[name] = rows.targets, said
            tested.usual[name] = np.full(len(rows), usual)
        if not tested.truth:
            raise Refusal(
                "No device has a row left to test on. Give more rows, or fewer --devices."
            )
        return tested

    def predictions(self, tested: Tested) -> Iterator[Sequence[str | int | float]]:
        for name, truth in tested.truth.items():
            for true, said in zip(truth, tested.said[name], strict=True):
                yield name, self._named(true), self._named(said)

    def report(self, chosen: Tested, rivals: Sequence[Tested]) -> Report:
        metric = "accuracy" if self.task.classes else "mae"
        scores = {
            each.trained.method: self._scores(each.truth, each.said) for each in (chosen, *rivals)
        }
        scores[BASELINE] = self._scores(chosen.truth, chosen.usual)
        overall = {
            name: float(np.concatenate([*own.values()]).mean()) for name, own in scores.items()
        }
        by_device = {
            name: [
                float(own[device].mean()) if device in own else math.nan for device in chosen.truth
            ]
            for name, own in scores.items()
        }
        curve = sorted(chosen.trained.by_round.items())
        held_out = {chosen.trained.method: [metrics.get(metric, math.nan) for _, metrics in curve]}
        parts = (
            Table(("method", metric), [(name, f"{value:.4g}") for name, value in overall.items()]),
            Marks("By device", list(chosen.truth), by_device, metric),
            Lines("On held-out rows", [number for number, _ in curve], held_out, "rounds", metric),
        )
        summary = ", ".join(f"{name} {value:.4g}" for name, value in overall.items())
        return Report(
            {metric: overall}, [f"Test {metric}: {summary}."], [Section("On the test rows", parts)]
        )

    def _scores(self, truth: dict[str, Array], said: dict[str, Array]) -> dict[str, Array]:
        return {
            name: said[name] == true if self.task.classes else np.abs(said[name] - true)
            for name, true in truth.items()
        }

    def _named(self, target: float) -> str | float:
        return self.task.classes[int(target)] if self.task.classes else float(target)


def _is_test(rows: Rows) -> Array:
    return np.asarray(rows.keys % 10 == 1)
