"""A table whose every row knows the imports that brought it, so that one can be taken back.

A task reads its table as usual: it has one row for each key, with the values that hold. Where
imports disagree, each version also lies in `TABLE_versions`, and the row's `origin` is negative.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sqlite_utils import Database

from nightfleet_core.records import imports
from nightfleet_core.records.origins import Origins

Row = tuple[object, ...]

_LAPSED = "(SELECT id FROM temp.changed JOIN _origins USING (id) WHERE rank IS NULL)"
_EMPTY = "(SELECT id FROM _origins WHERE imports = '[]')"


@dataclass(frozen=True)
class Sourced:
    """Describes a table whose rows know their imports, so that `agent undo` can take one back.

    Of two versions of a row the later holds, but for the columns that it leaves blank.
    """

    table: str
    key: tuple[str, ...]
    values: tuple[str, ...] = ()
    greatest: tuple[str, ...] = ()  # values of which the greatest holds, whichever came first
    blanks_erase: bool = False
    time: str | None = None  # the column of seconds, if the key has one
    known_by: tuple[str, ...] = ()  # what tells a line that is read again, if not every column
    incidental: tuple[str, ...] = ()  # values whose change corrects nothing

    @property
    def versions(self) -> str:
        return f"{self.table}_versions"

    @property
    def columns(self) -> str:
        return ", ".join([*self.key, *self.values, "origin"])

    @property
    def at_key(self) -> str:
        return " AND ".join(f"{name} = ?{place}" for place, name in enumerate(self.key, 1))

    def prepare(self, db: Database) -> None:
        """For a migration. The rows that the table holds already come from the first import."""
        db.execute(
            f"ALTER TABLE {self.table} ADD origin INTEGER NOT NULL DEFAULT {imports.EARLIER}"
        )
        db.execute(
            f"CREATE TABLE {self.versions} AS SELECT {self.columns} FROM {self.table} LIMIT 0"
        )
        db.execute(
            f"CREATE INDEX {self.versions}_by_key ON {self.versions} ({', '.join(self.key)})"
        )

    def count(self, db: Database, where: str = "1") -> int:
        return int(db.execute(f"SELECT count(*) FROM {self.table} WHERE {where}").fetchone()[0])

    def erase(self, db: Database, where: str, given: Sequence[object] = ()) -> int:
        """Delete rows by their keys, with all their versions: no undo brings these back."""
        db.conn.execute(f"DELETE FROM {self.versions} WHERE {where}", given)
        return int(db.conn.execute(f"DELETE FROM {self.table} WHERE {where}", given).rowcount)

    def move(self, db: Database, column: str, old: object, new: object) -> None:
        """Give rows another value in a column of their key. Where two meet, the later holds."""
        self.keep_versions(db, f"{column} = ?", [(old,)])
        db.conn.execute(f"DELETE FROM {self.table} WHERE {column} = ?", [old])
        moved = db.conn.execute(
            f"UPDATE {self.versions} SET {column} = ? WHERE {column} = ?", [new, old]
        )
        if moved.rowcount:
            self.settle(db, f"{column} = ?", [(new,)])

    def keep_versions(self, db: Database, where: str, each: Iterable[Row] = ((),)) -> None:
        """Copy these rows among the versions, unless they are there."""
        db.conn.executemany(
            f"""INSERT INTO {self.versions} ({self.columns})
            SELECT {self.columns} FROM {self.table} WHERE origin > 0 AND {where}""",
            each := list(each),
        )
        db.conn.executemany(
            f"UPDATE {self.table} SET origin = -origin WHERE origin > 0 AND {where}", each
        )

    def settle(self, db: Database, where: str, each: Sequence[Row] = ((),)) -> None:
        """Work out these rows again from their versions."""
        self.keep_versions(db, where, each)
        db.conn.executemany(f"DELETE FROM {self.table} WHERE {where}", each)
        key = ", ".join(self.key)
        holding = [*map(self._holding, self.values), f"-{self._best('origin')}"]
        db.conn.executemany(
            f"""INSERT INTO {self.table} ({self.columns})
            SELECT {key}, {", ".join(holding)} FROM (
                SELECT DISTINCT {key} FROM {self.versions} WHERE {where}
                AND (SELECT rank FROM _origins WHERE _origins.id = origin) NOTNULL) AS settled""",
            each,
        )

    def merge(self, earlier: Row, later: Row) -> Row:
        """The values that hold when one import gives a key twice."""

        def holding(name: str, old: object, new: object) -> object:
            if name in self.greatest:
                return max(old, new)  # type: ignore[call-overload]
            return old if new is None and not self.blanks_erase else new

        return tuple(map(holding, self.values, earlier, later))

    def _holding(self, name: str) -> str:
        if name in self.greatest:
            return self._best(name, first=f"version.{name} DESC")
        return self._best(name, first=None if self.blanks_erase else f"version.{name} ISNULL")

    def _best(self, name: str, first: str | None = None) -> str:
        same_key = " AND ".join(f"version.{column} = settled.{column}" for column in self.key)
        return f"""(SELECT version.{name} FROM {self.versions} AS version
            JOIN _origins ON _origins.id = version.origin
            WHERE {same_key} AND _origins.rank NOTNULL
            ORDER BY {f"{first}, " if first else ""}_origins.rank DESC LIMIT 1)"""


class Undone(NamedTuple):
    """What taking an import back did to the rows."""

    removed: int  # rows that no other import brought
    returned: int  # rows that it had replaced


def undo(db: Database, tables: Iterable[Sourced], id_: int) -> Undone:
    db.conn.execute("UPDATE _imports SET is_undone = 1 WHERE id = ?", [id_])
    return follow(db, tables, [id_, *imports.replaced_by(db, id_)])


def follow(db: Database, tables: Iterable[Sourced], changed: Collection[int]) -> Undone:
    """Bring the rows in line with imports that were undone, replaced or put back."""
    Origins(db).rerank(changed)
    removed = returned = 0
    for each in tables:
        before, lapsed = each.count(db), each.count(db, f"abs(origin) IN {_LAPSED}")
        db.conn.execute(f"DELETE FROM {each.table} WHERE origin IN {_EMPTY}")
        each.keep_versions(db, f"origin IN {_LAPSED}")
        key = ", ".join(each.key)
        each.settle(
            db, f"({key}) IN (SELECT {key} FROM {each.versions} WHERE origin IN temp.changed)"
        )
        db.conn.execute(f"DELETE FROM {each.versions} WHERE origin IN {_EMPTY}")
        removed, returned = removed + lapsed, returned + each.count(db) - before + lapsed
    db.conn.execute("DELETE FROM _origins WHERE imports = '[]'")
    return Undone(removed, returned)


def drop_unused_origins(db: Database, tables: Iterable[Sourced]) -> None:
    """Each overlapping import leaves some behind."""
    names = [name for each in tables for name in (each.table, each.versions)]
    if used := " UNION ".join(f"SELECT abs(origin) FROM {name}" for name in names):
        db.conn.execute(f"DELETE FROM _origins WHERE id NOT IN ({used})")
