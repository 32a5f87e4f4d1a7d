"""One device's windows for one night. They are cut from its rows a batch at a time."""

import math
from collections.abc import Iterator

import numpy as np

from nightfleet_core.errors import Refusal
from nightfleet_core.seeds import Rng
from nightfleet_core.task import Dataset
from nightfleet_core.values import Array, Arrays, Json
from nightfleet_tasks.series.records.machine import Machine, Records
from nightfleet_tasks.series.settings import FEWEST_ROWS, SeriesSettings
from nightfleet_tasks.series.training.calibration import Calibration, as_notes, held_out_from
from nightfleet_tasks.series.training.terms import SeriesTerms
from nightfleet_tasks.series.training.windows import (
    FARTHEST,
    SCORING_BATCH,
    Frame,
    Run,
    steps_of,
    windows_of,
)

BATCH = 32
SOFTNESS = 0.1  # a forecast's loss grows with the square of a smaller error, and linearly beyond

_FEWEST_STEPS, _MOST_STEPS = 30, 200  # in a round
_FEWEST_WINDOWS = 8  # a signature's noise is measured between eight batches


def steps_for(windows: int) -> int:
    return min(max(math.ceil(windows / BATCH), _FEWEST_STEPS), _MOST_STEPS)


class SeriesDataset(Dataset):
    """One device's windows for one night. The newest fifth of each machine's rows is held out."""

    def __init__(self, records: Records, terms: SeriesTerms, settings: SeriesSettings) -> None:
        self._terms, self._settings = terms, settings
        self._machines = [each for each in records if len(each) >= FEWEST_ROWS]
        parts = [self._prepare(each) for each in self._machines]
        self._rows = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        self._training = np.flatnonzero(self._rows["is_example"] & ~self._rows["is_held_out"])
        self._held_out = np.flatnonzero(self._rows["is_example"] & self._rows["is_held_out"])
        self.examples = len(self._training)
        if self.examples < _FEWEST_WINDOWS:
            raise Refusal(
                "It has too few windows to train on. Add rows, or set a shorter `window` or a "
                "longer `gap`."
            )
        self.steps = steps_for(self.examples)

    def batches(self, own: Rng, shared: Rng) -> Iterator[Arrays]:
        order = np.resize(own.permutation(self._training), (self.steps, BATCH))
        return map(self._take, order)

    def recent(self, rng: Rng) -> Iterator[Arrays]:
        sample = rng.permutation(self._training)[: 2 * _FEWEST_WINDOWS * BATCH]
        return map(self._take, np.array_split(sample, _FEWEST_WINDOWS))

    def held_out(self) -> Iterator[Arrays]:
        for start in range(0, len(self._held_out), SCORING_BATCH):
            rows = self._held_out[start : start + SCORING_BATCH]
            yield self._take(rows) | {"spread": self._rows["spread"][rows]}

    def baseline(self, batch: Arrays) -> Arrays:
        """The row before, the device's shares of the classes, or the machine's mean."""
        if self._settings.target is None:
            return {"prediction": batch["window"][:, :, -2]}
        if not (classes := len(self._terms.classes)):
            return {"prediction": np.zeros_like(batch["target"])}
        counts = np.bincount(self._rows["target"][self._training], minlength=classes)
        shares = (counts + 1 / classes) / (self.examples + 1)
        return {"prediction": self._settings.smoothed(np.tile(shares, (len(batch["target"]), 1)))}

    def measure(self, batch: Arrays, outputs: Arrays) -> Arrays:
        said = outputs["prediction"]
        if self._settings.target is None:
            errors = np.sqrt((said - batch["window"][:, :, -1]) ** 2 + SOFTNESS**2) - SOFTNESS
            return {"loss": (errors * batch["known"]).sum(1) / batch["known"].sum(1)}
        truth = batch["target"]
        if self._terms.classes:
            hits = (said.argmax(1) == truth.argmax(1)).astype(np.float32)
            losses = self._settings.loss_of_classes(truth, said, np.log(said + 1e-6))
            return {"loss": losses, "accuracy": hits}
        errors = (said - truth)[:, 0]
        losses = self._settings.loss_of_errors(errors)
        return {"loss": losses, "mae": np.abs(errors) * batch["spread"]}

    def calibrate(self, run: Run) -> Json:
        terms, settings = self._terms, self._settings
        found = {each.name: Calibration.of(each, terms, settings, run) for each in self._machines}
        return as_notes(terms, found)

    def _prepare(self, machine: Machine) -> Arrays:
        """An example goes by the row of its target, so no training example sees a held-out row."""
        terms, settings = self._terms, self._settings
        calibration = Calibration.of(machine, terms, settings)
        frame = Frame.of(machine, terms.sensors, calibration.scale, settings)
        known, spread = ~np.isnan(frame.values), 1.0
        is_example = frame.since_gap >= settings.ahead
        if settings.target is None:
            target = known
            is_example = known.any(1) & (frame.since_gap >= max(1, settings.window // 4))
        elif calibration.target:
            target = calibration.target.scaled(machine, [settings.target])
            target = target.clip(-FARTHEST, FARTHEST).astype(np.float32)
            is_example &= ~np.isnan(target[:, 0])
            [spread] = calibration.target.spreads
        else:
            places = {name: place for place, name in enumerate(terms.classes)}
            target = np.array([places.get(label, -1) for label in machine.labels(settings.target)])
            is_example &= target >= 0
        return {
            "filled": frame.filled,
            "since_gap": frame.since_gap,
            "target": target,
            "spread": np.full(len(machine), spread),
            "is_example": is_example & known.any(),
            "is_held_out": np.arange(len(machine)) >= held_out_from(machine, settings),
        }

    def _take(self, rows: Array) -> Arrays:
        held, settings = self._rows, self._settings
        ends, target = rows - settings.ahead, held["target"][rows]
        window = windows_of(held["filled"], held["since_gap"], ends, steps_of(settings))
        if self._terms.classes:
            target = target[:, None] == np.arange(len(self._terms.classes))
        name = "target" if settings.target else "known"
        return {"window": window, name: target.astype(np.float32)}
