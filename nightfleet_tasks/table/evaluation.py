"""A table's task as `simulate` and `demo` see it."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from nightfleet_core.seeds import rng_for
from nightfleet_core.study import Backtest
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.tables.writing import write_csv
from nightfleet_tasks.arrays.evaluation import USUAL_DEVICES, ExampleStudy
from nightfleet_tasks.arrays.records import Examples
from nightfleet_tasks.table.records.store import DEVICE
from nightfleet_tasks.table.task import TableTask
from nightfleet_tasks.table.training import Scaling

SYNTHETIC_ROWS = 2000


class TableStudy(ExampleStudy):
    """Reads and writes a `TableTask`'s rows for `simulate` and `demo`."""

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
            Examples(keys, devices, features, scores.argmax(1) if classes else scores[:, 0]), folder
        )
        return path.rename(folder / "synthetic-rows.csv")

    def read(self, data: Path, options: ReadOptions) -> Examples:
        rows, ingested = self.task.read(data, options)
        self.notes = [note for note in ingested.notes if re.search("^Left out|[Ss]et aside", note)]
        return rows

    def write(self, records: Examples, folder: Path) -> list[Path]:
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

    def sample_question(self, records: Examples) -> dict[str, str]:
        given = zip(self.task.features, np.nan_to_num(records.features[0]), strict=True)
        return {name.replace("_", "-"): f"{number:g}" for name, number in given}

    def predictions(
        self, backtest: Backtest[Examples]
    ) -> Iterator[tuple[str, str | float, str | float]]:
        for name, outputs in backtest.outputs.items():
            scale, own = (
                Scaling(**backtest.trained.served[name].terms.details),
                backtest.trained.records[name],
            )
            said = outputs["prediction"].argmax(1) if self.task.classes else scale.values(outputs)
            for true, guess in zip(own.targets[own.for_test], said, strict=True):
                yield name, self._named(true), self._named(guess)

    def _named(self, target: float) -> str | float:
        return self.task.classes[int(target)] if self.task.classes else float(target)
