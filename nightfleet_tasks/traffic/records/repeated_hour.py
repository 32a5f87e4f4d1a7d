"""Adds up live counts of the hour that comes twice, as the reader does within one file.

Each count of that hour is kept as it came. So the sum is the same however the messages are
batched, and one that comes again adds nothing.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np
from sqlite_utils import Database

from nightfleet_core.errors import Refusal
from nightfleet_core.records import imports, renamings
from nightfleet_core.tables.notes import quoted
from nightfleet_core.tables.times import NO_OFFSET
from nightfleet_tasks.traffic.records.channel_kinds import kind_of
from nightfleet_tasks.traffic.records.clock import DAY, HOUR
from nightfleet_tasks.traffic.records.reading import CounterFile, Readings

Key = tuple[str, int]  # a station and a time

_Cell = tuple[str, int, str]  # and a channel
_Passes = dict[_Cell, Counter[tuple[int, float]]]  # how often each offset and count has come


def with_both_passes(
    db: Database, file: CounterFile, channels: list[str]
) -> tuple[Readings, set[Key]]:
    """The file's counts with the earlier messages' added, and which of them that revises."""
    renamed, into = renamings.aliases(db, "station"), imports.current(db).id
    days = {time // DAY for _, time, *_ in file.in_repeated_hour}
    passes = _kept(db, days)
    before = _sums(passes)
    given = set[_Cell]()
    for station, time, offset, place, count in file.in_repeated_hour:
        given.add(cell := (renamed.get(station, station), time, channels[place]))
        if passes[cell][offset, count] < 2:
            passes[cell][offset, count] += 1
            row = [*cell, offset, count, into]
            db.conn.execute("INSERT INTO passes VALUES (?, ?, ?, ?, ?, ?)", row)
    sums = _sums(passes)
    revised = {cell for cell in before if before[cell] != sums[cell] and cell[2] in channels}
    note_doubled(db, {cell[1] for cell in given if len(passes[cell]) > 1})
    rows = defaultdict[Key, list[float]](lambda: [np.nan] * len(channels))
    for chunk in file.readings():
        names = [renamed.get(name, name) for name in chunk.station]
        keys = zip(names, chunk.time.tolist(), strict=True)
        rows.update(zip(keys, chunk.counts.tolist(), strict=True))
    for cell in given | revised:
        for place in (place for place, name in enumerate(channels) if name == cell[2]):
            rows[cell[:2]][place] = sums[cell]
    stations, times = zip(*rows, strict=True)
    counts = Readings(list(stations), np.array(times), np.array([*rows.values()]))
    return counts, {cell[:2] for cell in revised}


def note_doubled(db: Database, times: Iterable[int]) -> None:
    """Their counts are of two intervals, which is no cause for an alarm."""
    db.conn.executemany("INSERT OR IGNORE INTO doubled VALUES (?)", zip(times))


def _kept(db: Database, days: Iterable[int]) -> _Passes:
    passes: _Passes = defaultdict(Counter)
    query = (
        "SELECT station, time, channel, utc_offset, count FROM passes WHERE time >= ? AND time < ?"
    )
    for day in days:
        for station, time, channel, *its in db.execute(query, [day * DAY, (day + 1) * DAY]):
            passes[station, time, channel][its[0], its[1]] += 1
    return passes


def _sums(passes: _Passes) -> dict[_Cell, float]:
    """Equal counts without an offset are two readings too, once others show the hour repeated."""
    repeating = {time // HOUR for (_, time, _), its in passes.items() if len(its) > 1}
    sums = {}
    for cell, its in passes.items():
        offsets = [offset for offset, _ in its]
        lack_offsets = set(offsets) == {NO_OFFSET}
        are_apart = NO_OFFSET not in offsets and len(set(offsets)) == len(its)
        if len(its) > 2 or not (lack_offsets or are_apart or len({count for _, count in its}) == 1):
            raise Refusal(
                f"The station {quoted(cell[0])} has other counts for that time already. If a field "
                "such as a lane tells them apart, repeat --column station=NAME for it."
            )
        counts = [count for _, count in its]
        if lack_offsets and len(its) == 1 and cell[1] // HOUR in repeating:
            counts *= min(its.total(), 2)
        sums[cell] = sum(counts) if lack_offsets or are_apart else counts[0]
        if kind_of(cell[2]) != "count":
            sums[cell] = sum(counts) / len(counts)
    return sums
