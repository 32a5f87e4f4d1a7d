"""What the measures share: the installs, the data, and what is prepared once for all repeats."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from pathlib import Path
from tempfile import mkdtemp

from nightfleet.experiment import Experiment
from nightfleet_core.tables.options import ReadOptions
from side_by_side import flower, ours
from side_by_side.case import Case
from side_by_side.flower import Flower
from side_by_side.ours import Devices

Figures = Iterator[tuple[str, str, float]]  # what was measured, of whom, and the figure

OURS, QUICKEST, DEPLOYED = "nightfleet", "Flower, quickest", "Flower, deployed"


@dataclass(eq=False)
class Bench:
    scratch: Path
    flower_install: Path
    plain_install: Path
    data: Path | None
    photos: Path | None

    def folder(self) -> Path:
        return Path(mkdtemp(dir=self.scratch), "run")

    @cached_property
    def plain(self) -> Path:
        return ours.install(self.plain_install)

    def flower(self, devices: int) -> Flower:
        flower.install(self.flower_install)
        return Flower(self.flower_install, self.folder(), devices)

    def flower_for(self, case: Case) -> Flower:
        theirs = self.flower(len(case.by_device))
        details = case.write_for_flower(theirs.folder)
        return theirs.plan("travel", case.model.weights, case.experiment.job.rounds, details)

    def devices_of(self, case: Case) -> Devices:
        """It compiles the model too, so that no night waits for that."""
        assert case.model
        return Devices(case.task.name, list(case.by_device), case.files_of, self.folder())

    def synthetic(
        self, task: str, settings: dict, rounds: int | None = None, devices: int | None = None
    ) -> Experiment:
        experiment = Experiment(
            task, None, settings, rounds=rounds, seed=0, devices=devices, compress=True
        )
        experiment.synthesise(self.folder())
        return experiment

    def copies(self, devices: int, settings: dict, rounds: int | None = None) -> Case:
        """Each device holds four weeks of a synthetic community of 28 homes."""
        experiment = self.synthetic("travel", settings, rounds)
        community, experiment.test_from = experiment.records["synthetic-06"], date(2025, 2, 3)
        experiment.records = {str(n): replace(community, village=str(n)) for n in range(devices)}
        return Case(experiment)

    @cached_property
    def travel(self) -> Case:
        if self.data is None:
            return Case(self.synthetic("travel", {}))
        experiment = Experiment(
            "travel", None, {"country": "MX"}, rounds=None, seed=0, compress=True
        )
        experiment.read(self.data, ReadOptions())
        return Case(experiment)

    @cached_property
    def travel_devices(self) -> Devices:
        return self.devices_of(self.travel)
