"""A second copy of each day's events, as one array that is read at once.

An answer needs four weeks of a whole village, and SQLite takes a microsecond for each row. A
trigger deletes a bundle with the first change to its day, so none is ever out of date, and none
holds a forgotten household. A day without a bundle is read from the events.
"""

from collections.abc import Collection
from pathlib import Path

import numpy as np
from sqlite_utils import Database

from nightfleet_core.storage.faults import free_bytes
from nightfleet_core.values import Array
from nightfleet_tasks.travel.records.communities import DAY, EVENT

_READ_AT_ONCE = 20_000  # events, which SQLite still sorts in memory
# The log holds new bundles once more, and a forget then needs room for two copies of them.
_ROOM_PER_EVENT = 4 * EVENT.itemsize
_IS_DUE = "events AND bundles.rowid ISNULL AND day IS NOT ?"


def create_table(db: Database) -> None:
    db.execute(
        "CREATE TABLE bundles (village TEXT, day INTEGER, bundle BLOB, UNIQUE (village, day))"
    )
    db.execute(
        """CREATE TRIGGER drop_bundle AFTER UPDATE OF events ON days BEGIN
            DELETE FROM bundles WHERE village = new.village AND day = new.day;
        END"""
    )


def renew(db: Database, open_day: int | None = None) -> None:
    """Bundle the days that have changed, but for one that a feed is still adding to.

    On a nearly full disk they wait, or they would undo the very change that is to free some.
    """
    spans = db.execute(
        f"""SELECT village, min(day), max(day), sum(events)
        FROM days LEFT JOIN bundles USING (village, day) WHERE {_IS_DUE} GROUP BY village""",
        [open_day],
    ).fetchall()
    if not spans or not _has_room_for(db, sum(events for *_, events in spans)):
        return
    for village, first, last, _ in spans:
        rows = db.execute(
            f"""SELECT day, events, {_IS_DUE} FROM days LEFT JOIN bundles USING (village, day)
            WHERE village = ? AND day BETWEEN ? AND ? ORDER BY day""",
            [open_day, village, first, last],
        )
        days, counts, is_due = np.array(rows.fetchall()).T
        due, parts = days[is_due > 0], counts.cumsum()[is_due > 0] // _READ_AT_ONCE
        for part in np.split(due, np.flatnonzero(np.diff(parts)) + 1):
            _bundle(db, village, part.tolist())


def _has_room_for(db: Database, events: int) -> bool:
    [file] = db.execute("SELECT file FROM pragma_database_list WHERE name = 'main'").fetchone()
    return not file or free_bytes(Path(file)) > events * _ROOM_PER_EVENT


def _bundle(db: Database, village: str, days: list[int]) -> None:
    events = from_rows(db, village, (days[0], days[-1] + 1))
    times = events["time"].copy()
    for day in days:
        bundle = events[slice(*times.searchsorted([day * DAY, (day + 1) * DAY]))].tobytes()
        db.conn.execute("INSERT INTO bundles VALUES (?, ?, ?)", [village, day, bundle])


def read(
    db: Database,
    village: str,
    days: tuple[int, int],
    believed: Collection[int],
    after: Array | None = None,
) -> Array:
    """The events of those days in a half-open range that are believed, in order, `after` some."""
    rows = db.execute(
        """SELECT day, bundle FROM days LEFT JOIN bundles USING (village, day)
        WHERE village = ? AND day >= ? AND day < ? AND events ORDER BY day""",
        [village, *days],
    )
    whole = bytearray(b"" if after is None else after.data)
    for day, bundle in rows:
        if day in believed:
            whole += bundle or from_rows(db, village, (day, day + 1)).tobytes()
    return np.frombuffer(whole, EVENT)


def from_rows(
    db: Database, village: str, days: tuple[int, int], household: str | None = None
) -> Array:
    """With the store's ids, in order of time, and then of the household's and the place's name."""
    # CROSS JOIN fixes the order of the loops: one seek for each resident, and never a scan.
    rows = db.execute(
        f"""SELECT time, resident, place, access, leaving
        FROM residents CROSS JOIN events ON resident = residents.id
        WHERE village = :village AND time >= :start AND time < :end
        {"" if household is None else "AND household = :household"}
        ORDER BY time, household, (SELECT name FROM names WHERE names.id = place)""",
        {"village": village, "household": household, "start": days[0] * DAY, "end": days[1] * DAY},
    )
    return np.fromiter(rows, EVENT)
