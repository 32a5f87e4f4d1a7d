"""Runs a release over a machine's rows: for a question, a report or a backtest."""

from dataclasses import dataclass, field

import numpy as np
from sqlite_utils import Database

from nightfleet_core.errors import Refusal
from nightfleet_core.models.served import Served
from nightfleet_core.records import renamings
from nightfleet_core.tables.notes import quoted
from nightfleet_core.values import Array
from nightfleet_tasks.series.records import doubts, store
from nightfleet_tasks.series.records.machine import Machine
from nightfleet_tasks.series.settings import FEWEST_ROWS, SeriesSettings
from nightfleet_tasks.series.training.calibration import Calibration, kept_with
from nightfleet_tasks.series.training.normal import Scores
from nightfleet_tasks.series.training.terms import SeriesTerms
from nightfleet_tasks.series.training.windows import Frame, steps_of


class Uncalibrated(Refusal):
    """A machine has too few readings to be judged."""


@dataclass(frozen=True)
class Scorer:
    """A release with one machine's calibration."""

    served: Served
    settings: SeriesSettings
    calibration: Calibration
    is_provisional: bool = False  # calibrated on the spot, since no night has had this machine
    renamed: dict[str, str] = field(default_factory=dict)  # columns, since the release's night

    @classmethod
    def on_device(
        cls, db: Database, served: Served, settings: SeriesSettings, name: str
    ) -> "Scorer":
        former = [old for old, new in renamings.former_names(db, "station").items() if new == name]
        for known_as in (name, *former):
            if (kept := kept_with(served, known_as)) and kept.is_complete:
                held, columns = store.columns(db), renamings.former_names(db, "channel")
                renamed = {old: new for old, new in columns.items() if old not in held}
                return cls(served, settings, kept, renamed=renamed)
        count, first = settings.train_rows or settings.history, bool(settings.train_rows)
        machine = doubts.believed(db, name, count, oldest=first)
        if len(machine) < count and not settings.target:
            # A fault that has just begun must not pass for normal.
            machine = machine.take(slice(max(FEWEST_ROWS, len(machine) // 2)))
        return cls.provisional(served, settings, machine)

    @classmethod
    def provisional(cls, served: Served, settings: SeriesSettings, machine: Machine) -> "Scorer":
        if len(machine) < FEWEST_ROWS:
            raise Uncalibrated(f"It has {len(machine)} rows, and its levels need {FEWEST_ROWS}.")
        found = Calibration.of(machine, SeriesTerms.of(served.terms), settings, served.run)
        if not found.scale.is_known.any():
            raise Uncalibrated("It has none of the release's sensors. Rename its columns.")
        if found.target and not found.target.is_known.all():
            raise Uncalibrated(
                f"It has no {quoted(settings.target or '')} to give predictions their scale. "
                "Ingest some, or name the target in the setting `ranges`."
            )
        return cls(served, settings, found, is_provisional=True)

    @property
    def terms(self) -> SeriesTerms:
        return SeriesTerms.of(self.served.terms)

    def frame(self, machine: Machine) -> Frame:
        sensors = [self.renamed.get(name, name) for name in self.terms.sensors]
        return Frame.of(machine, sensors, self.calibration.scale, self.settings)

    def scores(self, frame: Frame) -> Scores:
        """For each row, without a target."""
        assert self.calibration.normal is not None
        return self.calibration.normal.score(frame, self.served.run, self.settings)

    def predictions(self, frame: Frame, rows: Array) -> Array:
        """From the windows that end at these rows: each class's probability, or the number."""
        said = frame.predictions(self.served.run, rows, steps_of(self.settings))
        if target := self.calibration.target:
            return np.asarray(said[:, 0].astype(float) * target.spreads[0] + target.centres[0])
        return said
