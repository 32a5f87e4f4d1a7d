"""Keeps out the old lines of a file that has grown, where some of them were taken back.

Only a task can read its files, so it reads the old part first, and `Intake` notes the rows instead
of adding them. Nothing of a removed record has to be kept for that.
"""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from sqlite_utils import Database

from nightfleet_core.records.sourced import Row, Sourced


@contextmanager
def left_out(db: Database, read_them: Callable[[], object]) -> Iterator[None]:
    """Inside this block, no `Intake` adds those rows. An error must end in rollback."""
    run = db.conn.execute
    run("CREATE TEMP TABLE IF NOT EXISTS old_lines (hash INTEGER PRIMARY KEY)")
    run("CREATE TEMP TABLE IF NOT EXISTS sifting (is_noting INTEGER)")
    run("INSERT INTO temp.sifting VALUES (1)")
    read_them()
    run("UPDATE temp.sifting SET is_noting = 0")
    yield
    run("DELETE FROM temp.sifting")
    run("DELETE FROM temp.old_lines")


def sifted(db: Database, into: Sourced, rows: Sequence[Row]) -> Sequence[Row]:
    """Those of the rows that may go in."""
    run = db.conn.execute
    has_table = run("SELECT 1 FROM sqlite_temp_master WHERE name = 'sifting'").fetchall()
    if not (state := has_table and run("SELECT is_noting FROM temp.sifting").fetchall()):
        return rows
    places = [(into.key + into.values).index(name) for name in into.known_by]
    hashes = [_hash(into.table, [row[at] for at in places] or row) for row in rows]
    if state[0][0]:
        db.conn.executemany("INSERT OR IGNORE INTO temp.old_lines VALUES (?)", zip(hashes))
        return []
    query = "SELECT value FROM json_each(?) WHERE value IN temp.old_lines"
    old = {each for (each,) in run(query, [json.dumps(hashes)])}
    return [row for row, each in zip(rows, hashes, strict=True) if each not in old]


def _hash(table: str, row: Sequence[object]) -> int:
    """Blanks do not count, since the new lines may add a column."""
    filled = [(at, cell) for at, cell in enumerate(row) if cell is not None and cell == cell]
    digest = hashlib.blake2b(repr((table, filled)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)
