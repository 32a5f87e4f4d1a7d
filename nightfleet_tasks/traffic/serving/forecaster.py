"""Runs a served release on an owner's readings, for a test period as for one forecast by day."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nightfleet_core.models.graphs import PEERS, SUMMARY
from nightfleet_core.models.served import Served
from nightfleet_core.values import Array
from nightfleet_tasks.traffic.training.dataset import Notes
from nightfleet_tasks.traffic.training.roads import with_rule
from nightfleet_tasks.traffic.training.terms import TrafficTerms
from nightfleet_tasks.traffic.training.tracks import Track, TrackWindows, are_open, stations_of
from nightfleet_tasks.traffic.training.windows import RULE, flat

_BLIND_WIDENING = 0.3  # of the first step, with no latest reading; see docs/results/day.md


@dataclass(frozen=True)
class Forecasts:
    """What a release gives for a batch of moments."""

    # Both (origins, stations, steps ahead, channels), NaN where there is nothing to forecast from.
    counts: Array
    margins: Array  # the interval reaches this far to each side, but not below zero
    is_open: Array  # (origins, stations, steps ahead, 1); both are 0 where it is false
    reporting: Array  # (origins, stations): whether a past step has a reading
    summary: Array
    query: Array
    key: Array
    rule: Array | None  # the simple rule's forecast, where that is not always the usual day


class Forecaster:
    """Runs a release on a device's stations."""

    def __init__(self, served: Served, tracks: Sequence[Track], origins: Array) -> None:
        self._terms = TrafficTerms.of(served.terms)
        notes = Notes.model_validate(served.private.notes)
        self.tracks = tracks = [notes.applied_to(track) for track in tracks]
        self.stations = stations_of(tracks)
        self._served = served.for_rows(self.stations)
        levels = [notes.levels_of(track, self._terms) for track in tracks]
        self._windows = TrackWindows(tracks, served.terms.calendar, levels, origins)
        self.margin_factor, self._repeats_last = notes.margin_factor, notes.repeats_last

    def can_forecast(self, origins: Array) -> Array:
        """For each station, whether some step ahead has anything to be forecast from."""
        return np.asarray(self._windows.batch(origins).possible.any(axis=(0, 2)))

    def forecast(self, origins: Array, peers: Array | None = None) -> Forecasts:
        """For some of the origins that it was made for; alone, unless given the peers' sum."""
        batch = self._windows.batch(origins)
        inputs = with_rule(batch.inputs, self._repeats_last)
        outputs = self._served.run(inputs if peers is None else inputs | {PEERS: peers})
        margins = outputs["margin"] * (self.margin_factor or 1.0)
        shape = (*margins.shape[:2], self._terms.steps_out, len(self._terms.channels))
        margins = margins * _widening(batch.unread, self._terms.steps_out)
        is_open = are_open(self.tracks, origins)
        return Forecasts(
            counts=np.where(batch.possible, outputs["forecast"], np.nan).reshape(shape) * is_open,
            margins=np.where(batch.possible, margins, np.nan).reshape(shape) * is_open,
            is_open=is_open,
            reporting=batch.inputs["reporting"][..., 0] > 0,
            summary=outputs[SUMMARY],
            query=outputs["query"],
            key=outputs["key"],
            rule=inputs[RULE].reshape(shape) if RULE in inputs else None,
        )


def _widening(unread: Array, steps_out: int) -> Array:
    """The model takes a missing reading for a usual one, and so would be as sure as ever.

    A reading counts twice as much as the one before it, and less for steps further ahead.
    """
    weights = 0.5 ** np.arange(unread.shape[2], dtype=np.float32)[::-1]
    share = np.einsum("wstc,t->wsc", unread, weights / weights.sum())[:, :, None]
    ahead = np.arange(1, steps_out + 1, dtype=np.float32)[:, None]
    return flat(1 + _BLIND_WIDENING * share / np.sqrt(ahead))
