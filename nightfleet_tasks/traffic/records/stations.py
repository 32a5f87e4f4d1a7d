"""Reads each station's readings as they are stored, with those that are set aside."""

from collections.abc import Iterator, Sequence

import numpy as np
from sqlite_utils import Database

from nightfleet_core.values import Array
from nightfleet_tasks.traffic.records import store

_MOST_NUMBERS = 1_500_000  # in memory at once
_WORTH_A_SCAN = 0.3  # of all stations
_BLANK, _NOT_WHOLE = -1, -2


def tables_of(db: Database, stations: Sequence[int], period: tuple[int, int]) -> Iterator[Array]:
    """For each station, rows of the time and each channel's count, the oldest first."""
    columns = list(store.channels(db).values())
    is_worth_it = len(stations) > max(_WORTH_A_SCAN * len(store.stations(db)), 1)
    if is_worth_it and (scanned := _scan(db, columns, period)) is not None:
        order = np.lexsort(scanned[1::-1])
        edges = np.searchsorted(scanned[0][order], np.array(stations)[:, None] + [0, 1])
        for start, stop in edges.tolist():
            table = np.column_stack([its[order[start:stop]] for its in scanned[1:]]).astype(float)
            table[:, 1:][table[:, 1:] == _BLANK] = np.nan
            yield table
        return
    query = f"""SELECT {", ".join(["time", *columns])} FROM readings
        WHERE station = ? AND time >= ? AND time < ? ORDER BY time"""
    for station in stations:
        rows = db.execute(query, [station, *period]).fetchall()
        yield np.array(rows, np.float64).reshape(-1, 1 + len(columns))


def _scan(db: Database, columns: Sequence[str], period: tuple[int, int]) -> list[Array] | None:
    """All stations, times and counts, unless they are too many, or text would round some.

    One station's rows lie all over the table, and each row that Python fetches is dear. So a single
    pass that gives a text for each column is several times quicker.
    """
    within, most = "FROM readings WHERE time >= ? AND time < ?", _MOST_NUMBERS // (2 + len(columns))
    if db.execute(f"SELECT 1 {within} LIMIT 1 OFFSET {most}", period).fetchone():
        return None
    whole = (
        f"""CASE WHEN {its} >= 0 AND {its} = CAST({its} AS INTEGER) THEN CAST({its} AS INTEGER)
        WHEN {its} ISNULL THEN {_BLANK} ELSE {_NOT_WHOLE} END"""
        for its in columns
    )
    joined = ", ".join(f"group_concat({its})" for its in ("station", "time", *whole))
    texts = db.execute(f"SELECT {joined} {within}", period).fetchone()
    found = [np.fromstring(text or "", np.int64, sep=",") for text in texts]
    return None if any((its == _NOT_WHOLE).any() for its in found[2:]) else found
