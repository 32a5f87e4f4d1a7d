"""A table's columns, and its rows in SQLite."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from sqlite_utils import Database, Migrations

from nightfleet_core.records import arrivals, imports
from nightfleet_core.records.origins import adopt_earlier
from nightfleet_core.records.sourced import Sourced
from nightfleet_core.values import Array
from nightfleet_tasks.arrays.records import Examples, hash_of

DEVICE = "device"  # the column by which `simulate` deals the rows
LARGEST = 1e15
BLOCK = 100_000  # rows that are in memory, and judged against each other, at once

# `hash` is of all that a row holds. It is also the `key` of a row that has no other.
ROWS = Sourced(
    "rows",
    ("key",),
    ("hash", "columns", "device", "numbers"),
    blanks_erase=True,
    known_by=("hash",),
    incidental=("hash",),
)

migrations = Migrations("table")


@migrations()
def create_tables(db: Database) -> None:
    db.execute(
        """CREATE TABLE rows (
            key INTEGER NOT NULL UNIQUE, columns INTEGER NOT NULL, day TEXT NOT NULL,
            device TEXT NOT NULL, numbers BLOB NOT NULL)"""
    )


@migrations()
def give_rows_a_source(db: Database) -> None:
    # A wrong clock may have brought a day twice, and the rows must keep their order.
    by_day = groupby(db.execute("SELECT day, rowid FROM rows ORDER BY rowid"), lambda row: row[0])
    days = [(day, next(run)[1]) for day, run in by_day]
    origins = adopt_earlier(db, db["rows"].count, (day for day, _ in days))
    db.execute("ALTER TABLE rows DROP day")
    db.execute("ALTER TABLE rows ADD hash INTEGER")
    ROWS.prepare(db)
    edges = [*(start for _, start in days), 2**63 - 1]
    db.conn.executemany(
        "UPDATE rows SET hash = key, origin = ? WHERE rowid >= ? AND rowid < ?",
        zip(origins, edges, edges[1:], strict=False),
    )
    db.execute("CREATE INDEX rows_by_hash ON rows (hash)")
    db.execute("CREATE INDEX rows_versions_by_hash ON rows_versions (hash)")
    db.execute("CREATE TABLE accepted (hash INTEGER PRIMARY KEY)")
    db.execute(
        """CREATE TABLE units (
            columns INTEGER, name TEXT, import INTEGER, unit TEXT, factor REAL, is_scaled INTEGER,
            PRIMARY KEY (columns, name, import, unit, factor, is_scaled)) WITHOUT ROWID"""
    )
    # Columns of numbers that the owner has said to be ids.
    db.execute("CREATE TABLE ids (name TEXT, import INTEGER, PRIMARY KEY (name, import))")


@dataclass(frozen=True)
class Columns:
    """The columns that a `TableTask` names."""

    features: tuple[str, ...]
    target: str
    classes: tuple[str, ...]

    @property
    def mark(self) -> int:
        """Rows that were imported under other columns are kept, but not used."""
        return hash_of(repr(self).encode())

    @property
    def measured(self) -> tuple[str, ...]:
        """The columns of numbers."""
        return self.features if self.classes else (*self.features, self.target)


def unpacked(packed: Iterable[bytes], columns: Columns) -> Array:
    """Stored numbers, with a row's features and then its target on each line."""
    return np.frombuffer(b"".join(packed), "<f8").reshape(-1, len(columns.features) + 1)


def newest_first(db: Database, columns: Columns) -> Iterator[tuple[Examples, Array]]:
    """Blocks of rows, and the day on which each row arrived. There is at least one block."""
    query = f"""SELECT hash, device, numbers, day FROM {arrivals.with_arrival(ROWS)}
        WHERE columns = ? ORDER BY first DESC, rows.rowid DESC"""
    with closing(db.execute(query, [columns.mark])) as cursor:
        yield _block(cursor.fetchmany(BLOCK), columns)
        while found := cursor.fetchmany(BLOCK):
            yield _block(found, columns)


def named_ids(db: Database) -> set[str]:
    query = f"SELECT name FROM ids JOIN _imports ON id = import WHERE {imports.STANDS}"
    return {name for (name,) in db.execute(query)}


def give_key(db: Database, old: int, new: int) -> None:
    """A held row turns out to have this key."""
    query = "SELECT 1 FROM rows WHERE key = ?1 UNION ALL SELECT 1 FROM rows_versions WHERE key = ?1"
    if db.conn.execute(query, [new]).fetchone():
        ROWS.move(db, "key", old, new)
    else:  # which keeps its place, and makes no version of it
        for table in (ROWS.table, ROWS.versions):
            db.conn.execute(f"UPDATE {table} SET key = ? WHERE key = ?", [new, old])


def tidy(db: Database) -> None:
    """Drop what was remembered of rows that are gone."""
    db.conn.execute(
        """DELETE FROM accepted WHERE hash NOT IN (SELECT hash FROM rows)
        AND hash NOT IN (SELECT hash FROM rows_versions)"""
    )
    db.conn.execute(
        """DELETE FROM units WHERE import NOT IN (
            SELECT value FROM _origins, json_each(imports) WHERE _origins.id IN (
                SELECT abs(origin) FROM rows UNION SELECT origin FROM rows_versions))"""
    )


def _block(found: list[tuple[int, str, bytes, str]], columns: Columns) -> tuple[Examples, Array]:
    hashes, devices, packed, days = zip(*found, strict=True) if found else ((), (), (), ())
    numbers = unpacked(packed, columns)
    rows = Examples(
        np.array(hashes, np.int64), np.array(devices, object), numbers[:, :-1], numbers[:, -1]
    )
    return rows, np.array(days, "datetime64[D]")
