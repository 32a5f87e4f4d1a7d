"""An owner's readings in memory, NaN where missing, and which of their days a night reads."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import median
from typing import NamedTuple

import numpy as np

from nightfleet_core.errors import Refusal
from nightfleet_core.values import Array
from nightfleet_tasks.traffic.records.clock import DAY, day_number
from nightfleet_tasks.traffic.records.conditions import Conditions
from nightfleet_tasks.traffic.records.reading import Readings
from nightfleet_tasks.traffic.settings import TrafficSettings

MOST_STATIONS = 20_000
MOST_CHANNELS = 64

_WINDOW_STEPS = 6048  # nine weeks of quarter hours
_SHORTEST_WINDOW, _LONGEST_WINDOW = 21, 730

Link = tuple[str, str]


@dataclass(frozen=True)
class Series:
    """One station's readings, oldest first. Each has a count in at least one channel."""

    times: Array
    counts: Array  # float32 (times, channels), NaN where missing


class DayTally(NamedTuple):
    """How much was read on one day."""

    readings: int
    stations: int


@dataclass(frozen=True)
class Records:
    """An owner's readings by station, with the links between stations."""

    channels: tuple[str, ...]  # sorted, so that the order of a file's columns does not matter
    series: Mapping[str, Series]  # by station, in natural order
    links: tuple[Link, ...] = ()
    conditions: Conditions = field(default_factory=Conditions)
    shared: tuple[Link, ...] = ()  # the links that this owner lets cross to another
    recalled: "Records | None" = None  # special days from before a night's window

    def of(self, stations: Iterable[str]) -> "Records":
        kept = _tidy(self.channels, {name: self.series[name] for name in stations}, self.links)
        recalled = self.recalled and self.recalled.of(kept.series.keys() & self.recalled.series)
        shared = tuple(link for link in self.shared if not kept.series.keys().isdisjoint(link))
        conditions = self.conditions.of(kept.series)
        return replace(kept, conditions=conditions, shared=shared, recalled=recalled)

    def during(self, days: range) -> "Records":
        cut = {}
        for name, series in self.series.items():
            start, stop = np.searchsorted(series.times, [days.start * DAY, days.stop * DAY])
            cut[name] = Series(series.times[start:stop], series.counts[start:stop])
        return replace(
            _tidy(self.channels, cut, self.links), conditions=self.conditions, shared=self.shared
        )

    def on(self, days: Sequence[int]) -> "Records":
        rows = {name: np.isin(its.times // DAY, days) for name, its in self.series.items()}
        cut = {n: Series(its.times[rows[n]], its.counts[rows[n]]) for n, its in self.series.items()}
        return _tidy(self.channels, cut, self.links)

    def borders(self) -> list[Link]:
        """The shared links to stations of others, each from this owner's end."""
        both_ways = (ends for link in self.shared for ends in (link, link[::-1]))
        return sorted((a, b) for a, b in both_ways if a in self.series and b not in self.series)

    def readings_a_day(self) -> int:
        return max((tally.readings for tally in self.tallies().values()), default=0)

    def times(self) -> dict[str, Array]:
        return {name: series.times for name, series in self.series.items()}

    def tallies(self) -> dict[int, DayTally]:
        readings: Counter[int] = Counter()
        stations: Counter[int] = Counter()
        for series in self.series.values():
            days, sizes = np.unique(series.times // DAY, return_counts=True)
            readings.update(dict(zip(days.tolist(), sizes.tolist(), strict=True)))
            stations.update(days.tolist())
        return {day: DayTally(readings[day], stations[day]) for day in sorted(readings)}


def gather(
    channels: Sequence[str], chunks: Iterable[Readings], links: Iterable[Link] = ()
) -> Records:
    """Sort readings that come in any order into one series for each station."""
    pieces: defaultdict[str, list[Series]] = defaultdict(list)
    for chunk in chunks:
        rows: defaultdict[str, list[int]] = defaultdict(list)
        for row in np.flatnonzero(~np.isnan(chunk.counts).all(axis=1)).tolist():
            rows[chunk.station[row]].append(row)
        for name, its in rows.items():
            pieces[name].append(Series(chunk.time[its], chunk.counts[its].astype(np.float32)))
        check_size(len(pieces), len(channels))
    series = {name: _joined(pieces.pop(name)) for name in list(pieces)}
    return _tidy(channels, series, links)


def check_size(stations: int, channels: int) -> None:
    if stations > MOST_STATIONS or channels > MOST_CHANNELS:
        raise Refusal(
            f"These readings bring the stations to {stations:,} and the channels to {channels}; "
            f"the limits are {MOST_STATIONS:,} and {MOST_CHANNELS}. Check that the right columns "
            "were taken for stations and counts, or divide the stations among more devices."
        )


def natural_order(name: str) -> tuple[list[tuple[int, str]], str]:
    """A sorting key under which "gate 2" comes before "gate 10"."""
    parts = re.split(r"([0-9]+)", name)
    keys = [(0, part) for part in parts]
    keys[1::2] = [(len(number), number) for number in (part.lstrip("0") for part in parts[1::2])]
    return keys, name


def window_days(steps_per_day: float, settings: TrafficSettings) -> int:
    fitting = min(max(round(_WINDOW_STEPS / steps_per_day), _SHORTEST_WINDOW), _LONGEST_WINDOW)
    return settings.window_days or fitting


def window_around(newest: int, length: int, settings: TrafficSettings) -> range:
    """The `length` days up to `newest`, or as many on each side of a fixed `held_out_from`."""
    if settings.held_out_from is None:
        return range(newest + 1 - length, newest + 1)
    split = min(day_number(settings.held_out_from), newest + 1)
    return range(split - length, min(split + length, newest + 1))


def night_days(tallies: Mapping[int, DayTally], settings: TrafficSettings) -> range:
    """The days that a device brings to a night, given those that it believes."""
    if not tallies:
        return range(0)
    steps_per_day = median(tally.readings / tally.stations for tally in tallies.values())
    return window_around(max(tallies), window_days(steps_per_day, settings), settings)


def _joined(pieces: Sequence[Series]) -> Series:
    times = np.concatenate([piece.times for piece in pieces])
    order = np.argsort(times, kind="stable")
    return Series(times[order], np.concatenate([piece.counts for piece in pieces])[order])


def _tidy(channels: Sequence[str], series: Mapping[str, Series], links: Iterable[Link]) -> Records:
    """Drop the stations, channels and links that have no readings, and sort the rest."""
    stations = sorted((name for name in series if series[name].times.size), key=natural_order)
    used = np.zeros(len(channels), bool)
    for name in stations:
        used |= ~np.isnan(series[name].counts).all(axis=0)
    columns = sorted(np.flatnonzero(used).tolist(), key=lambda column: channels[column])
    kept = {name: series[name] for name in stations}
    if columns != list(range(len(channels))):
        kept = {name: Series(its.times, its.counts[:, columns]) for name, its in kept.items()}
    pairs = {(min(link), max(link)) for link in links if link[0] in kept and link[1] in kept}
    return Records(
        tuple(channels[column] for column in columns),
        kept,
        tuple(sorted(pair for pair in pairs if pair[0] != pair[1])),
    )


def ratio(sums: Array, sizes: Array) -> Array:
    """Means as float32, NaN where there was nothing to average."""
    means = np.full(np.broadcast_shapes(sums.shape, sizes.shape), np.nan, np.float32)
    return np.asarray(np.divide(sums, sizes, out=means, where=sizes > 0, casting="unsafe"))


def mean_along(values: Array, axis: int) -> Array:
    """Of the values that are not missing, and NaN without any. `np.nanmean` would warn."""
    return ratio(or_zero(values).sum(axis=axis), (~np.isnan(values)).sum(axis=axis))


def or_zero(values: Array) -> Array:
    return np.where(np.isnan(values), np.float32(0), values)
