"""Brings `doubts` and `days` in line with the readings, wherever those changed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter

import numpy as np
from sqlite_utils import Database

from nightfleet_core.values import Array
from nightfleet_tasks.traffic.records import store
from nightfleet_tasks.traffic.records.clock import DAY
from nightfleet_tasks.traffic.records.screening import (
    SPELL,
    Screener,
    Verdict,
    reach_of,
    spells_that_see,
)
from nightfleet_tasks.traffic.records.series import Series
from nightfleet_tasks.traffic.records.stations import tables_of

_SPELLS_AT_ONCE = 8

_Doubted = tuple[int, int, int, float, int]  # a row of `doubts`


def review(db: Database) -> None:
    days, due, screener = set[int](), defaultdict[range, list[int]](list), Screener()
    for station, rows in groupby(db.execute("SELECT * FROM stale ORDER BY 1"), itemgetter(0)):
        changed = [day for _, day in rows]
        days.update(changed)
        for spells in _runs(spell for day in changed for spell in spells_that_see(day)):
            due[spells].append(station)
    for spells, stations in due.items():
        reach = reach_of(spells[0])[0], reach_of(spells[-1])[1]
        for station, table in zip(stations, tables_of(db, stations, reach), strict=True):
            days |= _review_station(db, station, spells, table, screener)
    _tally(db, days)
    db.execute("DELETE FROM stale")


def _runs(spells: Iterable[int]) -> Iterator[range]:
    ordered = np.unique(list(spells))
    for run in np.split(ordered, np.flatnonzero(np.diff(ordered) > 1) + 1):
        for start in range(run[0], run[-1] + 1, _SPELLS_AT_ONCE):
            yield range(start, min(start + _SPELLS_AT_ONCE, run[-1] + 1))


def _review_station(
    db: Database, station: int, spells: range, table: Array, screener: Screener
) -> set[int]:
    """Return the days on which its doubts changed."""
    ids, within = store.channel_ids(db), "WHERE station = ? AND time >= ? AND time < ?"
    times, counts = table[:, 0].astype(np.int64), table[:, 1:]
    verdicts = screener.screen(Series(times, counts.astype(np.float32)), spells)

    judged = station, spells.start * SPELL, spells.stop * SPELL
    # What an owner accepts is a count. If another takes its place, that one is judged anew.
    lapsed = []
    for time, _, channel, count in db.execute(f"SELECT * FROM accepted {within}", judged):
        row = int(np.searchsorted(times, time))
        if row < times.size and times[row] == time and counts[row, ids.index(channel)] == count:
            verdicts[row, ids.index(channel)] = Verdict.BELIEVED
        else:
            lapsed.append((time, station, channel))
    at_key = "WHERE time = ? AND station = ? AND channel = ?"
    db.conn.executemany(f"DELETE FROM accepted {at_key}", lapsed)

    before: set[_Doubted] = set(db.execute(f"SELECT * FROM doubts {within}", judged))
    now: set[_Doubted] = {
        (int(times[row]), station, ids[at], float(counts[row, at]), int(verdicts[row, at]))
        for row, at in np.argwhere(verdicts).tolist()
    }
    db.conn.executemany(f"DELETE FROM doubts {at_key}", [row[:3] for row in before - now])
    db.conn.executemany("INSERT INTO doubts VALUES (?, ?, ?, ?, ?)", now - before)
    lone = [row[:2] for row in now - before if row[-1] == Verdict.LONE]
    db.conn.executemany("INSERT OR IGNORE INTO once_lone VALUES (?, ?)", lone)
    return {row[0] // DAY for row in before ^ now if row[-1] == Verdict.LONE}


def _tally(db: Database, days: Iterable[int]) -> None:
    on_day = f"time >= ?1 * {DAY} AND time < (?1 + 1) * {DAY}"
    lone = f"SELECT DISTINCT time, station FROM doubts WHERE {on_day} AND reason = {Verdict.LONE:d}"
    db.conn.executemany(
        f"""INSERT OR REPLACE INTO days (day, readings, stations, lone, accepted)
        SELECT ?1, count(*), count(DISTINCT station), (SELECT count(*) FROM ({lone})),
            (SELECT count(*) FROM (SELECT DISTINCT time, station FROM accepted WHERE {on_day}))
        FROM readings WHERE {on_day} AND NOT EXISTS (
            SELECT 1 FROM doubts WHERE doubts.time = readings.time
            AND doubts.station = readings.station AND reason = {Verdict.LONE:d})""",
        [(day,) for day in days],
    )
    db.execute("DELETE FROM days WHERE readings + lone = 0")
