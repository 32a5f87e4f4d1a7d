"""Tells which conditions moved a forecast, and by how much."""

from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np

from nightfleet_core.tables.notes import quoted
from nightfleet_core.values import Array, Value
from nightfleet_core.workdays import Calendar
from nightfleet_tasks.traffic.records.reading.condition_names import AND, YES, is_weather
from nightfleet_tasks.traffic.training.exposure import Exposure, exposures
from nightfleet_tasks.traffic.training.factors import parts
from nightfleet_tasks.traffic.training.tracks import Track

_SLIGHT = 0.01
_IN_WORDS = {0.0: "so it is closed", 1.0: "of which this release knows no effect"}


class Influence(Value):
    """One condition that changes what is expected of a station, in the step where it does most."""

    station: str
    name: str
    value: str  # empty just before or after an event
    factor: float  # on the usual count; 0 for a closure, and 1 if no effect was learned
    channel: str = ""  # that it changes most, or none if the factor holds for all

    def in_words(self) -> str:
        what = f"{quoted(self.name)}{f' is {quoted(self.value)}' * (self.value not in ('', YES))}"
        changed = f"so {self.factor - 1:+.0%} on the usual {self.channel or 'count'}"
        change = _IN_WORDS.get(self.factor, changed)
        return f"Known ahead for {self.station}: {what}, {change}."


def influences(
    tracks: Sequence[Track], calendar: Calendar, steps: Iterable[Array], asked: Collection[str]
) -> list[Influence]:
    """For each track's steps. The tracks are a `Forecaster`'s, which have its effects."""
    wanted, found = set(asked), dict[tuple[str, str], Influence]()
    for track, its in zip(tracks, steps, strict=True):
        for each, place, step, factor, channel in _noteworthy(track, calendar, its):
            if (station := track.flows.stations[place]) in wanted:
                found[station, each.name] = Influence(
                    station=station,
                    name=each.name,
                    value=_value(each, step),
                    factor=round(factor, 3),
                    channel=channel,
                )
    return list(found.values())


def _noteworthy(
    track: Track, calendar: Calendar, steps: Array
) -> Iterator[tuple[Exposure, int, int, float, str]]:
    """A station's place, a step, its factor and channel. The last for a name says most."""
    known = list(exposures(track.flows, track.terms.grid, steps))
    for each in known:
        if not is_weather(each.name) and (shares := each.share(each.telling())).any():
            yield from ((each, place, int(shares.argmax()), 1.0, "") for place in each.places)
    for each, logs in parts(track.flows, track.terms.grid, calendar, steps):
        for place, its in zip(each.places, logs.swapaxes(0, 1), strict=True):
            step, channel = np.unravel_index(np.abs(its).argmax(), its.shape)
            if abs(its[step, channel]) >= _SLIGHT:
                factor = float(np.exp(its[step, channel]))
                yield each, place, int(step), factor, track.terms.channels[channel]
    for each in known:
        if (shares := each.share(each.closing())).any():
            left = 1 - float(shares.max())
            yield from ((each, place, int(shares.argmax()), left, "") for place in each.places)


def _value(each: Exposure, step: int) -> str:
    start = each.starts[step]
    spans = each.spans.take((each.spans.since < start + each.seconds) & (each.spans.until > start))
    if (numbers := spans.numbers[~np.isnan(spans.numbers)]).size:
        return f"{numbers.mean():g}"
    return AND.join(sorted(set(spans.words) - {""}))
