"""Tells which conditions moved a forecast, and by how much."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from nightfleet_core.tables.notes import quoted
from nightfleet_core.values import Array, Value
from nightfleet_core.workdays import Calendar
from nightfleet_tasks.traffic.records.reading.condition_names import AND, YES
from nightfleet_tasks.traffic.training.exposure import Exposure, exposures
from nightfleet_tasks.traffic.training.factors import parts
from nightfleet_tasks.traffic.training.tracks import Track

_SLIGHT = 0.01


class Influence(Value):
    """One condition that changes what is expected of a station, in the step where it does most."""

    station: str
    name: str
    value: str  # empty just before or after an event
    factor: float  # on the usual count; 0 for a closure

    def in_words(self) -> str:
        what = f"{quoted(self.name)}{f' is {quoted(self.value)}' * (self.value not in ('', YES))}"
        change = f"{self.factor - 1:+.0%} on the usual count" if self.factor else "closed"
        return f"Known ahead for {self.station}: {what}, so {change}."


def influences(
    tracks: Sequence[Track], calendar: Calendar, steps: Sequence[Array], asked: Collection[str]
) -> list[Influence]:
    """For each track's steps. The tracks are a `Forecaster`'s, which have its effects."""
    wanted = set(asked)
    return [
        Influence(
            station=station, name=each.name, value=_value(each, step), factor=round(factor, 3)
        )
        for track, its in zip(tracks, steps, strict=True)
        for each, place, step, factor in _strongest(track, calendar, its)
        if (station := track.flows.stations[place]) in wanted and abs(factor - 1) >= _SLIGHT
    ]


def _strongest(
    track: Track, calendar: Calendar, steps: Array
) -> Iterator[tuple[Exposure, int, int, float]]:
    for each in exposures(track.flows, track.terms.grid, steps):
        closed = each.share(each.closing())
        yield from ((each, at, int(closed.argmax()), 1 - float(closed.max())) for at in each.places)
    for each, logs in parts(track.flows, track.terms.grid, calendar, steps):
        for place, its in zip(each.places, logs.swapaxes(0, 1), strict=True):
            step, channel = np.unravel_index(np.abs(its).argmax(), its.shape)
            yield each, place, int(step), float(np.exp(its[step, channel]))


def _value(each: Exposure, step: int) -> str:
    start = each.starts[step]
    spans = each.spans.take((each.spans.since < start + each.seconds) & (each.spans.until > start))
    if (numbers := spans.numbers[~np.isnan(spans.numbers)]).size:
        return f"{numbers.mean():g}"
    return AND.join(sorted(set(spans.words) - {""}))
