"""Steps of equal length, and how readings of different rhythms are put on them."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median_low

import numpy as np
from pydantic import Field

from nightfleet_core.errors import Refusal
from nightfleet_core.values import Array, Value
from nightfleet_tasks.traffic.clock import DAY, HOUR, MINUTE
from nightfleet_tasks.traffic.records import Records, Series

_MOST_VALUES = 200_000_000
_TELLING_READINGS = 6  # fewer may lie far apart by chance


class Grid(Value):
    """Step n starts at `offset + n * interval` seconds."""

    interval: int = Field(ge=MINUTE, le=DAY, multiple_of=MINUTE)
    offset: int = Field(ge=0, lt=DAY, multiple_of=MINUTE)

    def start(self, steps: Array | int) -> Array:
        return np.asarray(self.offset + steps * self.interval)

    def step_at(self, times: Array | int) -> Array:
        return np.asarray((_to_minute(times) - self.offset) // self.interval)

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

    def at(self, steps: Array) -> Array:
        """The counts of any steps, shaped (*steps, stations, channels)."""
        rows = np.searchsorted(self.steps, steps)
        found = np.append(self.steps, 0)[rows] == steps
        return np.asarray(self.counts[np.where(found, rows, -1)])


def station_grids(records: Records) -> dict[str, Grid]:
    """Each station's own rhythm. One that reads less than once a day has none."""
    intervals = {name: _interval(series.times) for name, series in records.series.items()}
    telling = [
        interval
        for name, interval in intervals.items()
        if interval and records.series[name].times.size >= _TELLING_READINGS
    ]
    typical = median_low(
        telling or [interval for interval in intervals.values() if interval] or [0]
    )
    grids = {}
    for name, series in records.series.items():
        interval = intervals[name]
        if series.times.size < _TELLING_READINGS:
            interval = min(interval or typical, typical)
        if 0 < interval <= DAY:
            offsets, sizes = np.unique(_to_minute(series.times) % interval, return_counts=True)
            grids[name] = Grid(interval=interval, offset=int(offsets[sizes.argmax()]))
    return grids


def common_grid(grids: Iterable[Grid], interval: int | None = None) -> Grid:
    """The finest grid that these add up to, or theirs for a given interval.

    A few slow counters do not make it coarser than an hour; it does not hold those.
    """
    grids = list(grids)
    if interval is None:
        interval = median_low(grid.interval for grid in grids)
        coarsest = max(interval, HOUR)
        for other in sorted({grid.interval for grid in grids}):
            if math.lcm(interval, other) <= coarsest:
                interval = math.lcm(interval, other)
    held = [grid for grid in grids if interval % grid.interval == 0]
    slowest = max((grid.interval for grid in held), default=0)
    offsets = Counter(sorted(grid.offset for grid in held if grid.interval == slowest))
    return Grid(interval=interval, offset=offsets.most_common(1)[0][0] if offsets else 0)


def on_grid(records: Records, grid: Grid, channels: Sequence[str]) -> Flows:
    """Sum each station's readings into the grid's steps. Stations that do not fit are left out."""
    grids = {name: own for name, own in station_grids(records).items() if grid.holds(own)}
    steps = np.empty(0, np.int64)
    for name in grids:
        steps = np.union1d(steps, grid.step_at(records.series[name].times))
    _check_size(steps.size, len(grids), len(channels))
    counts = np.full((steps.size + 1, len(grids), len(channels)), np.nan, np.float32)
    for place, (name, own) in enumerate(grids.items()):
        its_steps, sums = _summed(records.series[name], grid, grid.interval // own.interval)
        rows = np.searchsorted(steps, its_steps)
        for column, channel in enumerate(channels):
            if channel in records.channels:
                counts[rows, place, column] = sums[:, records.channels.index(channel)]
    places = {name: place for place, name in enumerate(grids)}
    pairs = [(places[a], places[b]) for a, b in records.links if a in places and b in places]
    links = sorted(pairs + [(b, a) for a, b in pairs])
    delays = [(own.offset - grid.offset) % own.interval for own in grids.values()]
    return Flows(
        tuple(grids),
        steps,
        counts,
        np.array(delays, np.int64),
        np.array(links, np.int64).reshape(-1, 2),
    )


def _check_size(steps: int, stations: int, channels: int) -> None:
    if steps * stations * channels > _MOST_VALUES:
        raise Refusal(
            f"{steps:,} steps of {stations:,} stations in {channels} channels are more than the "
            f"{_MOST_VALUES:,} values that a device may hold at once. Set fewer window_days or "
            "more interval_minutes, or divide the stations among more devices."
        )


def _summed(series: Series, grid: Grid, parts: int) -> tuple[Array, Array]:
    """A step that lacks one of its parts is missing: their sum would pass for a low count."""
    steps, firsts, sizes = np.unique(
        grid.step_at(series.times), return_index=True, return_counts=True
    )
    sums = np.add.reduceat(series.counts, firsts)
    sums[sizes < parts] = np.nan
    return steps, sums


def _interval(times: Array) -> int:
    """The shortest of the common gaps between readings, or 0. Missing ones make longer gaps."""
    gaps = np.diff(_to_minute(times))
    gaps, sizes = np.unique(gaps[gaps > 0], return_counts=True)
    return int(gaps[2 * sizes >= sizes.max()][0]) if gaps.size else 0


def _to_minute(times: Array | int) -> Array:
    """Loggers stamp their readings a few seconds early or late."""
    return np.asarray((times + MINUTE // 2) // MINUTE * MINUTE)
