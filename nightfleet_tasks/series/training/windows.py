"""A machine's readings on its own scale, and the windows that a network sees of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nightfleet_core.values import Array, Arrays, Value
from nightfleet_tasks.series.records.machine import Machine
from nightfleet_tasks.series.settings import SeriesSettings

Run = Callable[[Arrays], Arrays]  # a model, from its inputs to its outputs

SCORING_BATCH = 256
FARTHEST = 20  # deviations, at which a network's inputs are cut off


class Scale(Value):
    """Where a machine's columns lie and how far they vary. It stays on the device."""

    centres: list[float]
    spreads: list[float]
    grains: list[float]  # the noise that a sensor's resolution alone makes

    @classmethod
    def of(
        cls, machine: Machine, names: Sequence[str], limits: Mapping[str, tuple[float, float]]
    ) -> "Scale":
        found = np.array([_scale_of(machine.numbers(name), limits.get(name)) for name in names])
        centres, spreads, grains = found.T.tolist()
        return cls(centres=centres, spreads=spreads, grains=grains)

    @property
    def is_known(self) -> Array:
        """Flags for the columns in which the machine had any reading."""
        return np.array(self.spreads) > 0

    def scaled(self, machine: Machine, names: Sequence[str]) -> Array:
        """(rows, columns), with NaN where a reading is missing or has no scale."""
        values = np.column_stack([machine.numbers(name) for name in names])
        return np.asarray((values - self.centres) / np.where(self.is_known, self.spreads, np.nan))


def _scale_of(values: Array, limits: tuple[float, float] | None) -> tuple[float, float, float]:
    known = values[~np.isnan(values)]
    if len(levels := np.unique(known)) > 1:
        known = without_spikes(known)
        grain = np.diff(levels).min() / 12**0.5
    else:  # nothing tells its noise, so a change of some hundredths of its level is taken for news
        grain = (abs(levels[0]) / 100 or 0.05) if len(levels) else 0
    if limits:
        return sum(limits) / 2, (limits[1] - limits[0]) / 4, grain
    return (known.mean(), max(known.std(), grain), grain) if len(known) else (0, 0, 0)


def without_spikes(values: Array) -> Array:
    """The few that lie very far out are moved in, so that one of them cannot hide later faults."""
    if not len(known := values[~np.isnan(values)]):
        return values
    low, high = np.quantile(known, [0.01, 0.99], method="nearest")
    return values.clip(1.5 * low - high / 2, 1.5 * high - low / 2) if high > low else values


@dataclass(frozen=True)
class Frame:
    """Scaled readings, from which windows are cut. No window reaches back over a gap."""

    values: Array  # (rows, sensors), with NaN where a reading is missing
    filled: Array  # with the last reading since the gap in its place, or else the centre
    waits: Array  # usual steps since each sensor's last reading before that row
    since_gap: Array

    @classmethod
    def of(
        cls, machine: Machine, sensors: Sequence[str], scale: Scale, settings: SeriesSettings
    ) -> "Frame":
        values, since_gap = scale.scaled(machine, sensors), machine.since_gap(settings.gap)
        places = np.arange(len(machine))[:, None]
        last = np.maximum.accumulate(np.where(np.isnan(values), -1, places))
        is_near = places - last <= since_gap[:, None]
        filled = np.where(is_near, np.take_along_axis(values, last, 0), 0)
        waits = np.full(values.shape, np.inf, np.float32)
        steps = (machine.ticks[1:, None] - machine.ticks[last[:-1]]) / machine.usual_step
        waits[1:] = np.where(is_near[:-1] & (since_gap[1:, None] > 0), steps, np.inf)
        return cls(values, filled.clip(-FARTHEST, FARTHEST).astype(np.float32), waits, since_gap)

    def __len__(self) -> int:
        return len(self.values)

    def windows(self, rows: Array, steps: int) -> Array:
        return windows_of(self.filled, self.since_gap, rows, steps)

    def predictions(self, run: Run, rows: Array, steps: int) -> Array:
        """The model's output for the window that ends at each of these rows."""
        batches = (rows[at : at + SCORING_BATCH] for at in range(0, len(rows), SCORING_BATCH))
        outputs = [run({"window": self.windows(batch, steps)})["prediction"] for batch in batches]
        return np.concatenate(outputs)


def windows_of(filled: Array, since_gap: Array, rows: Array, steps: int) -> Array:
    """(rows, sensors, steps), oldest first. Just after a gap, the first row is repeated."""
    back = np.minimum(np.arange(steps)[::-1], since_gap[rows, None])
    return np.ascontiguousarray(filled[rows[:, None] - back].transpose(0, 2, 1))


def steps_of(settings: SeriesSettings) -> int:
    """Without a target, a window also holds the row that is judged."""
    return settings.window + (settings.target is None)
