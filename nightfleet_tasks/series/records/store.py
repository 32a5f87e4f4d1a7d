"""A device's sensor rows in SQLite, with a column for each sensor or label."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import cast

import numpy as np
from sqlite_utils import Database, Migrations

from nightfleet_core.errors import Refusal
from nightfleet_core.records import imports, renamings
from nightfleet_core.records.intake import Intake
from nightfleet_core.records.sourced import Row, Sourced
from nightfleet_core.tables.clock_changes import come_twice
from nightfleet_core.tables.notes import listed, quoted
from nightfleet_core.values import Array
from nightfleet_tasks.series.records.columns import MOST_COLUMNS
from nightfleet_tasks.series.records.machine import DAY, MICRO, Machine, Records
from nightfleet_tasks.series.records.reading import MOST_MACHINES

# A dated row has its `time` in microseconds, and `turn` counts the rows of that time. Any other has
# the lineage of its `file`, so that a file which has grown adds only its new rows.
_ROWS = Sourced("rows", ("machine", "file", "time", "turn"), ("shift", "tick"))
_AT_ONCE = 10_000

# The day of a row's first import, counted from 1970.
ARRIVAL = """(SELECT CAST(julianday(day) - 2440587.5 AS INTEGER) FROM _origins
    WHERE id = abs(origin))"""

migrations = Migrations("series")


@migrations()
def create_tables(db: Database) -> None:
    imports.migrations.apply(db)
    db.execute(
        """CREATE TABLE rows (
            machine TEXT, file INTEGER, time INTEGER, turn INTEGER, shift INTEGER, tick REAL,
            PRIMARY KEY (machine, file, time, turn)) WITHOUT ROWID"""
    )
    _ROWS.prepare(db)
    db.execute("CREATE TABLE columns (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE)")
    db.execute("CREATE TABLE accepted (machine TEXT, day INTEGER, PRIMARY KEY (machine, day))")


@migrations()
def keep_renamings(db: Database) -> None:
    for table in renamings.TABLES:
        db.execute(f"CREATE TABLE {table} WITHOUT ROWID")


@migrations()
def keep_guesses(db: Database) -> None:
    # What a release and the simple rule made of a row's target: a class as text, or a number.
    db.execute(
        """CREATE TABLE guesses (
            machine TEXT, file INTEGER, time INTEGER, turn INTEGER, day TEXT NOT NULL,
            maker INTEGER NOT NULL, target TEXT NOT NULL, guess, rule,
            PRIMARY KEY (machine, file, time, turn)) WITHOUT ROWID"""
    )


def columns(db: Database) -> dict[str, str]:
    """For each sensor or label, the column of `rows` that holds it."""
    return {name: f"c{id_}" for id_, name in db.execute("SELECT id, name FROM columns ORDER BY id")}


def rows(db: Database) -> Sourced:
    return replace(_ROWS, values=(*_ROWS.values, *columns(db).values()), incidental=("shift",))


def machines(db: Database) -> list[str]:
    """Their names, found without a pass over the rows."""
    query = """WITH RECURSIVE found(name) AS (SELECT min(machine) FROM rows UNION ALL
        SELECT (SELECT min(machine) FROM rows WHERE machine > name) FROM found WHERE name NOTNULL)
        SELECT name FROM found WHERE name NOTNULL"""
    return [name for (name,) in db.execute(query)]


def is_dated(db: Database, machine: str) -> bool:
    query = "SELECT 1 FROM rows WHERE machine = ? AND file = 0 LIMIT 1"
    return bool(db.execute(query, [machine]).fetchone())


def check_held(db: Database, machine: str) -> None:
    if machine not in (held := machines(db)):
        others = listed(filter(None, held)) or "none with a name"
        raise Refusal(f"This device has no machine {quoted(machine)}. It has {others}.")


def add(db: Database, records: Records) -> tuple[Intake, list[str]]:
    """Return what the rows changed, and notes on what is new to a device that had rows."""
    held, known = machines(db), columns(db)
    if len({*held, *(each.name for each in records)}) > MOST_MACHINES:
        raise Refusal(
            f"A device holds at most {MOST_MACHINES:,} machines. Remove some first: "
            "nightfleet agent remove series --station NAME"
        )
    new = [*dict.fromkeys(n for each in records for n in each.columns if n not in known)]
    _add_columns(db, new, len(known))
    intake, into, names = Intake(db), rows(db), list(columns(db))
    for machine in records:
        if machine.name in held and machine.is_dated != is_dated(db, machine.name):
            ours, theirs = ("times", "none") if machine.is_dated else ("no times", "them")
            raise Refusal(
                f"These rows of {machine.title} have {ours}, and those on this device have "
                f"{theirs}. Give --column time=NAME, or name another machine with --station."
            )
        for batch in _as_rows(db, machine, names, intake.into):
            may_repeat = intake.into.is_live and machine.is_dated
            intake.add(into, _with_free_turns(db, into, batch) if may_repeat else batch)
    notes = [f"New columns on this device: {listed(new)} (`agent rename` merges two)."]
    return intake, notes if new and held else []


def _add_columns(db: Database, names: Sequence[str], held: int) -> None:
    if held + len(names) > MOST_COLUMNS:
        raise Refusal(
            f"With {listed(names)} this device would hold over {MOST_COLUMNS} columns. Leave "
            "them out, or give them the names of held ones with --channel OLD=NEW."
        )
    for name in names:
        id_ = db.conn.execute("INSERT INTO columns (name) VALUES (?)", [name]).lastrowid
        for table in (_ROWS.table, _ROWS.versions):
            db.execute(f"ALTER TABLE {table} ADD c{id_}")


def _as_rows(
    db: Database, machine: Machine, names: Sequence[str], into: imports.Import
) -> Iterator[list[Row]]:
    places, blank = np.arange(len(machine)), np.full(len(machine), None)
    if machine.is_dated:
        times = np.rint(machine.ticks * MICRO).astype(np.int64)
        file, turns, ticks = 0, places - np.searchsorted(times, times), blank
    else:
        file, times, turns, ticks = into.lineage, np.zeros_like(places), places, machine.ticks
        query = (
            "SELECT turn, tick FROM rows WHERE machine = ? ORDER BY file DESC, time DESC, 1 DESC"
        )
        if into.is_live and (last := db.execute(f"{query} LIMIT 1", [machine.name]).fetchone()):
            turns = turns + last[0] + 1
            # A message without an order of its own goes on from the last one.
            ticks = ticks + (last[1] + 1) * np.array_equal(ticks, places)
    arrays = [times, turns, machine.shifts, ticks, *(machine.columns.get(n, blank) for n in names)]
    for start in range(0, len(machine), _AT_ONCE):
        cells = (array[start : start + _AT_ONCE].tolist() for array in arrays)
        yield [(machine.name, file, *row) for row in zip(*cells, strict=True)]


def _with_free_turns(db: Database, into: Sourced, batch: list[Row]) -> list[Row]:
    """In the hour that comes twice, a live row with other readings corrects nothing. It is new."""
    times, shifts = np.array([(row[2], row[4]) for row in batch], np.int64).T
    differs = " OR ".join(f"{name} != ?{place}" for place, name in enumerate(into.values, 5))
    query = f"SELECT 1 FROM rows WHERE {into.at_key} AND ({differs})"
    taken = set[Row]()
    for at in np.flatnonzero(come_twice(times // MICRO, None) & (shifts == 0)).tolist():
        row = batch[at]
        while row[:4] in taken or db.execute(query, row).fetchone():
            row = (*row[:3], cast(int, row[3]) + 1, *row[4:])
        batch[at] = row
        taken.add(row[:4])
    return batch


def days_of(db: Database, machine: str) -> tuple[Array, Array]:
    """The days on which a dated machine has rows, and how many, counted no further than 100."""
    since = "FROM rows WHERE machine = ? AND file = 0 AND time >= ?"
    found, start = [], -(2**62)
    while (
        time := db.execute(f"SELECT min(time) {since}", [machine, start]).fetchone()[0]
    ) is not None:
        start = (time // (DAY * MICRO) + 1) * DAY * MICRO
        query = f"SELECT count(*) FROM (SELECT 1 {since} AND time < ? LIMIT 100)"
        found.append(
            (time // (DAY * MICRO), db.execute(query, [machine, time, start]).fetchone()[0])
        )
    days, sizes = np.array(found, np.int64).reshape(-1, 2).T
    return days, sizes


def load(
    db: Database, name: str, count: int, without: Sequence[int] = (), *, oldest: bool = False
) -> tuple[Machine, Array]:
    """A machine's newest or oldest rows but for those of some days, and the day of each row."""
    held, dated, way = columns(db), is_dated(db, name), "" if oldest else " DESC"
    day = f"(time - (time < 0) * {DAY * MICRO - 1}) / {DAY * MICRO}" if dated else ARRIVAL
    selected = [f"time / {MICRO}.0" if dated else "tick", "shift", day, *held.values()]
    cursor = db.execute(
        f"""SELECT {", ".join(selected)} FROM rows WHERE machine = ?
        AND {day} NOT IN ({", ".join(map(str, without))})
        ORDER BY file{way}, time{way}, turn{way} LIMIT ?""",
        [name, count],
    )
    parts = [[np.empty(0)] for _ in selected]
    while found := cursor.fetchmany(_AT_ONCE):
        for part, column in zip(parts, zip(*found, strict=True), strict=True):
            part.append(_as_array(column))
    ticks, shifts, days, *cells = (np.concatenate(part)[:: 1 if oldest else -1] for part in parts)
    machine = Machine(
        name=name,
        is_dated=dated,
        ticks=ticks,
        shifts=shifts.astype(np.int64),
        rows=np.arange(len(ticks)),
        stray=np.zeros(len(ticks), bool),
        columns=dict(zip(held, cells, strict=True)),
    )
    return machine, days.astype(np.int64)


def _as_array(cells: Sequence[object]) -> Array:
    return np.array(cells, object if str in set(map(type, cells)) else float)


def drop_empty_columns(db: Database) -> None:
    for name, column in columns(db).items():
        tables = _ROWS.table, _ROWS.versions
        uses = " UNION ALL ".join(f"SELECT 1 FROM {of} WHERE {column} NOTNULL" for of in tables)
        if not db.execute(f"{uses} LIMIT 1").fetchone():
            for table in tables:
                db.execute(f"ALTER TABLE {table} DROP COLUMN {column}")
            db.conn.execute("DELETE FROM columns WHERE name = ?", [name])
