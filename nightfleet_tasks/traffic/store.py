"""A device's readings in SQLite: a row for each time and station, a column for each channel."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np
from sqlite_utils import Database, Migrations

from nightfleet_core.errors import Refusal
from nightfleet_core.task import Ingested
from nightfleet_tasks.traffic.clock import DAY
from nightfleet_tasks.traffic.reading import CounterFile, Readings
from nightfleet_tasks.traffic.records import Link, Records, Tally, check_size, gather

migrations = Migrations("traffic")

_CHUNK_ROWS = 20_000


@migrations()
def create_tables(db: Database) -> None:
    for table in (
        "stations (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE)",
        # Each channel adds the column `channel_ID` to `readings`.
        "channels (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE)",
        # Time comes first, since a forecast reads a few moments of every station.
        "readings (time INTEGER, station INTEGER, PRIMARY KEY (time, station)) WITHOUT ROWID",
        "days (day INTEGER PRIMARY KEY, readings INTEGER NOT NULL, stations INTEGER NOT NULL)",
        "links (one TEXT, other TEXT, PRIMARY KEY (one, other)) WITHOUT ROWID",
    ):
        db.execute(f"CREATE TABLE {table}")


def add_links(db: Database, file: CounterFile) -> Ingested:
    links = {(min(link), max(link)) for link in file.links() if link[0] != link[1]}
    added = _change(db, "INSERT OR IGNORE INTO links VALUES (?, ?)", links)
    notes = list(file.notes)
    if unknown := sorted({name for link in links for name in link} - set(stations(db))):
        notes.append(
            f'{len(unknown):,} of the linked stations, such as "{unknown[0]}", have no readings '
            "on this device. Their links count only once they do."
        )
    return Ingested("links", added, len(links) - added, notes)


def add_readings(db: Database, file: CounterFile, *, may_correct: bool = True) -> Ingested:
    """A later file's count replaces the one held: exports get corrected. A blank erases nothing."""
    ids = stations(db)
    insert, correct = _statements(columns := _columns(db, file.channels))
    seen = added = corrected = 0
    days: set[int] = set()
    for chunk in file.readings():
        rows = _rows(db, chunk, ids)
        new = _change(db, insert, rows)
        if new < len(rows):
            if not may_correct:
                _refuse_other_counts(db, columns, rows)
            corrected += _change(db, correct, rows)
        seen, added = seen + len(rows), added + new
        days.update(np.unique(chunk.time // DAY).tolist())
    _tally(db, days)
    notes = list(file.notes)
    if corrected:
        notes.append(f"{corrected:,} known readings had other counts; this file's replace them.")
    return Ingested("readings", added, seen - added, notes)


def drop_old(db: Database, keep_days: int) -> int:
    query = "SELECT day FROM days ORDER BY day DESC LIMIT 1 OFFSET ?"
    for (day,) in db.execute(query, [keep_days]).fetchall():
        db.execute("DELETE FROM days WHERE day <= ?", [day])
        return int(db.execute("DELETE FROM readings WHERE time < ?", [(day + 1) * DAY]).rowcount)
    return 0


def stations(db: Database) -> dict[str, int]:
    return dict(db.execute("SELECT name, id FROM stations"))


def links(db: Database) -> list[Link]:
    return list(db.execute("SELECT one, other FROM links"))


def tallies(db: Database) -> dict[int, Tally]:
    rows = db.execute("SELECT day, readings, stations FROM days ORDER BY day")
    return {day: Tally(*tally) for day, *tally in rows}


def first_time(db: Database, since: int) -> int | None:
    query = "SELECT min(time) FROM readings WHERE time >= ?"
    time: int | None = db.execute(query, [since]).fetchone()[0]
    return time


def last_time(db: Database, day: int) -> int:
    """The time of the newest reading up to the end of that day."""
    query = "SELECT max(time) FROM readings WHERE time < ?"
    return int(db.execute(query, [(day + 1) * DAY]).fetchone()[0])


def read(db: Database, periods: Iterable[tuple[int, int]]) -> Records:
    """The readings from the start of each period to just before its end."""
    columns = channels(db)
    return gather(list(columns), _chunks(db, list(columns.values()), periods), links(db))


def _chunks(
    db: Database, columns: Sequence[str], periods: Iterable[tuple[int, int]]
) -> Iterator[Readings]:
    names = {number: name for name, number in stations(db).items()}
    selected = ", ".join(["time", "station", *columns])
    query = f"SELECT {selected} FROM readings WHERE time >= ? AND time < ?"
    rows = (row for period in periods for row in db.execute(query, period))
    while chunk := list(islice(rows, _CHUNK_ROWS)):
        table = np.array(chunk, np.float64)  # NULL becomes NaN
        yield Readings([names[row[1]] for row in chunk], table[:, 0].astype(np.int64), table[:, 2:])


def channels(db: Database) -> dict[str, str]:
    """Each channel's column."""
    return dict(db.execute("SELECT name, 'channel_' || id FROM channels"))


def _columns(db: Database, names: Sequence[str]) -> list[str]:
    known = channels(db)
    check_size(len(stations(db)), len({*known, *names}))
    for name in names:
        if name not in known:
            number = db.execute("INSERT INTO channels (name) VALUES (?)", [name]).lastrowid
            known[name] = f"channel_{number}"
            db.execute(f"ALTER TABLE readings ADD COLUMN {known[name]} REAL")
    return [known[name] for name in names]


def _statements(columns: Sequence[str]) -> tuple[str, str]:
    """One that adds a reading and one that corrects it. Both take a time, a station and counts."""
    names = ", ".join(columns)
    merged = ", ".join(f"coalesce(?{place}, {name})" for place, name in enumerate(columns, 3))
    return (
        f"INSERT OR IGNORE INTO readings (time, station, {names}) "
        f"VALUES (?, ?{', ?' * len(columns)})",
        f"UPDATE readings SET ({names}) = ({merged}) "
        f"WHERE time = ?1 AND station = ?2 AND ({names}) IS NOT ({merged})",
    )


def _refuse_other_counts(
    db: Database, columns: Sequence[str], rows: Iterable[Sequence[float]]
) -> None:
    differs = " OR ".join(f"{name} != ?{place}" for place, name in enumerate(columns, 3))
    query = f"SELECT 1 FROM readings WHERE time = ?1 AND station = ?2 AND ({differs})"
    if any(db.execute(query, row).fetchone() for row in rows):
        raise Refusal(
            "That station has another count for that time. If a field such as a lane tells them "
            "apart, repeat --column station=NAME for it. Corrections must come as files."
        )


def _rows(db: Database, chunk: Readings, ids: dict[str, int]) -> list[tuple[float, ...]]:
    """The readings that hold a count; new stations join `ids`. SQLite stores NaN as NULL."""
    filled = np.flatnonzero(~np.isnan(chunk.counts).all(axis=1))
    names = [chunk.station[row] for row in filled.tolist()]
    for name in dict.fromkeys(names):
        if name not in ids:
            query = "INSERT INTO stations (name) VALUES (?) RETURNING id"
            [(ids[name],)] = db.execute(query, [name]).fetchall()
    check_size(len(ids), chunk.counts.shape[1])
    numbers = [ids[name] for name in names]
    counts = chunk.counts[filled].T.tolist()
    return list(zip(chunk.time[filled].tolist(), numbers, *counts, strict=True))


def _tally(db: Database, days: Iterable[int]) -> None:
    _change(
        db,
        "INSERT OR REPLACE INTO days SELECT ?, count(*), count(DISTINCT station) FROM readings "
        "WHERE time >= ? AND time < ?",
        [(day, day * DAY, (day + 1) * DAY) for day in days],
    )
    db.execute("DELETE FROM days WHERE readings = 0")


def _change(db: Database, statement: str, rows: Iterable[Sequence[object]]) -> int:
    """Run the statement for each row, and return how many rows that changed."""
    return int(db.conn.executemany(statement, rows).rowcount)
