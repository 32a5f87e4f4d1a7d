"""A task, a data set and its split: what `simulate` and `demo` share."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

from coordinator.jobs import make_job
from coordinator.records import Night
from nightfleet.simulation.train import run_night
from nightfleet_core.errors import Refusal
from nightfleet_core.plugins import make_task
from nightfleet_core.study import Study, Trained
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.values import Json


@dataclass(frozen=True)
class Run:
    """One method's night, and its test."""

    night: Night
    trained: Trained[Any]
    tested: Any


class Experiment:
    data: Path
    records: Any
    test_from: date

    def __init__(
        self,
        task: str,
        method: str | None,
        settings: Json,
        *,
        rounds: int | None,
        seed: int,
        devices: int | None = None,
    ) -> None:
        """Checks the choices before any record is read."""
        self.job = make_job(task, task, method, settings, rounds, seed=seed)
        self.task = make_task(task, settings)
        self.study: Study[Any, Any] = pkgutil.resolve_name(self.task.study)(self.task)
        self.devices = devices
        self.is_synthetic = False

    def rivals(self, compare: str | None = None) -> list[str]:
        if compare is None:
            names = list(self.study.rivals)
        else:
            names = [
                name.strip() for name in compare.split(",") if name.strip() not in ("", "none")
            ]
        for name in names:
            make_job(self.job.name, self.job.task, name, self.job.settings, self.job.rounds)
        return [name for name in dict.fromkeys(names) if name != self.job.method]

    def read(self, data: Path, options: ReadOptions, test_from: date | None = None) -> None:
        self.data = data
        self.records = self.study.read(data, options)
        self.test_from = test_from or self.study.default_test_from(self.records)
        valid_from = self.task.settings.held_out_from
        if valid_from is not None and valid_from >= self.test_from:
            raise Refusal(
                f"Validation would start on {valid_from}, which is not before the test on "
                f"{self.test_from}. Give an earlier --valid-from or a later --test-from."
            )

    def synthesise(self, folder: Path) -> None:
        self.read(self.study.synthesise(folder, self.job.seed), ReadOptions())
        self.is_synthetic = True

    def simulate(self, method: str, on_night: Callable[[Night], None] = lambda night: None) -> Run:
        job = self.job.model_copy(update={"method": method})
        return self.test(
            *run_night(job, self.study, self.records, self.test_from, self.devices, on_night)
        )

    def test(self, night: Night, trained: Trained[Any]) -> Run:
        return Run(night, trained, self.study.test(trained, self.test_from))
