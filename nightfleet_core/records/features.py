"""Examples' features, kept in their records' database so that they go when the records do."""

import sqlite3
import threading
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from sqlite_utils import Database

from nightfleet_core.storage.database import transaction
from nightfleet_core.storage.faults import is_busy

KEPT_USERS = 6  # a removed job tells no one, so only those who asked last keep their features

_TABLES = (
    "_features (model TEXT, key INTEGER, numbers BLOB NOT NULL, UNIQUE (model, key))",
    """_features_wanted (user TEXT, key INTEGER, model TEXT, turn INTEGER, PRIMARY KEY (user, key))
    WITHOUT ROWID""",
)


class KeptFeatures:
    """The features of examples, by the model that made them. It is safe to share among threads."""

    def __init__(self, db: Database, keys: str | None = None) -> None:
        """`keys` is `Upkeep.keys`. Without it the database is a scratch one, and keeps all."""
        self._db, self._keys = db, keys
        self._lock = threading.Lock()

    @classmethod
    def in_scratch(cls, path: str = "") -> "KeptFeatures":
        """By default in a file that SQLite deletes when it is closed."""
        connection = sqlite3.connect(path, timeout=60, check_same_thread=False)
        connection.execute("pragma synchronous = off")
        return cls(Database(connection, execute_plugins=False))

    def known(self, model: str) -> set[int]:
        return {key for (key,) in self._read("SELECT key FROM _features WHERE model = ?", model)}

    def get(self, model: str, key: int) -> bytes | None:
        found = self._read("SELECT numbers FROM _features WHERE model = ? AND key = ?", model, key)
        return bytes(found[0][0]) if found else None

    def put(self, model: str, numbers: Mapping[int, bytes]) -> bool:
        """Whether it could: an import may hold the database. What was just taken back stays out."""
        stands = f"EXISTS (SELECT 1 FROM ({self._keys}) WHERE key = ?2)" if self._keys else "1"
        insert = f"INSERT OR REPLACE INTO _features SELECT ?1, ?2, ?3 WHERE {stands}"
        return self._write((insert, [(model, *row) for row in numbers.items()]))

    def want(self, user: str, model: str, keys: Collection[int]) -> None:
        """Note what a job needs tonight, and drop the features that no job needs any more."""
        if self._keys is None:
            return
        [(turn,)] = self._read("SELECT coalesce(max(turn), 0) + 1 FROM _features_wanted") or [(1,)]
        recent = f"SELECT DISTINCT turn FROM _features_wanted ORDER BY 1 DESC LIMIT {KEPT_USERS}"
        wanted = "SELECT model, key FROM _features_wanted"
        self._write(
            ("DELETE FROM _features_wanted WHERE user = ?", [(user,)]),
            (
                "INSERT OR IGNORE INTO _features_wanted VALUES (?, ?, ?, ?)",
                [(user, key, model, turn) for key in keys],
            ),
            (f"DELETE FROM _features_wanted WHERE turn NOT IN ({recent})", [()]),
            (
                f"""DELETE FROM _features
                WHERE (model, key) IN (SELECT model, key FROM _features EXCEPT {wanted})""",
                [()],
            ),
        )

    def _read(self, query: str, *values: object) -> list[tuple[Any, ...]]:
        with self._lock:
            return self._db.execute(query, values).fetchall() if _has_tables(self._db) else []

    def _write(self, *statements: tuple[str, Sequence[tuple[object, ...]]]) -> bool:
        try:
            with self._lock, transaction(self._db):
                for table in _TABLES:
                    self._db.conn.execute(f"CREATE TABLE IF NOT EXISTS {table}")
                for statement, rows in statements:
                    self._db.conn.executemany(statement, rows)
        except sqlite3.OperationalError as error:
            if not is_busy(error):
                raise
            return False
        return True


def drop_all_but(db: Database, keys: str) -> None:
    """Drop the features of the records that are gone. `keys` is `Upkeep.keys`."""
    for table in ("_features", "_features_wanted") if _has_tables(db) else ():
        db.conn.execute(f"DELETE FROM {table} WHERE key NOT IN (SELECT key FROM ({keys}))")


def _has_tables(db: Database) -> bool:
    return bool(db.execute("SELECT 1 FROM sqlite_master WHERE name = '_features'").fetchall())
