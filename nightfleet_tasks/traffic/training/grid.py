"""Steps of equal length, and how readings of different rhythms are put on them."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import median_high, median_low
from typing import NamedTuple

import numpy as np
from pydantic import Field

from nightfleet_core.errors import Refusal
from nightfleet_core.values import Array, Value
from nightfleet_tasks.traffic.records.channel_kinds import are_counts, kind_of
from nightfleet_tasks.traffic.records.clock import DAY, HOUR, MINUTE, to_minute
from nightfleet_tasks.traffic.records.conditions import Conditions
from nightfleet_tasks.traffic.records.rhythm import RECENT_READINGS, commonest_interval, durations
from nightfleet_tasks.traffic.records.series import Link, Records, Series, or_zero, ratio
from nightfleet_tasks.traffic.training.effects import Effects

_MOST_VALUES = 200_000_000
_TELLING_READINGS = 6  # fewer may lie far apart by chance
_ENOUGH_FOR_A_MEAN = 0.499  # of a step: half, less rounding


class Grid(Value):
    """Evenly spaced steps in time: step n starts at `offset + n * interval` seconds."""

    interval: int = Field(ge=MINUTE, le=DAY, multiple_of=MINUTE)
    offset: int = Field(ge=0, lt=DAY, multiple_of=MINUTE)

    def start(self, steps: Array | int) -> Array:
        return np.asarray(self.offset + steps * self.interval)

    def step_at(self, times: Array | int) -> Array:
        return np.asarray((to_minute(times) - self.offset) // self.interval)

    def steps_of(self, days: range) -> Array:
        """The steps that start on these days."""
        before = self.step_at(np.array([days.start, days.stop]) * DAY - MINUTE)
        return np.arange(before[0], before[1]) + 1

    def day(self, steps: Array) -> Array:
        return self.start(steps) // DAY

    def periods(self, steps: Array) -> list[tuple[int, int]]:
        """The times whose readings belong to these sorted steps."""
        runs = np.split(steps, np.flatnonzero(np.diff(steps) > 1) + 1)
        edges = [self.start(np.array([run[0], run[-1] + 1])) - MINUTE // 2 for run in runs]
        return [(int(start), int(end)) for start, end in edges]

    def holds(self, finer: "Grid") -> bool:
        return self.interval % finer.interval == 0


@dataclass(frozen=True)
class Flows:
    """An owner's counts on a grid. Steps without any reading take no room."""

    stations: tuple[str, ...]
    steps: Array  # sorted
    counts: Array  # float32 (steps + 1, stations, channels), NaN where missing and in the last row
    delays: Array  # how many seconds after the grid's each station's steps start
    links: Array  # (links, 2): places in `stations`, each link both ways, sorted
    summed: int  # how many readings were shorter than a step
    unfit: int  # how many were taken as missing, since their length does not add up to a step
    are_counts: Array  # for each channel
    # By station, those that it is linked to, whoever owns them. A release keeps its night's.
    neighbours: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    borders: frozenset[Link] = frozenset()  # `Records.borders`
    conditions: Conditions = field(default_factory=Conditions)
    effects: Effects = field(default_factory=Effects)  # none until a night or a release gives them

    def at(self, steps: Array) -> Array:
        """The counts of any steps, shaped (*steps, stations, channels)."""
        rows = np.searchsorted(self.steps, steps)
        found = np.append(self.steps, 0)[rows] == steps
        return np.asarray(self.counts[np.where(found, rows, -1)])

    def of(self, stations: Sequence[str]) -> "Flows":
        """Just these stations' counts, all missing for one that is not here, and no links."""
        places = {name: place for place, name in enumerate(self.stations)}
        theirs = [places.get(name, -1) for name in stations]
        padded = np.pad(self.counts, [(0, 0), (0, 1), (0, 0)], constant_values=np.nan)
        return replace(
            self,
            stations=tuple(stations),
            counts=padded[:, theirs],
            delays=np.append(self.delays, 0)[theirs],
            links=self.links[:0],
        )


def present_intervals(stations: Mapping[str, Array]) -> dict[str, int]:
    """The shortest step that each can still fill, by its last times. Over a day, it has none."""
    recent = {name: times[-RECENT_READINGS:] for name, times in stations.items()}
    found = {
        name: max(interval, int(durations(recent[name], interval)[-1]))
        for name, interval in _intervals(recent).items()
    }
    return {name: interval for name, interval in found.items() if interval <= DAY}


def station_grids(records: Records) -> dict[str, Grid]:
    grids = {}
    for name, interval in present_intervals(records.times()).items():
        times = records.series[name].times[-RECENT_READINGS:]
        offset = _offset(times, durations(times, interval), interval)
        grids[name] = Grid(interval=interval, offset=offset)
    return grids


def summed_interval(intervals: Collection[int]) -> int:
    """The middle one, or up to an hour, the shortest that the shorter ones add up to as well."""
    middle = interval = median_high(intervals)
    for other in sorted(set(intervals)):
        if other < middle and math.lcm(interval, other) <= max(middle, HOUR):
            interval = math.lcm(interval, other)
    return interval


def common_grid(grids: Iterable[Grid], interval: int) -> Grid:
    """The grid of that interval which suits most of these."""
    held = [grid for grid in grids if interval % grid.interval == 0]
    slowest = max((grid.interval for grid in held), default=0)
    offsets = Counter(sorted(grid.offset for grid in held if grid.interval == slowest))
    return Grid(interval=interval, offset=offsets.most_common(1)[0][0] if offsets else 0)


def on_grid(records: Records, grid: Grid, channels: Sequence[str]) -> Flows:
    """Sum or average readings into the grid's steps. A station with none that fit is left out."""
    fitted = {
        name: its
        for name, interval in _intervals(records.times()).items()
        if (its := _fit(records.series[name], interval, grid, records.channels))
    }
    steps = np.empty(0, np.int64)
    for its in fitted.values():
        steps = np.union1d(steps, its.steps)
    _check_size(steps.size, len(fitted), len(channels))
    counts = np.full((steps.size + 1, len(fitted), len(channels)), np.nan, np.float32)
    for place, its in enumerate(fitted.values()):
        rows = np.searchsorted(steps, its.steps)
        for column, channel in enumerate(channels):
            if channel in records.channels:
                counts[rows, place, column] = its.sums[:, records.channels.index(channel)]
    places = {name: place for place, name in enumerate(fitted)}
    pairs = [(places[a], places[b]) for a, b in records.links if a in places and b in places]
    links = sorted(pairs + [(b, a) for a, b in pairs])
    return Flows(
        tuple(fitted),
        steps,
        counts,
        np.array([its.delay for its in fitted.values()], np.int64),
        np.array(links, np.int64).reshape(-1, 2),
        summed=sum(its.summed for its in fitted.values()),
        unfit=sum(its.unfit for its in fitted.values()),
        are_counts=are_counts(channels),
        neighbours=_neighbours(records),
        borders=frozenset(records.borders()),
        conditions=records.conditions,
    )


def _neighbours(records: Records) -> dict[str, tuple[str, ...]]:
    found: dict[str, set[str]] = {}
    for link in (*records.links, *records.shared):
        for one, other in (link, link[::-1]):
            if one in records.series:
                found.setdefault(one, set()).add(other)
    return {name: tuple(sorted(its)) for name, its in found.items()}


def _check_size(steps: int, stations: int, channels: int) -> None:
    if steps * stations * channels > _MOST_VALUES:
        raise Refusal(
            f"{steps:,} steps of {stations:,} stations in {channels} channels are more than the "
            f"{_MOST_VALUES:,} values that a device may hold at once. Set fewer window_days or "
            "more interval_minutes, or divide the stations among more devices."
        )


class _Fitted(NamedTuple):
    steps: Array
    sums: Array
    delay: int
    summed: int
    unfit: int


def _fit(series: Series, interval: int, grid: Grid, channels: Sequence[str]) -> _Fitted | None:
    """A count that lacks one of its parts is missing: their sum would pass for a low one."""
    seconds = durations(series.times, interval)
    fits = grid.interval % seconds == 0
    if not fits.any():
        return None
    times, seconds = series.times[fits], seconds[fits]
    steps, firsts = np.unique(grid.step_at(times), return_index=True)
    counts = series.counts[fits]
    sums, lacks_parts = (
        np.add.reduceat(counts, firsts),
        np.add.reduceat(seconds, firsts) < grid.interval,
    )
    sums[lacks_parts] = np.nan
    for column, kind in enumerate(map(kind_of, channels)):
        if kind != "count":
            # Detectors give a travel time of 0 when they have matched no vehicle.
            is_read = counts[:, column] > 0 if kind == "time" else ~np.isnan(counts[:, column])
            shares = (is_read * seconds / grid.interval).astype(np.float32)
            sums[:, column] = _means(counts[:, column], shares, firsts)
    if lacks_parts[-1]:  # they may be still to come
        sums[-1] = np.nan
    newest = int(seconds[-1])
    delay = (_offset(times, seconds, newest) - grid.offset) % newest
    return _Fitted(steps, sums, delay, int((seconds < grid.interval).sum()), int((~fits).sum()))


def _means(values: Array, shares: Array, firsts: Array) -> Array:
    covered = np.add.reduceat(shares, firsts)
    sums = np.add.reduceat(or_zero(values) * shares, firsts)
    return ratio(sums, covered * (covered > _ENOUGH_FOR_A_MEAN))


def _intervals(stations: Mapping[str, Array]) -> dict[str, int]:
    """Each station's commonest. One with few readings is taken to be no slower than the others."""
    found = {name: commonest_interval(times) for name, times in stations.items()}
    few = {name for name in found if stations[name].size < _TELLING_READINGS}
    telling = [interval for name, interval in found.items() if interval and name not in few]
    typical = median_low(telling or [interval for interval in found.values() if interval] or [0])
    found |= {name: min(found[name] or typical, typical) for name in few}
    return {name: interval for name, interval in found.items() if interval}


def _offset(times: Array, seconds: Array, interval: int) -> int:
    """The commonest start of the readings that last `interval`."""
    its = times[seconds == interval]
    offsets, sizes = np.unique(to_minute(its if its.size else times) % interval, return_counts=True)
    return int(offsets[sizes.argmax()])
