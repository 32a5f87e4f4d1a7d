"""One owner's examples for one night. Every owner draws the same windows."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from nightfleet_core.errors import Refusal
from nightfleet_core.models.graphs import LOSS
from nightfleet_core.seeds import Rng
from nightfleet_core.task import Dataset
from nightfleet_core.terms import Terms
from nightfleet_core.values import Array, Arrays, Json, Value
from nightfleet_tasks.traffic.grid import on_grid
from nightfleet_tasks.traffic.interval import margin_factor
from nightfleet_tasks.traffic.missing import or_zero
from nightfleet_tasks.traffic.plan import Plan
from nightfleet_tasks.traffic.records import Records
from nightfleet_tasks.traffic.usual import HistoricalAverage
from nightfleet_tasks.traffic.windows import by_station, flat, steps_ahead, windows_type

BATCH_WINDOWS = 16

_ABSENCE = 0.1  # the share of windows that a device trains on alone, as it may have to forecast
_STATION_BATCHES = 120
_HELD_OUT_BATCH, _MOST_HELD_OUT = 32, 384  # each batch costs an exchange


class Notes(Value):
    """What a device keeps with a release. It is empty on one that missed the night."""

    levels: dict[str, tuple[float | None, ...]] = {}  # by station, each channel's training mean
    margin_factor: float | None = None  # None with too few held-out readings

    def renamed(self, names: Mapping[str, str]) -> "Notes":
        return self.with_(levels={names.get(old, old): its for old, its in self.levels.items()})

    def levels_of(self, stations: Sequence[str], channels: int) -> Array:
        unknown = (None,) * channels
        levels = [self.levels.get(station, unknown) for station in stations]
        return np.array(levels, np.float32).reshape(len(stations), channels)


class TrafficDataset(Dataset):
    def __init__(self, records: Records, terms: Terms, steps: int) -> None:
        self._plan = plan = Plan.of(terms)
        flows = on_grid(records, plan.grid, plan.channels)
        if not flows.stations:
            raise Refusal("No station's readings add up to the steps that were agreed for tonight.")
        self._training = _training_origins(plan)
        self._held_out = _thinned(plan.open_steps(plan.held_out_days), _MOST_HELD_OUT)
        self._average = HistoricalAverage(flows, plan, terms.calendar)
        origins = np.concatenate([self._training, self._held_out])
        self._windows = windows_type(plan)(
            flows, plan, terms.calendar, self._average.levels, origins
        )
        self.rows = flows.stations
        self.steps = steps
        self.examples = max(1, self._average.readings)

    def batches(self, own: Rng, shared: Rng) -> Iterator[Arrays]:
        origins = shared.choice(self._training, self.steps * BATCH_WINDOWS)
        present = (own.random((origins.size, 1, 1)) >= _ABSENCE).astype(np.float32)
        # With few stations, a batch is too small to be worth NumPy's calls by itself.
        at_once = max(1, _STATION_BATCHES // len(self.rows)) * BATCH_WINDOWS
        for part in _slices(origins.size, at_once):
            arrays = self._examples(origins[part]) | {"present": present[part]}
            for batch in _slices(origins[part].size, BATCH_WINDOWS):
                yield {name: array[batch] for name, array in arrays.items()}

    def _examples(self, origins: Array) -> Arrays:
        batch, truth = self._windows.batch(origins), self._windows.truth(origins)
        # Not a mean over this device's stations: the owners' losses must add up.
        share = batch.trust * ~np.isnan(truth) / np.float32(BATCH_WINDOWS)
        return batch.inputs | {"counts": or_zero(truth), "share": share}

    def held_out(self) -> Iterator[Arrays]:
        for part in _slices(self._held_out.size, _HELD_OUT_BATCH):
            origins = self._held_out[part]
            batch, steps = self._windows.batch(origins), steps_ahead(self._plan, origins)
            average = flat(by_station(self._average.at(steps)))
            is_scored = batch.possible & ~np.isnan(average)
            yield batch.inputs | {
                "counts": np.where(is_scored, self._windows.truth(origins), np.nan),
                "average": average,
            }

    def baseline(self, batch: Arrays) -> Arrays:
        return {"forecast": batch["average"]}

    def measure(self, batch: Arrays, outputs: Arrays) -> Arrays:
        """A window is one example, since its stations err together."""
        errors = np.abs(outputs["forecast"] - batch["counts"])
        scored = ~np.isnan(errors)
        windows = scored.any(axis=(1, 2))
        measures = {LOSS: np.nanmean(errors[windows], axis=(1, 2)), "mae": errors[scored]}
        if "margin" in outputs:
            measures["error_in_margins"] = (errors / outputs["margin"])[scored]
        return measures

    def notes(self, measures: Arrays) -> Json:
        levels = {
            station: tuple(None if math.isnan(level) else level for level in its)
            for station, its in zip(self.rows, self._average.levels.tolist(), strict=True)
        }
        factor = margin_factor(measures["error_in_margins"])
        return Notes(levels=levels, margin_factor=factor).model_dump(mode="json")


def _training_origins(plan: Plan) -> Array:
    """Those whose steps ahead all lie before the held-out days."""
    origins = plan.open_steps(plan.training_days)
    return np.asarray(
        origins[plan.grid.day(origins + plan.steps_out - 1) < plan.training_days.stop]
    )


def _thinned(origins: Array, most: int) -> Array:
    places = np.linspace(0, origins.size - 1, min(origins.size, most))
    return np.asarray(origins[places.round().astype(int)])


def _slices(total: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, total, size)]
