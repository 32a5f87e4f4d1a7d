"""A task, a data set and its split: what `simulate` and `demo` share."""

import pkgutil
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any, cast

from pydantic import ValidationError

from coordinator.jobs.checkpoints import Checkpoint
from coordinator.jobs.jobs import make_job
from coordinator.records import Job, Night
from nightfleet.progress import Progress
from nightfleet.simulation.cluster import sweep
from nightfleet.simulation.train import run_night, simulated_protection
from nightfleet.spread import MOST_SEEDS, Scores, scores_in
from nightfleet_core.errors import Refusal, explain
from nightfleet_core.plugins import find_method, find_task, make_task
from nightfleet_core.study import Dealing, Study, TrainedFleet
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.values import Json


@dataclass(frozen=True)
class Run:
    """One method's night, and its backtest."""

    night: Night
    trained: TrainedFleet[Any]
    backtest: Any


def study_of(task: str) -> type[Study[Any, Any]]:
    """The `Study` that a task names."""
    if not (name := find_task(task).study):
        raise Refusal(
            f"The task {task} names no study, so it runs only on a real fleet. "
            "To simulate it, give it one: docs/guides/own-task.md shows how."
        )
    return cast(type[Study[Any, Any]], pkgutil.resolve_name(name))


def is_fleet_only(asked: bool | None, method: str | None, compare: str | None) -> bool:
    """Whoever names a method wants its own figures, and not those of what a device prefers."""
    return bool(method or _methods_in(compare or "")) if asked is None else asked


def _methods_in(compare: str) -> list[str]:
    return [name for name in compare.replace(",", " ").split() if name != "none"]


class Experiment:
    """A task with its records and its split, on which methods are simulated and tested."""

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
        seeds: int = 1,
        devices: int | None = None,
        method_settings: Json | None = None,
        tuning: Json | None = None,
        start_from: Path | None = None,
        start_without: Sequence[str] = (),
        ratios: Sequence[float] = (0.0,),
        dealing: Json | None = None,
        protection: Json | None = None,
        compress: bool = False,
        fleet_only: bool = False,
        one_process: bool = False,
    ) -> None:
        """Checks the choices before any record is read. Rivals have no noise and no robust mean."""
        self.task = make_task(task, settings)
        self.study: Study[Any, Any] = study_of(task)(self.task, _dealing(dealing or {}), seed)
        self.devices = devices
        self.ratios = ratios
        self.is_synthetic = False
        self.shows_individuals = False
        self._one_process = one_process
        if not 1 <= seeds <= MOST_SEEDS or seed < 2**32 < seed + seeds:
            raise Refusal(f"Give --seeds from 1 to {MOST_SEEDS}, the last of them below 2**32.")
        self._later_seeds = range(seed + 1, seed + seeds)
        self.later_scores: dict[int, Scores] = {}  # all that is kept of the later seeds
        self.checkpoint = Checkpoint.read(start_from, start_without)
        method = method or self.task.default_method
        told = self._told(method) | (method_settings or {})
        self.job = make_job(
            task,
            task,
            method,
            settings,
            rounds,
            told,
            tuning=tuning,
            start=self.checkpoint and self.checkpoint.start,
            seed=seed,
            compress=compress,
            fleet_only=fleet_only,
            **simulated_protection(method) | {k: v for k, v in (protection or {}).items() if v},
        )
        if not self.study.is_dealt and (stray := sorted((dealing or {}).keys() - {"groups"})):
            raise Refusal(
                f"The records of {task} belong to their devices already, so they take no "
                f"--{stray[0].replace('_', '-')}. Leave it out."
            )

    def rivals(self, compare: str | None = None) -> list[str]:
        names = self.study.rivals if compare is None else _methods_in(compare)
        others = [name for name in dict.fromkeys(names) if name != self.job.method]
        return [self._job_of(name).method for name in others]

    def read(self, data: Path, options: ReadOptions, test_from: date | None = None) -> None:
        if self.study.is_dealt and (test_from or self.task.settings.held_out_from):
            raise Refusal(f"The records of {self.job.task} have no dates. Leave out the dates.")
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
        job = self._job_of(method)
        night, trained = run_night(
            job,
            self.study,
            self.records,
            self.test_from,
            self.devices,
            self.ratios,
            on_night,
            one_process=self._one_process,
            checkpoint=self.checkpoint,
        )
        return self.backtest(night, trained)

    def simulate_beside(self, rivals: Sequence[str], tell: Callable[[str], None]) -> list[Run]:
        """The job's own method, and then each of these. The runs are those of the first seed."""
        methods = [self.job.method, *rivals]
        runs = self._simulate_each(methods, tell)
        for seed in self._later_seeds:
            again = copy(self)  # on the same records
            again.job, again.study = self.job.with_(seed=seed), copy(self.study)
            again.study.seed = seed
            chosen, *beside = (run.backtest for run in again._simulate_each(methods, tell))
            figures = again.study.report(chosen, beside).figures
            self.later_scores[seed] = scores_in(figures, self.job.method)
        return runs

    def _simulate_each(self, methods: Sequence[str], tell: Callable[[str], None]) -> list[Run]:
        seed = f", seed {self.job.seed}" if self._later_seeds else ""
        return sweep(lambda method: self.simulate(method, Progress(tell, method + seed)), methods)

    def backtest(self, night: Night, trained: TrainedFleet[Any]) -> Run:
        return Run(night, trained, self.study.backtest(trained, self.test_from))

    def _job_of(self, method: str) -> Job:
        if method == (job := self.job).method:
            return job
        told = self._told(method)
        return make_job(
            job.name,
            job.task,
            method,
            job.settings,
            job.rounds,
            told,
            tuning=job.tuning,
            start=job.start,
            seed=job.seed,
            compress=job.compress,
            fleet_only=job.fleet_only,
            **simulated_protection(method, job.aggregation),
        )

    def _told(self, method: str) -> Json:
        """A baseline that cannot find the number of groups is told the true one."""
        if "groups" not in find_method(method).settings_type.model_fields:
            return {}
        dealing = self.study.dealing
        return {"groups": 1 if dealing.split == "iid" or not dealing.difference else dealing.groups}


def _dealing(options: Json) -> Dealing:
    try:
        return Dealing.model_validate(options)
    except ValidationError as error:
        raise Refusal(f"An option is out of range. {explain(error)}") from error
