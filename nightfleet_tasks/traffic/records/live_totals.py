"""Turns running totals that come a message at a time into counts.

A counter's last totals are kept. The first that lies near the edge of an interval stands for that
edge, and an interval's count is the difference of its two edges. So the counts add up to what the
counter counted, however often it reports, and a total that comes twice changes nothing.
"""

from collections import defaultdict
from collections.abc import Iterator
from statistics import median_low

import numpy as np
from sqlite_utils import Database

from nightfleet_core.errors import Refusal
from nightfleet_core.records import imports, renamings
from nightfleet_core.tables.notes import quoted
from nightfleet_core.values import Array
from nightfleet_tasks.traffic.records import store
from nightfleet_tasks.traffic.records.clock import DAY, MINUTE, to_minute
from nightfleet_tasks.traffic.records.reading import CounterFile, Readings
from nightfleet_tasks.traffic.records.reading.cumulative import moves_of
from nightfleet_tasks.traffic.records.reading.sheet import commonest
from nightfleet_tasks.traffic.records.repeated_hour import note_doubled
from nightfleet_tasks.traffic.records.rhythm import TELLING_GAPS, commonest_interval

_KEPT_EDGES, _KEPT_OTHERS = 100, 2 * TELLING_GAPS
_OF_COUNTER = "station = ? AND channel = ?"


def counts_from_totals(db: Database, file: CounterFile, channels: list[str]) -> Readings:
    """The intervals that these totals complete, and that have no count yet."""
    renamed = renamings.aliases(db, "station")
    given = defaultdict[tuple[str, int], dict[int, float]](dict)
    for chunk in file.readings():
        for row, place in np.argwhere(~np.isnan(chunk.counts)).tolist():
            station = renamed.get(chunk.station[row], chunk.station[row])
            given[station, place][int(chunk.time[row])] = float(chunk.counts[row, place])
    # Where the clocks went back, the first total holds. The hour's last interval gets the rest.
    twice = defaultdict[tuple[str, int], dict[int, float]](dict)
    for station, time, _, place, total in reversed(file.in_repeated_hour):
        twice[renamed.get(station, station), place][time] = total
    found = defaultdict[tuple[str, int], list[float]](lambda: [np.nan] * len(channels))
    for (station, place), totals in given.items():
        counter = _Counter(db, station, channels[place])
        for time, count in counter.take(totals | counter.first_of(twice[station, place])):
            found[station, time][place] = count
    counts = np.array([*found.values()], np.float64).reshape(-1, len(channels))
    return Readings([key[0] for key in found], np.array([key[1] for key in found], int), counts)


class _Counter:
    """One channel of one station."""

    def __init__(self, db: Database, station: str, channel: str) -> None:
        self._db, self._key = db, (station, channel)
        query = f"SELECT time, total, edge FROM totals WHERE {_OF_COUNTER}"
        rows = db.execute(query, self._key).fetchall()
        self._totals: dict[int, float] = {time: total for time, total, _ in rows}
        self._edges: dict[int, float] = {edge: total for _, total, edge in rows if edge is not None}
        self._unused = [time for time, _, edge in rows if edge is None]
        column = store.channels(db).get(channel, "NULL")
        self._counted = f"""SELECT time FROM readings WHERE {column} NOTNULL
            AND station = (SELECT id FROM stations WHERE name = ?)"""

    def first_of(self, totals: dict[int, float]) -> dict[int, float]:
        """For times that come twice: the totals that are held, and else these."""
        first = {time: self._totals.get(time, total) for time, total in totals.items()}
        note_doubled(self._db, (time for time, total in totals.items() if first[time] != total))
        return first

    def take(self, totals: dict[int, float]) -> Iterator[tuple[int, float]]:
        if any(self._totals.get(time, total) != total for time, total in totals.items()):
            raise Refusal(
                f"The station {quoted(self._key[0])} has another total for that time. If a field "
                "such as a lane tells them apart, repeat --column station=NAME for it."
            )
        new = {time: total for time, total in totals.items() if time not in self._totals}
        self._totals |= new
        into = imports.current(self._db).id
        rows = [(*self._key, *each, into) for each in new.items()]
        self._db.conn.executemany("INSERT INTO totals VALUES (?, ?, ?, ?, ?, NULL)", rows)
        times = np.array(sorted(self._totals))
        if (grid := self._grid(times)) is not None:
            gap = median_low(np.diff(times)[-_KEPT_OTHERS:].tolist() or [MINUTE])
            claimed = self._claim_edges(sorted([*self._unused, *new]), *grid, gap)
            yield from self._counts_beside(claimed, grid[0])
        for kind, kept in (("NOTNULL", _KEPT_EDGES), ("ISNULL", _KEPT_OTHERS)):
            self._db.conn.execute(
                f"""DELETE FROM totals WHERE rowid IN (SELECT rowid FROM totals WHERE {_OF_COUNTER}
                AND edge {kind} ORDER BY rowid DESC LIMIT -1 OFFSET {kept})""",
                self._key,
            )

    def _grid(self, times: Array) -> tuple[int, int] | None:
        """The interval and an edge: those of the station's counts, or else of its totals."""
        query = f"{self._counted} ORDER BY time DESC LIMIT {_KEPT_OTHERS}"
        counted = np.array(self._db.execute(query, self._key[:1]).fetchall()[::-1], int).ravel()
        gaps = np.maximum(to_minute(np.diff(times)), MINUTE)
        if counted.size > TELLING_GAPS and (step := commonest_interval(counted)):
            latest = gaps[-TELLING_GAPS:]
            if latest.size < TELLING_GAPS or latest.min() <= step or np.ptp(latest):
                return step, int(counted[-1])
            return int(latest[0]), int(to_minute(times[-1]))  # it now reports less often
        if not gaps.size:
            return None
        step = commonest(gaps)
        edges = to_minute(times[1:][gaps == step])
        # A single gap may be odd, as when a counter reports at once on being switched on.
        is_round = not DAY % step and not edges[-1] % step
        return (step, int(edges[-1])) if is_round or edges.size > 1 else None

    def _claim_edges(self, times: list[int], step: int, phase: int, gap: int) -> set[int]:
        claimed = set()
        for time in times:
            edge = time + step // 2 - (time + step // 2 - phase) % step
            # If it is earlier than this, the counter's next total will be nearer.
            if edge not in self._edges and 2 * (edge - time) <= gap:
                self._edges[edge] = self._totals[time]
                query = f"UPDATE totals SET edge = ? WHERE {_OF_COUNTER} AND time = ?"
                self._db.conn.execute(query, [edge, *self._key, time])
                claimed.add(edge)
        return claimed

    def _counts_beside(self, claimed: set[int], step: int) -> Iterator[tuple[int, float]]:
        edges = sorted(self._edges)
        moves = moves_of(np.array([self._edges[edge] for edge in edges]))
        for start, end, count in zip(edges, edges[1:], moves.tolist(), strict=False):
            if end - start == step and {start, end} & claimed and not np.isnan(count):
                query = f"{self._counted} AND time = ?"
                if not self._db.execute(query, [self._key[0], start]).fetchall():
                    yield start, count
