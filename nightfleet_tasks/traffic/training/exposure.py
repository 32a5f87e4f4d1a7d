"""How much of each step an owner's conditions cover, at each of its stations."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nightfleet_core.values import Array
from nightfleet_tasks.traffic.records.conditions import Spans
from nightfleet_tasks.traffic.records.reading.condition_names import closes
from nightfleet_tasks.traffic.records.reading.condition_rows import EVERYWHERE
from nightfleet_tasks.traffic.training.grid import Flows, Grid


@dataclass(frozen=True)
class Exposure:
    """The conditions of one name that some stations have in common, on those stations' steps."""

    name: str
    station: str  # `EVERYWHERE` for the stations that have none of their own
    places: list[int]
    spans: Spans
    starts: Array
    seconds: int

    def shares(
        self, values: Array, since: Array | None = None, until: Array | None = None
    ) -> Array:
        """(steps, columns): each span's `values` times the share of the step that it covers."""
        since = self.spans.since if since is None else since
        until = self.spans.until if until is None else until
        edges = np.concatenate([since, until])
        if not edges.size:
            return np.zeros((self.starts.size, values.shape[1]))
        order = np.argsort(edges, kind="stable")
        edges, values = edges[order], values.astype(np.float64)
        rates = np.concatenate([values, -values])[order].cumsum(axis=0)
        totals = np.zeros_like(rates)
        totals[1:] = (rates[:-1] * np.diff(edges)[:, None]).cumsum(axis=0)

        def total_at(times: Array) -> Array:
            times = times.clip(edges[0], edges[-1])
            rows = np.searchsorted(edges, times, side="right") - 1
            return np.asarray(totals[rows] + rates[rows] * (times - edges[rows])[:, None])

        covered = total_at(self.starts + self.seconds) - total_at(self.starts)
        return np.asarray((covered / self.seconds).round(6))

    def share(self, chosen: Array) -> Array:
        """Of each step, by these spans."""
        return np.asarray(np.minimum(self.shares(chosen[:, None])[:, 0], 1))

    def closing(self) -> Array:
        return np.array([closes(self.name, word) for word in self.spans.words], bool)

    def telling(self) -> Array:
        """The spans that say that something is on, short of a closure."""
        return np.asarray(
            (self.spans.words.astype(bool) & ~self.closing()) | ~np.isnan(self.spans.numbers)
        )


class _Sharers(NamedTuple):
    station: str
    delay: int


def exposures(
    flows: Flows, grid: Grid, steps: Array, names: Sequence[str] | None = None
) -> Iterator[Exposure]:
    for name, by_station in flows.conditions.spans.items():
        if names is not None and name not in names:
            continue
        groups = defaultdict[_Sharers, list[int]](list)
        for place, (station, delay) in enumerate(zip(flows.stations, flows.delays, strict=True)):
            groups[_Sharers(station if station in by_station else EVERYWHERE, delay)].append(place)
        for (station, delay), places in groups.items():
            if parts := [by_station[its] for its in sorted({EVERYWHERE, station} & {*by_station})]:
                spans = _snapped(Spans(*map(np.concatenate, zip(*parts, strict=True))), grid, delay)
                yield Exposure(
                    name, station, places, spans, grid.start(steps) + delay, grid.interval
                )


def open_shares(flows: Flows, grid: Grid, steps: Array) -> Array:
    """(steps, stations): 1, less the share of the step for which the station is closed."""
    shares = np.ones((steps.size, len(flows.stations)), np.float32)
    closing = {
        name
        for name, _, its in flows.conditions.each()
        if any(closes(name, word) for word in set(its.words))
    }
    for each in exposures(flows, grid, steps, sorted(closing)):
        left = 1 - each.share(each.closing())[:, None]
        shares[:, each.places] = np.minimum(shares[:, each.places], left)
    return shares


def without_closed_measures(flows: Flows, grid: Grid) -> Flows:
    """A closed station counts nobody, but it has no speed: a 0 would pass for a standstill."""
    if not flows.conditions or flows.are_counts.all():
        return flows
    is_closed = open_shares(flows, grid, flows.steps)[..., None] < 1
    counts = flows.counts.copy()
    counts[:-1][is_closed & ~flows.are_counts] = np.nan
    return replace(flows, counts=counts)


def _snapped(spans: Spans, grid: Grid, delay: int) -> Spans:
    starts = grid.start(grid.step_at(spans.since)) + delay
    return spans._replace(
        since=np.where(spans.is_of_reading, starts, spans.since),
        until=np.where(spans.is_of_reading, starts + grid.interval, spans.until),
    )
