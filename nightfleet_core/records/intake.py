"""Adds one import's rows to a task's tables."""

import math
from collections import Counter
from collections.abc import Sequence

from sqlite_utils import Database

from nightfleet_core.records import imports, old_lines
from nightfleet_core.records.origins import Origins
from nightfleet_core.records.sourced import Row, Sourced

_DAY, _ZONE_STEP, _WIDEST_SHIFT = 86_400, 900, 26 * 3600  # seconds
_SAMPLE, _FULL_SAMPLES, _LATER_SAMPLE = 200, 1000, 10
_FEWEST_SHIFTED = 10


class Intake:
    """Adds one import's rows, each as its key and then its values, and counts what they change."""

    def __init__(self, db: Database) -> None:
        self.added = self.known = 0
        self.replaced = 0  # known rows whose values are now this import's
        self.restated = 0  # known rows that changed only in what is incidental
        self.into = imports.current(db)
        self._db, self._origins = db, Origins(db)
        self._own = self._origins.of_import(self.into.id)
        self._met = 0
        self._disputed: set[Row] = set()
        self._sampled = 0
        self._shifts = Counter[int]()
        self._shifted_from: dict[int, int] = {}
        db.conn.create_function("meet", -1, self._meet)

    def add(self, into: Sourced, rows: Sequence[Row]) -> None:
        given, rows = len(rows), old_lines.sifted(self._db, into, rows)
        self.known += given - len(rows)
        if into.time and not self.into.is_live:
            self._look_for_shift(into, rows)
        self._met, self._disputed = 0, set()
        same = " AND ".join(["origin > 0", *(f"{name} IS excluded.{name}" for name in into.values)])
        self._db.conn.executemany(
            f"""INSERT INTO {into.table} ({into.columns})
            VALUES ({"?, " * len(into.key + into.values)}{self._own})
            ON CONFLICT DO UPDATE SET origin = meet(origin, {same}, {", ".join(into.key)})""",
            rows,
        )
        self.added, self.known = self.added + len(rows) - self._met, self.known + self._met
        if self._disputed:
            self._settle_disputes(into, rows)

    def note_overlap(self) -> None:
        """Remember it if many of the rows were held already, all at one distance in time."""
        (shift, most), (_, second) = [*self._shifts.most_common(2), (0, 0), (0, 0)][:2]
        if most >= max(_FEWEST_SHIFTED, self._sampled / 10, 5 * second):
            self._db.conn.execute(
                "UPDATE _imports SET repeats = ?, shift = ? WHERE id = ?",
                [self._shifted_from[shift], shift, self.into.id],
            )

    def _meet(self, origin: int, is_same: bool, *key: object) -> int:
        """SQLite calls this for each row whose key it holds. The answer is the new origin."""
        self._met += 1
        if is_same:
            return self._origins.with_import(origin, self.into.id)
        self._disputed.add(key)
        return origin

    def _settle_disputes(self, into: Sourced, rows: Sequence[Row]) -> None:
        keys, width = sorted(self._disputed), len(into.key)
        before = self._values(into, keys)
        into.keep_versions(self._db, into.at_key, keys)
        for row in rows:
            if row[:width] in self._disputed:
                self._add_version(into, row[:width], tuple(map(_stored, row[width:])))
        into.settle(self._db, into.at_key, keys)
        for old, new in zip(before, self._values(into, keys), strict=True):
            pairs = zip(into.values, old, new, strict=False)
            changed = {name for name, was, now in pairs if was not in (None, now)}
            if changed.difference(into.incidental):
                self.replaced += 1
            elif changed:
                self.restated += 1

    def _values(self, into: Sourced, keys: Sequence[Row]) -> list[Row]:
        query = f"SELECT {', '.join(into.values) or 1} FROM {into.table} WHERE {into.at_key}"
        return [self._db.conn.execute(query, key).fetchone() for key in keys]

    def _add_version(self, into: Sourced, key: Row, values: Row) -> None:
        """An import backs one version of a row, so it first leaves any that it gave before."""
        run, id_ = self._db.conn.execute, self.into.id
        selected = ", ".join(["rowid", "origin", *into.values])
        versions = []
        for rowid, origin, *held in run(
            f"SELECT {selected} FROM {into.versions} WHERE {into.at_key}", key
        ).fetchall():
            if id_ in self._origins.members(origin):
                values = into.merge(tuple(held), values)
                origin = self._origins.without_import(origin, id_)
                self._set_origin(into, rowid, origin)
            if origin is not None:
                versions.append((rowid, origin, tuple(held)))
        for rowid, origin, same in versions:
            if same == values:
                self._set_origin(into, rowid, self._origins.with_import(origin, id_))
                return
        row = (*key, *values, self._own)
        run(
            f"INSERT INTO {into.versions} ({into.columns}) VALUES ({', '.join('?' * len(row))})",
            row,
        )

    def _set_origin(self, into: Sourced, rowid: int, origin: int | None) -> None:
        if origin is None:
            self._db.conn.execute(f"DELETE FROM {into.versions} WHERE rowid = ?", [rowid])
        else:
            query = f"UPDATE {into.versions} SET origin = ? WHERE rowid = ?"
            self._db.conn.execute(query, [origin, rowid])

    def _look_for_shift(self, into: Sourced, rows: Sequence[Row]) -> None:
        """Try a sample of the rows against the held ones that differ in nothing but their time."""
        names = into.key + into.values
        time = f"?{names.index(into.time or '') + 1}"
        alike = [f"{name} IS ?{place}" for place, name in enumerate(names, 1) if name != into.time]
        query = f"""SELECT {time} - {into.time}, abs(origin) FROM {into.table}
            WHERE {into.time} BETWEEN {time} - {_WIDEST_SHIFT} AND {time} + {_WIDEST_SHIFT}
            AND ({time} - {into.time}) % {_ZONE_STEP} = 0 AND {" AND ".join(alike)}"""
        size = _SAMPLE if self._sampled < _FULL_SAMPLES else _LATER_SAMPLE
        for row in rows[:: max(1, len(rows) // size)]:
            self._sampled += 1
            found = dict(self._db.conn.execute(query, row).fetchall())
            for shift, origin in () if 0 in found else found.items():
                members = self._origins.members(origin)
                # The same time on another day is a habit, and no wrong zone.
                if shift % _DAY and self.into.id not in members:
                    self._shifts[shift] += 1
                    self._shifted_from[shift] = members[-1]


def _stored(value: object) -> object:
    """SQLite stores NaN as NULL."""
    return None if isinstance(value, float) and math.isnan(value) else value
