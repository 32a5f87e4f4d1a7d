"""A device's door records in SQLite."""

import math
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import chain

import numpy as np
from sqlite_utils import Database, Migrations

from nightfleet_core.errors import Refusal
from nightfleet_core.terms import Holdings
from nightfleet_core.values import Array
from nightfleet_tasks.travel.reading import Events, Resident
from nightfleet_tasks.travel.records import DAY, EVENT, PERSON, Community, Timeline, day_date

MAX_VILLAGES = 1000
_SORTED_AT_ONCE, _INSERTED_AT_ONCE = 500_000, 10_000
_ANCIENT_DAYS = 5 * 365
FOREVER = (-719_162, 2_932_897)  # the day numbers of all dates, as a half-open range

migrations = Migrations("travel")


@migrations()
def create_tables(db: Database) -> None:
    db.execute(
        """CREATE TABLE residents (
            id INTEGER PRIMARY KEY, village TEXT NOT NULL, household TEXT NOT NULL,
            UNIQUE (village, household))"""
    )
    db.execute(
        """CREATE TABLE register (
            household TEXT, village TEXT, gender TEXT, age INTEGER, born INTEGER,
            PRIMARY KEY (household, village)) WITHOUT ROWID"""
    )
    db.execute("CREATE TABLE names (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE)")
    db.execute(
        """CREATE TABLE events (
            resident INTEGER, time INTEGER, place INTEGER, access INTEGER, leaving INTEGER,
            PRIMARY KEY (resident, time, place)) WITHOUT ROWID"""
    )
    db.execute("CREATE TABLE forgotten (salt BLOB NOT NULL, hash BLOB PRIMARY KEY) WITHOUT ROWID")
    # `days` spares status messages and predictions a scan of all events.
    db.execute(
        """CREATE TABLE days (
            village TEXT, day INTEGER, events INTEGER, PRIMARY KEY (village, day)) WITHOUT ROWID"""
    )
    # SQLite divides towards zero, so a time before 1970 is first made positive.
    db.execute(
        f"""CREATE TRIGGER count_event AFTER INSERT ON events BEGIN
            INSERT INTO days
            SELECT village, (new.time + {-FOREVER[0] * DAY}) / {DAY} - {-FOREVER[0]}, 1
            FROM residents WHERE id = new.resident
            ON CONFLICT DO UPDATE SET events = events + 1;
        END"""
    )


def scratch() -> Database:
    """An empty database that SQLite spills to disk as it grows, and deletes when it is closed."""
    db = Database(sqlite3.connect(""))
    migrations.apply(db)
    return db


def add_events(db: Database, chunks: Iterable[Events]) -> tuple[int, int]:
    """Return how many events were new, and how many were known.

    One that names no village belongs to the device's own, if it has just one.
    """
    own = held[0] if len(held := villages(db)) == 1 else ""
    had, rows = _count_events(db), 0
    for batch in _in_batches(_numbered(db, chunks, own)):
        # In the table's order, so that a batch reads and writes each page once.
        order = np.lexsort((batch["place"], batch["time"], batch["resident"]))
        for start in range(0, len(order), _INSERTED_AT_ONCE):
            # A repeat may say more than the row we have. Which came first must not matter.
            db.conn.executemany(
                """INSERT INTO events (time, resident, place, access, leaving)
                VALUES (?, ?, ?, ?, ?)
                ON CONFLICT DO UPDATE SET leaving = excluded.leaving
                WHERE excluded.leaving > leaving""",
                batch[order[start : start + _INSERTED_AT_ONCE]].tolist(),
            )
        rows += len(batch)
    added = _count_events(db) - had
    return added, rows - added


def _numbered(db: Database, chunks: Iterable[Events], own_village: str) -> Iterator[Array]:
    resident_id = cache(lambda village, home: _resident_id(db, village or own_village, home))
    name_id = cache(partial(_name_id, db))
    for chunk in chunks:
        events = np.empty(len(chunk.time), EVENT)
        events["time"], events["leaving"] = chunk.time, chunk.leaving
        events["resident"] = list(map(resident_id, chunk.village, chunk.household))
        events["place"] = list(map(name_id, chunk.place))
        events["access"] = list(map(name_id, chunk.access))
        if len(villages(db)) > MAX_VILLAGES:
            raise Refusal(
                f"The records name more than {MAX_VILLAGES:,} villages, which is the limit. "
                "Nothing was added. Check the village column, or split the file."
            )
        yield events


def _in_batches(chunks: Iterable[Array]) -> Iterator[Array]:
    waiting: list[Array] = []
    for chunk in chunks:
        waiting.append(chunk)
        if sum(map(len, waiting)) >= _SORTED_AT_ONCE:
            batch, waiting = np.concatenate(waiting), []
            yield batch
    if waiting:
        yield np.concatenate(waiting)


def add_register(db: Database, residents: Iterable[Resident]) -> tuple[int, int]:
    """Return how many entries were new or changed, and how many were known."""
    added = known = 0
    for one in residents:
        changed = db.conn.execute(
            """INSERT INTO register VALUES (?, ?, ?, ?, ?)
            ON CONFLICT DO UPDATE
            SET gender = excluded.gender, age = excluded.age, born = excluded.born
            WHERE (gender, age, born) IS NOT (excluded.gender, excluded.age, excluded.born)""",
            (one.household, one.village, one.gender, one.age, one.born),
        ).rowcount
        added, known = added + changed, known + 1 - changed
    return added, known


def drop_old(db: Database, keep_days: int) -> int:
    had = _count_events(db)
    for village in villages(db):
        query = "SELECT day FROM days WHERE village = ? ORDER BY day DESC LIMIT 1 OFFSET ?"
        for (day,) in db.execute(query, [village, keep_days]).fetchall():
            db.execute(
                """DELETE FROM events WHERE time < ?
                AND resident IN (SELECT id FROM residents WHERE village = ?)""",
                [(day + 1) * DAY, village],
            )
            db.execute("DELETE FROM days WHERE village = ? AND day <= ?", [village, day])
    if dropped := had - _count_events(db):
        db.execute(
            "DELETE FROM residents WHERE NOT EXISTS (SELECT 1 FROM events WHERE resident = id)"
        )
    return dropped


def holdings(db: Database) -> Holdings:
    residents, registered = db.execute(
        "SELECT (SELECT count(*) FROM residents), (SELECT count(*) FROM register)"
    ).fetchone()
    newest = max((timeline(db, village).newest() for village in villages(db)), default=None)
    return Holdings(
        counts={"events": _count_events(db), "residents": residents, "registered": registered},
        newest=None if newest is None else day_date(newest),
    )


def stray_notes(db: Database) -> list[str]:
    """Warn of days far from all the others, as a mistyped year or a clock without power gives."""
    notes = []
    for line in map(partial(timeline, db), villages(db)):
        after_gap = np.flatnonzero(np.diff(line.days) > _ANCIENT_DAYS)
        strays = [*line.days[line.days > line.newest()], *line.days[after_gap]]
        notes += [
            f"Records of {day_date(day)} lie far from the others. Check the door's clock."
            for day in sorted(set(strays) - {line.newest()})
        ]
    return notes[:5]


def time_span(db: Database) -> tuple[int, int]:
    first, last = db.execute("SELECT min(time), max(time) FROM events").fetchone()
    return first, last


def villages(db: Database) -> list[str]:
    return [row[0] for row in db.execute("SELECT DISTINCT village FROM residents ORDER BY 1")]


def homes(db: Database, household: str) -> list[str]:
    """The villages in which the records or the register know this household."""
    held = villages(db)
    query = "SELECT 1 FROM residents WHERE village = ? AND household = ?"
    recorded = {village for village in held if db.execute(query, [village, household]).fetchone()}
    rows = db.execute("SELECT village FROM register WHERE household = ?", [household])
    registered = {village for (village,) in rows}
    if found := recorded | registered.intersection(held):
        return sorted(found)
    # One of the two files may name no villages.
    return [village for village in held if "" in registered or (registered and not village)]


def timeline(db: Database, village: str) -> Timeline:
    rows = db.execute("SELECT day, events FROM days WHERE village = ? ORDER BY day", [village])
    return Timeline.of(*np.array(rows.fetchall(), np.int64).reshape(-1, 2).T)


def community(db: Database, village: str, days: tuple[int, int] = FOREVER) -> Community:
    """The village with its events of a half-open range of days."""
    return _community(db, village, _events(db, village, days), asked=None)


def community_around(
    db: Database, village: str, household: str, days: tuple[int, int], own_from: int
) -> Community:
    """Like `community`, with one household's earlier events too, and only its register entry."""
    own = _events(db, village, (own_from, days[0]), household)
    return _community(db, village, chain(own, _events(db, village, days)), household)


def _events(
    db: Database, village: str, days: tuple[int, int], household: str | None = None
) -> Iterable[tuple[int, ...]]:
    # CROSS JOIN fixes the order of the loops: one seek for each resident, and never a scan.
    return db.execute(
        f"""SELECT time, resident, place, access, leaving
        FROM residents CROSS JOIN events ON resident = id
        WHERE village = :village AND time >= :start AND time < :end
        {"" if household is None else "AND household = :household"}""",
        {"village": village, "household": household, "start": days[0] * DAY, "end": days[1] * DAY},
    )


def _community(
    db: Database, village: str, rows: Iterable[tuple[int, ...]], asked: str | None
) -> Community:
    events = np.fromiter(rows, EVENT)
    ids = dict(db.execute("SELECT household, id FROM residents WHERE village = ?", [village]))
    households = sorted(ids if asked is None else {*ids, asked})
    events["resident"] = _renumber(events["resident"], [ids.get(name, 0) for name in households])

    used = np.union1d(events["place"], events["access"]).tolist()
    query = "SELECT name, id FROM names WHERE id = ?"
    name_ids = {"": 0} | dict(db.execute(query, [one]).fetchone() for one in used)
    names = sorted(name_ids)
    for column in ("place", "access"):
        events[column] = _renumber(events[column], [name_ids[name] for name in names])

    people = np.full(len(households), np.array(_UNKNOWN, PERSON))
    for index, household in enumerate(households):
        if asked in (None, household):
            people[index] = _person(db, village, household)
    order = np.lexsort((events["place"], events["resident"], events["time"]))
    return Community(
        village, tuple(households), people, tuple(names), events[order], timeline(db, village)
    )


def _renumber(values: Array, ids: Sequence[int]) -> Array:
    """Replace each id by its position in `ids`."""
    positions = np.zeros(max(ids, default=0) + 1, np.int32)
    positions[list(ids)] = np.arange(len(ids))
    return np.asarray(positions[values])


_UNKNOWN = (False, False, math.nan, math.nan)


def _person(db: Database, village: str, household: str) -> tuple[bool, bool, float, float]:
    """Where the records or the register name no village, the household alone must settle it."""
    rows = db.execute(
        """SELECT village, gender, age, born FROM register
        WHERE household = :household AND (village IN (:village, '') OR :village = '')""",
        {"household": household, "village": village},
    ).fetchall()
    matches = [row for row in rows if row[0] == village] or rows
    if len(matches) != 1:
        return _UNKNOWN
    _, gender, age, born = matches[0]
    return gender == "F", gender == "M", math.nan if age is None else age, born or math.nan


def _count_events(db: Database) -> int:
    return int(db.execute("SELECT total(events) FROM days").fetchone()[0])


def _resident_id(db: Database, village: str, household: str) -> int:
    key = [village, household]
    db.conn.execute("INSERT OR IGNORE INTO residents (village, household) VALUES (?, ?)", key)
    found = db.execute("SELECT id FROM residents WHERE village = ? AND household = ?", key)
    return int(found.fetchone()[0])


def _name_id(db: Database, name: str) -> int:
    db.conn.execute("INSERT OR IGNORE INTO names (name) VALUES (?)", [name])
    return int(db.execute("SELECT id FROM names WHERE name = ?", [name]).fetchone()[0])
