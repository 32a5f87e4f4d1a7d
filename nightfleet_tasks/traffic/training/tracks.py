"""Each station keeps its own step. Those that share one are a track, with a grid of their own.

The model sees every station as so many steps in and out, whatever their length, so the tracks of
one window lie side by side. `origins` are (windows, tracks): each track's first step ahead.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nightfleet_core.models.graphs import PEERS
from nightfleet_core.values import Array
from nightfleet_core.workdays import Calendar
from nightfleet_tasks.traffic.records.series import Records
from nightfleet_tasks.traffic.training.exposure import open_shares, without_closed_measures
from nightfleet_tasks.traffic.training.grid import Flows, Grid, on_grid, present_intervals
from nightfleet_tasks.traffic.training.roads import RoadWindows
from nightfleet_tasks.traffic.training.terms import TrafficTerms
from nightfleet_tasks.traffic.training.windows import (
    Batch,
    LastHourWindows,
    UsualDayWindows,
    Windows,
    steps_ahead,
)

_OF_THE_WHOLE_WINDOW = {"clock", "phases", "present", "told", PEERS}


@dataclass(frozen=True)
class Track:
    """The stations of a device that share one length of step, with their counts."""

    terms: TrafficTerms  # with this track's grid
    flows: Flows

    @classmethod
    def of(cls, records: Records, terms: TrafficTerms, held: Sequence[str] = ()) -> "Track":
        """`held` is what the records call the channels, if they have been renamed."""
        flows = on_grid(records, terms.grid, held or terms.channels)
        return cls(terms, without_closed_measures(flows, terms.grid))


def windows_type(terms: TrafficTerms) -> type[Windows]:
    if terms.last_hour_only:
        return LastHourWindows
    return RoadWindows if terms.slots else UsualDayWindows


def by_step(
    terms: TrafficTerms, stations: Iterable[str], intervals: Mapping[str, int]
) -> list[tuple[TrafficTerms, list[str]]]:
    """Each track's terms and stations. The night's own step comes first, then the shortest."""
    base, groups = terms.grid.interval, dict[int, list[str]]()
    for name in stations:
        groups.setdefault(intervals.get(name, base) if terms.own_steps else base, []).append(name)
    return [
        (
            terms if step == base else terms.with_(grid=Grid(interval=step, offset=0), named=()),
            groups[step],
        )
        for step in sorted(groups, key=lambda step: (step != base, step))
    ]


def tracks_of(
    records: Records, terms: TrafficTerms, intervals: Mapping[str, int] | None = None
) -> list[Track]:
    """Those that have readings. Unless given, a station's step is that of its last readings."""
    intervals = present_intervals(records.times()) if intervals is None else intervals
    tracks = (
        Track.of(records.of(stations), its)
        for its, stations in by_step(terms, records.series, intervals)
    )
    return [track for track in tracks if track.flows.stations]


def stations_of(tracks: Iterable[Track]) -> tuple[str, ...]:
    return tuple(station for track in tracks for station in track.flows.stations)


def origins_at(tracks: Iterable[Track], times: Array) -> Array:
    """The steps in which these times lie, so that every step before one has ended by then."""
    return np.column_stack([track.terms.grid.step_at(times) for track in tracks])


def side_by_side(parts: Sequence[Array]) -> Array:
    """Along the axis of the stations."""
    return np.concatenate(parts, axis=1) if len(parts) > 1 else parts[0]


def are_open(tracks: Sequence[Track], origins: Array) -> Array:
    """(windows, stations, steps ahead, 1): false for a step that a closure covers."""
    parts = []
    for track, its in zip(tracks, origins.T, strict=True):
        steps = steps_ahead(track.terms, its)
        is_open = open_shares(track.flows, track.terms.grid, steps.ravel()) > 0
        parts.append(is_open.reshape(*steps.shape, -1, 1).swapaxes(1, 2))
    return side_by_side(parts)


class TrackWindows:
    """Makes batches of all of a device's tracks, for the origins that it was given."""

    def __init__(
        self, tracks: Sequence[Track], calendar: Calendar, levels: Sequence[Array], origins: Array
    ) -> None:
        self._each = [
            windows_type(track.terms)(track.flows, track.terms, calendar, its, steps)
            for track, its, steps in zip(tracks, levels, origins.T, strict=True)
        ]

    def batch(self, origins: Array) -> Batch:
        parts = [its.batch(steps) for its, steps in zip(self._each, origins.T, strict=True)]
        inputs = {
            name: side_by_side([part.inputs[name] for part in parts])
            for name in parts[0].inputs
            if name not in _OF_THE_WHOLE_WINDOW
        }
        return Batch(
            parts[0].inputs | inputs,
            side_by_side([part.possible for part in parts]),
            side_by_side([part.trust for part in parts]),
            side_by_side([part.unread for part in parts]),
        )

    def truth(self, origins: Array) -> Array:
        return side_by_side(
            [its.truth(steps) for its, steps in zip(self._each, origins.T, strict=True)]
        )
