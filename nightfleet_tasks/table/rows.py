"""A table's rows: read from a file, kept in SQLite, and loaded as arrays."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np
from sqlite_utils import Database, Migrations

from nightfleet_core.tables.cells import BadCell, identifier, label
from nightfleet_core.tables.notes import listed
from nightfleet_core.tables.numbers import Numbers
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.tables.table import Table
from nightfleet_core.tables.words import clean, is_missing, key
from nightfleet_core.task import Ingested
from nightfleet_core.terms import Holdings
from nightfleet_core.values import Array

DEVICE = "device"  # the column by which `simulate` deals the rows
LARGEST = 1e15

migrations = Migrations("table")


@migrations()
def create_tables(db: Database) -> None:
    db.execute(
        """CREATE TABLE rows (
            key INTEGER NOT NULL UNIQUE, columns INTEGER NOT NULL, day TEXT NOT NULL,
            device TEXT NOT NULL, numbers BLOB NOT NULL)"""
    )


@dataclass(frozen=True)
class Columns:
    features: tuple[str, ...]
    target: str
    classes: tuple[str, ...]

    @property
    def mark(self) -> int:
        """Rows that were imported under other columns are kept, but not used."""
        return _hash(repr(self).encode())


@dataclass(frozen=True)
class Rows:
    keys: Array  # a hash of each, which decides whether it is held out
    devices: Array
    features: Array  # NaN where one is missing
    targets: Array  # a number, or the place of a class

    def __len__(self) -> int:
        return len(self.keys)

    def take(self, which: Array) -> "Rows":
        return Rows(*(column[which] for column in vars(self).values()))


def add(db: Database, columns: Columns, path: Path, options: ReadOptions) -> Ingested:
    roles = {name: (key(name),) for name in (*columns.features, columns.target, DEVICE)}
    table, seen, added = Table(path, options, roles), 0, 0
    for rows in _read(table, columns):
        seen += len(rows)
        added += db.conn.executemany("INSERT OR IGNORE INTO rows VALUES (?,?,?,?,?)", rows).rowcount
    if not seen:
        raise table.refusal(f"no row has a {columns.target}.")
    if added < seen:
        table.notes.say("Rows that are the same in every column count once.")
    return Ingested("rows", added, seen - added, table.notes.sentences())


def newest(db: Database, columns: Columns, count: int = -1) -> Rows:
    query = "SELECT key, device, numbers FROM rows WHERE columns = ? ORDER BY rowid DESC LIMIT ?"
    found = sorted(db.execute(query, [columns.mark, count]))
    keys, devices, packed = zip(*found, strict=True) if found else ((), (), ())
    numbers = np.frombuffer(b"".join(packed), "<f8").reshape(-1, len(columns.features) + 1)
    return Rows(
        np.array(keys, np.int64), np.array(devices, object), numbers[:, :-1], numbers[:, -1]
    )


def holdings(db: Database, columns: Columns) -> Holdings:
    count, day = db.execute(
        "SELECT count(*), max(day) FROM rows WHERE columns = ?", [columns.mark]
    ).fetchone()
    return Holdings(counts={"rows": count}, newest=day)


def drop_old(db: Database, keep_days: int) -> int:
    query = "SELECT max(rowid) FROM rows GROUP BY day ORDER BY 1 DESC LIMIT 1 OFFSET ?"
    return int(db.execute(f"DELETE FROM rows WHERE rowid <= ({query})", [keep_days]).rowcount)


def _read(table: Table, columns: Columns) -> Iterator[list[tuple[object, ...]]]:
    places, device = (
        [_place(table, name) for name in (*columns.features, columns.target)],
        table.find(DEVICE),
    )
    table.note_columns({"features": places[:-1], columns.target: places[-1:], DEVICE: [device]})
    numbers = Numbers(table, places[:-1] if columns.classes else places)
    others = sorted(set(range(len(table.names))) - {*places}, key=lambda at: key(table.names[at]))
    classes = {name.casefold(): place for place, name in enumerate(columns.classes)}
    mark, today = columns.mark, date.today().isoformat()

    def class_of(cell: str) -> float:
        if (name := identifier(cell).casefold()) not in classes and not is_missing(clean(cell)):
            raise BadCell(f"which is none of the classes {listed(columns.classes)}")
        return classes.get(name, math.nan)

    for chunk in table.chunks():
        values = numbers.read(chunk)
        if columns.classes:
            values = np.column_stack([values, table.convert(chunk, places[-1], class_of, math.nan)])
        for row, at in np.argwhere((np.abs(values) > LARGEST) & chunk.kept[:, None]).tolist():
            table.reject(chunk, row, places[at], f"which is beyond {LARGEST:g}")
        table.leave_out(chunk, np.isnan(values[:, -1]), f"as it has no {columns.target}")
        devices = [""] * len(values) if device is None else table.convert(chunk, device, label, "")
        rows: list[tuple[object, ...]] = []
        for row in np.flatnonzero(chunk.kept).tolist():
            packed, rest = (
                values[row].astype("<f8").tobytes(),
                [clean(chunk.columns[at][row]) for at in others],
            )
            rows.append(
                (
                    _hash(packed + repr((mark, *filter(None, rest))).encode()),
                    mark,
                    today,
                    devices[row],
                    packed,
                )
            )
        yield rows


def _place(table: Table, name: str) -> int:
    if (place := table.find(name)) is None:
        raise table.missing(name)
    return place


def _hash(data: bytes) -> int:
    return int.from_bytes(hashlib.sha256(data).digest()[:7])
