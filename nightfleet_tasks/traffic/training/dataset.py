"""One owner's examples for one night. Every owner draws the same windows."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from nightfleet_core.errors import Refusal
from nightfleet_core.models.graphs import LOSS
from nightfleet_core.seeds import Rng
from nightfleet_core.task import Dataset
from nightfleet_core.terms import Terms
from nightfleet_core.values import Array, Arrays, Json, Value
from nightfleet_tasks.traffic.records.channel_kinds import kind_of
from nightfleet_tasks.traffic.records.clock import DAY, MINUTE
from nightfleet_tasks.traffic.records.series import Records, mean_along, or_zero, ratio
from nightfleet_tasks.traffic.training.effect_fitting import with_fitted_effects
from nightfleet_tasks.traffic.training.effects import Effects
from nightfleet_tasks.traffic.training.roads import with_rule
from nightfleet_tasks.traffic.training.terms import TrafficTerms
from nightfleet_tasks.traffic.training.tracks import (
    Track,
    TrackWindows,
    origins_at,
    side_by_side,
    stations_of,
    tracks_of,
)
from nightfleet_tasks.traffic.training.usual import HistoricalAverage
from nightfleet_tasks.traffic.training.windows import (
    RULE,
    blended,
    by_station,
    flat,
    margin_factor,
    steps_ahead,
)

BATCH_WINDOWS = 16

_ABSENCE = 0.1  # the share of windows that a device trains on alone, as it may have to forecast
_AS_NEW = 0.25  # of a road's stations train without their embedding, as a new owner's must forecast
_STATION_BATCHES = 120
_LONG_STEP = DAY // 2  # from which a night has so few windows that it would learn them by heart
_HELD_OUT_BATCH, _MOST_HELD_OUT = 32, 384  # each batch costs an exchange


class Notes(Value):
    """What a device keeps with a release. It is empty on one that missed the night."""

    levels: dict[str, tuple[float | None, ...]] = {}  # by station, each channel's training mean
    margin_factor: float | None = None  # None with too few held-out readings
    minutes: dict[str, int] = {}  # the step of each station that does not have the night's
    effects: dict[int, Effects] = {}  # by the length of a step, in seconds
    neighbours: dict[str, tuple[str, ...]] = {}  # in the order of the weights that were learned
    repeats_last: tuple[bool, ...] = ()  # by step and channel: whether that is the simple rule

    def renamed(self, names: Mapping[str, str]) -> "Notes":
        return self.with_(
            levels={names.get(old, old): its for old, its in self.levels.items()},
            minutes={names.get(old, old): its for old, its in self.minutes.items()},
            effects={step: its.renamed(names) for step, its in self.effects.items()},
            neighbours={
                names.get(old, old): tuple(names.get(each, each) for each in its)
                for old, its in self.neighbours.items()
            },
        )

    def applied_to(self, track: Track) -> Track:
        effects = self.effects.get(track.terms.grid.interval, track.flows.effects)
        return replace(
            track,
            flows=replace(
                track.flows,
                effects=effects,
                neighbours={**track.flows.neighbours, **self.neighbours},
            ),
        )

    def levels_of(self, track: Track, night: TrafficTerms) -> Array:
        """Unknown for a newcomer, and for a station whose step has changed since."""
        base, unknown = night.grid.interval // MINUTE, (None,) * len(night.channels)
        levels = [
            self.levels.get(station, unknown)
            if self.minutes.get(station, base) * MINUTE == track.terms.grid.interval
            else unknown
            for station in track.flows.stations
        ]
        return np.array(levels, np.float32).reshape(len(levels), len(unknown))


class TrafficDataset(Dataset):
    """One owner's windows of counts for one night."""

    def __init__(self, records: Records, terms: Terms, steps: int) -> None:
        self._terms = agreed = TrafficTerms.of(terms)
        self._tracks = tracks = [
            with_fitted_effects(its, records, terms.calendar) for its in tracks_of(records, agreed)
        ]
        if not tracks:
            raise Refusal("No station's readings add up to the steps that were agreed for tonight.")
        held_out = _thinned(agreed.open_steps(agreed.held_out_days), _MOST_HELD_OUT)
        self._training = origins_at(
            tracks, agreed.grid.start(training := _training_origins(agreed))
        )
        self._training_present = _present(training, agreed, terms)
        self._held_out_present = _present(held_out, agreed, terms)
        self._held_out_steps = held_out
        self._held_out = origins_at(tracks, agreed.grid.start(held_out))
        self._averages = [HistoricalAverage(its.flows, its.terms, terms.calendar) for its in tracks]
        levels = [average.levels for average in self._averages]
        origins = np.concatenate([self._training, self._held_out])
        self._windows = TrackWindows(tracks, terms.calendar, levels, origins)
        self._intervals = np.array([its.terms.grid.interval for its in tracks]).repeat(
            [len(its.flows.stations) for its in tracks]
        )
        # A longer step has larger errors and comes up in more windows, so it weighs less.
        self._weights = np.minimum(agreed.grid.interval / self._intervals, 1, dtype="f")[:, None]
        self._weights = self._weights * _channel_weights(np.concatenate(levels), agreed)
        self.rows = stations_of(tracks)
        self.steps = steps
        self._blends = agreed.grid.interval >= _LONG_STEP and not (
            agreed.slots or agreed.last_hour_only
        )
        self._has_floors = terms.has_floors
        self.examples = max(1, sum(average.readings for average in self._averages))

    def batches(self, own: Rng, shared: Rng) -> Iterator[Arrays]:
        drawn = shared.choice(len(self._training), self.steps * BATCH_WINDOWS)
        origins = self._training[drawn]
        # Under floors all are absent together, or a sum would be of the few who are left.
        is_absent = (shared if self._has_floors else own).random((len(origins), 1, 1)) < _ABSENCE
        present = self._training_present[drawn] * ~is_absent
        angles = shared.uniform(0, 2 * np.pi, len(origins) * self._blends).astype(np.float32)
        # With few stations, a batch is too small to be worth NumPy's calls by itself.
        at_once = max(1, _STATION_BATCHES // len(self.rows)) * BATCH_WINDOWS
        for part in _slices(len(origins), at_once):
            arrays = self._examples(origins[part]) | {"present": present[part]}
            if "known" in arrays:
                arrays["known"] *= own.random(arrays["known"].shape) >= _AS_NEW
            if self._blends:
                arrays = blended(arrays, angles[part])
            for batch in _slices(len(origins[part]), BATCH_WINDOWS):
                yield {name: array[batch] for name, array in arrays.items()}

    def _examples(self, origins: Array) -> Arrays:
        batch, truth = self._windows.batch(origins), self._windows.truth(origins)
        # Not a mean over this device's stations: the owners' losses must add up.
        share = batch.trust * ~np.isnan(truth) / np.float32(BATCH_WINDOWS)
        share = share * self._weights * self._is_trained_on(origins)
        return batch.inputs | {"counts": or_zero(truth), "share": share}

    def _is_trained_on(self, origins: Array) -> Array:
        """Longer steps reach further than the night's own, and may reach the held-out days."""
        parts = []
        for track, steps in zip(self._tracks, origins.T, strict=True):
            days = track.terms.grid.day(steps_ahead(track.terms, steps))[:, None]
            early = (days < self._terms.training_days.stop).repeat(
                len(self._terms.channels), axis=2
            )
            parts.append(early.repeat(len(track.flows.stations), axis=1))
        return side_by_side(parts)

    def held_out(self) -> Iterator[Arrays]:
        for part in _slices(len(self._held_out), _HELD_OUT_BATCH):
            origins = self._held_out[part]
            batch = self._windows.batch(origins)
            averages = [
                flat(by_station(its.at(steps_ahead(self._terms, steps))))
                for its, steps in zip(self._averages, origins.T, strict=True)
            ]
            average = side_by_side(averages)
            is_scored = batch.possible & ~np.isnan(average)
            yield with_rule(batch.inputs, self._repeats_last) | {
                "counts": np.where(is_scored, self._windows.truth(origins), np.nan),
                "average": average,
                "present": self._held_out_present[part],
            }

    def baseline(self, batch: Arrays) -> Arrays:
        return {"forecast": batch.get(RULE, batch["average"])}

    @cached_property
    def _repeats_last(self) -> tuple[bool, ...]:
        """Judged on the held-out days themselves, so that a release faces the better rule."""
        if not self._terms.slots:
            return ()
        lead = np.zeros(self._terms.steps_out * len(self._terms.channels))
        for part in _slices(len(self._held_out), _HELD_OUT_BATCH):
            inputs = self._windows.batch(self._held_out[part]).inputs
            truth = self._windows.truth(self._held_out[part])
            lead += np.nansum(abs(inputs["usual"] - truth) - abs(inputs["last"] - truth), (0, 1))
        return tuple((lead >= 0).tolist())

    def measure(self, batch: Arrays, outputs: Arrays) -> Arrays:
        """A window is one example, since its stations err together."""
        errors = np.abs(outputs["forecast"] - batch["counts"])
        scored = ~np.isnan(errors)
        windows = scored.any(axis=(1, 2))
        weighed = errors[windows] * self._weights
        measures = {LOSS: np.nanmean(weighed, axis=(1, 2)), "mae": errors[scored]}
        if "margin" in outputs:
            measures["error_in_margins"] = (errors / outputs["margin"])[scored]
        return measures

    def clusters(self) -> list[Array]:
        """By day, or by as many days as a window forecasts."""
        grid = self._terms.grid
        is_scored = [~np.isnan(each["counts"]).all(axis=(1, 2)) for each in self.held_out()]
        days = grid.day(self._held_out_steps)[np.concatenate(is_scored)]
        return [(days - days[:1]) // math.ceil(self._terms.steps_out * grid.interval / DAY)]

    def notes(self, measures: Arrays) -> Json:
        means = np.concatenate([average.levels for average in self._averages]).tolist()
        levels = {
            station: tuple(None if math.isnan(level) else level for level in its)
            for station, its in zip(self.rows, means, strict=True)
        }
        minutes = {
            station: interval // MINUTE
            for station, interval in zip(self.rows, self._intervals.tolist(), strict=True)
            if interval != self._terms.grid.interval
        }
        factor = margin_factor(measures["error_in_margins"])
        effects = {its.terms.grid.interval: its.flows.effects for its in self._tracks}
        linked = (its.flows.neighbours for its in self._tracks if self._terms.slots)
        return Notes(
            levels=levels,
            margin_factor=factor,
            minutes=minutes,
            effects=effects,
            neighbours={name: its for each in linked for name, its in each.items()},
            repeats_last=self._repeats_last,
        ).model_dump(mode="json")


def _channel_weights(levels: Array, terms: TrafficTerms) -> Array:
    """Among channels of several kinds, an error counts in percent of its level."""
    weights = np.ones(len(terms.channels), np.float32)
    if terms.slots and len({*map(kind_of, terms.channels)}) > 1:
        weights = or_zero(ratio(100 * weights, mean_along(levels, 0)))
    return np.tile(weights, terms.steps_out)


def _training_origins(terms: TrafficTerms) -> Array:
    """Those whose steps ahead all lie before the held-out days."""
    origins = terms.open_steps(terms.training_days)
    return np.asarray(
        origins[terms.grid.day(origins + terms.steps_out - 1) < terms.training_days.stop]
    )


def _present(origins: Array, agreed: TrafficTerms, terms: Terms) -> Array:
    """1 for each window, or 0 for one whose sum would be of too few stations."""
    is_thin = agreed.is_thin(origins - 1) & terms.has_floors
    return np.asarray(~is_thin, np.float32).reshape(-1, 1, 1)


def _thinned(origins: Array, most: int) -> Array:
    places = np.linspace(0, origins.size - 1, min(origins.size, most))
    return np.asarray(origins[places.round().astype(int)])


def _slices(total: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, total, size)]
