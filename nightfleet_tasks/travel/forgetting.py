"""Erases a household, and keeps it out of later imports by a salted hash of its id."""

import hmac
import secrets
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import compress

import numpy as np
from sqlite_utils import Database

from nightfleet_core.errors import Refusal
from nightfleet_core.tables.cells import BadCell, needed_identifier
from nightfleet_tasks.travel.reading import Events, Resident
from nightfleet_tasks.travel.records import DAY


def forget(db: Database, household: str) -> int:
    try:
        household = needed_identifier(household)  # as an import would store it
    except BadCell as fault:
        raise Refusal(f'Cannot forget "{household[:80]}", {fault}.') from fault
    erased = int(db.execute("DELETE FROM register WHERE household = ?", [household]).rowcount)
    query = "SELECT id, village FROM residents WHERE household = ?"
    for resident, village in db.execute(query, [household]).fetchall():
        times = db.execute("DELETE FROM events WHERE resident = ? RETURNING time", [resident])
        by_day = Counter(time // DAY for (time,) in times.fetchall())
        db.conn.executemany(
            "UPDATE days SET events = events - ? WHERE village = ? AND day = ?",
            [(count, village, day) for day, count in by_day.items()],
        )
        db.execute("DELETE FROM residents WHERE id = ?", [resident])
        erased += by_day.total()
    db.execute("DELETE FROM days WHERE events = 0")
    db.execute(
        """DELETE FROM names
        WHERE id NOT IN (SELECT place FROM events UNION SELECT access FROM events)"""
    )
    salt = _salt(db) or secrets.token_bytes(16)
    db.execute("INSERT OR IGNORE INTO forgotten VALUES (?, ?)", [salt, _hash(salt, household)])
    return erased


class Sieve:
    def __init__(self, db: Database) -> None:
        salt, self._hashes = _salt(db), {row[0] for row in db.execute("SELECT hash FROM forgotten")}
        self._passes = lru_cache(2**16)(
            lambda household: _hash(salt, household) not in self._hashes
        )
        self._left_out = 0

    def events(self, chunks: Iterable[Events]) -> Iterator[Events]:
        for chunk in chunks:
            if not self._hashes:
                yield chunk
                continue
            kept = np.fromiter(map(self._passes, chunk.household), bool)
            self._left_out += int((~kept).sum())
            texts = chunk.village, chunk.household, chunk.place, chunk.access
            village, household, place, access = (list(compress(each, kept)) for each in texts)
            yield Events(village, household, chunk.time[kept], place, access, chunk.leaving[kept])

    def register(self, residents: Iterable[Resident]) -> Iterator[Resident]:
        for resident in residents:
            if self._passes(resident.household):
                yield resident
            else:
                self._left_out += 1

    def notes(self) -> list[str]:
        return [f"Rows of forgotten households, left out: {self._left_out:,}."] * bool(
            self._left_out
        )


def _salt(db: Database) -> bytes:
    return next(
        (bytes(row[0]) for row in db.execute("SELECT salt FROM forgotten LIMIT 1").fetchall()), b""
    )


def _hash(salt: bytes, household: str) -> bytes:
    return hmac.digest(salt, household.encode(errors="replace"), "sha256")
