"""An owner's conditions in memory: the weather, holidays, events and closures that it knows of."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from nightfleet_core.values import Array
from nightfleet_tasks.traffic.records.clock import DAY
from nightfleet_tasks.traffic.records.reading.condition_names import (
    AND,
    NOTHING,
    closes,
    is_weather,
)
from nightfleet_tasks.traffic.records.reading.condition_rows import EVERYWHERE, Condition, Lasts

YEARS_RECALLED = 2

_MOST_RECALLED_DAYS, _MOST_RECALLED_READINGS = 24, 2_000_000
_DAYS_COMPARED = 7


class Spans(NamedTuple):
    """The conditions of one name, as arrays with an entry for each."""

    since: Array
    until: Array
    is_of_reading: Array  # then it lasts for the step in which it starts
    numbers: Array  # NaN for a word
    words: Array  # empty for a number, and where it was said that nothing is on

    def take(self, rows: Array) -> "Spans":
        return Spans(*(array[rows] for array in self))


@dataclass(frozen=True)
class Conditions:
    """By name, and then by station. Those of `EVERYWHERE` hold at all stations."""

    spans: Mapping[str, Mapping[str, Spans]] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.spans)

    def of(self, stations: Collection[str]) -> "Conditions":
        wanted = {EVERYWHERE, *stations} if self else ()
        kept = {
            name: {station: its for station, its in by_station.items() if station in wanted}
            for name, by_station in self.spans.items()
        }
        return Conditions({name: its for name, its in kept.items() if its})

    def each(self) -> Iterator[tuple[str, str, Spans]]:
        for name, by_station in self.spans.items():
            for station, its in by_station.items():
                yield name, station, its


def gather_conditions(rows: Iterable[Condition]) -> Conditions:
    """Of two with the same time, station and name, the later holds."""
    found = defaultdict[tuple[str, str], dict[int, Condition]](dict)
    for row in rows:
        found[row.name, row.station][row.time] = row
    spans = defaultdict[str, dict[str, Spans]](dict)
    for (name, station), by_time in sorted(found.items()):
        times, _, _, ends, lasts, values = zip(*map(by_time.get, sorted(by_time)), strict=True)
        since, until = np.array(times, np.int64), np.array(ends, np.int64)
        following = np.append(since[1:], until[-1])
        spans[name][station] = Spans(
            since,
            np.where(np.equal(lasts, Lasts.UNTIL_THE_NEXT), np.minimum(until, following), until),
            np.equal(lasts, Lasts.AS_ITS_READING),
            np.array([np.nan if isinstance(its, str) else its for its in values], np.float64),
            np.array([its if isinstance(its, str) else NOTHING for its in values], object),
        )
    return Conditions(dict(spans))


def recalled_days(conditions: Conditions, window: range, readings_a_day: int) -> list[int]:
    """Special days from before a night's window, each with the week before it to compare.

    A yearly holiday is not in the window when it next comes. So the last time of each word is
    taken first, starting with the words that are known to come again.
    """
    days, coming = defaultdict[tuple[str, str], set[int]](set), set[tuple[str, str]]()
    for name, _, its in conditions.each():
        if is_weather(name):
            continue
        for day, said in set(zip((its.since // DAY).tolist(), its.words, strict=True)):
            for word in said.split(AND) if said and not closes(name, said) else ():
                if day >= window.stop - _DAYS_COMPARED:
                    coming.add((name, word))
                elif day >= window.stop - 366 * YEARS_RECALLED:
                    days[name, word].add(day)
    ranked = sorted(
        (word not in coming, rank, -day)
        for word, its in days.items()
        for rank, day in enumerate(sorted(its, reverse=True))
        if day < window.start + _DAYS_COMPARED
    )
    fitting = _MOST_RECALLED_READINGS // (max(readings_a_day, 1) * (_DAYS_COMPARED + 1))
    chosen = list(dict.fromkeys(-day for *_, day in ranked))[: min(_MOST_RECALLED_DAYS, fitting)]
    around = {day - back for day in chosen for back in range(_DAYS_COMPARED + 1)}
    return sorted(day for day in around if day < window.start)
