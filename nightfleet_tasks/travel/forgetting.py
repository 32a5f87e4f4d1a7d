"""Erases a household, and keeps it out of later imports by a salted hash of its id."""

import hmac
import math
import re
import secrets
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import date
from functools import lru_cache
from itertools import compress

import numpy as np
from sqlite_utils import Database

from nightfleet_core.errors import Refusal
from nightfleet_core.tables.cells import BadCell, needed_identifier
from nightfleet_core.tables.notes import listed, quoted
from nightfleet_tasks.travel import store
from nightfleet_tasks.travel.reading import Events, Resident
from nightfleet_tasks.travel.records import DAY, day_number

_KNOWN = """SELECT village, household FROM residents UNION SELECT village, household FROM register
    UNION SELECT village, household FROM register_versions"""


def spelling_of(household: str) -> str:
    """The same for `A17`, `a-17` and full-width ones, but not `1-17` and `117`, nor `017`."""
    text = unicodedata.normalize("NFKC", household).casefold()
    spaced = "".join(" " if unicodedata.category(each)[0] in "PZC" else each for each in text)
    return " ".join(re.findall(r"\d+|[^\d ]+", spaced)) or text


def forget(db: Database, household: str, village: str | None) -> int:
    """Records that name no village may be anyone's of that id, so they go too."""
    spelling = spelling_of(household := _as_stored(household))
    found = [row for row in db.execute(_KNOWN).fetchall() if spelling_of(row[1]) == spelling]
    village = _village(db, household, village, {its for its, _ in found})
    erased = 0
    for its, spelt in found:
        if village in (None, its) or not its:
            given, home = [its, spelt], "village = ? AND household = ?"
            erased += store.REGISTER.erase(db, home, given)
            erased += store.EVENTS.erase(
                db, f"resident = (SELECT id FROM residents WHERE {home})", given
            )
    store.tidy(db)
    used = (f"SELECT {column} FROM {table}" for column, table in _USES_OF_NAMES)
    db.execute(f"DELETE FROM names WHERE id NOT IN ({' UNION '.join(used)})")
    _bar(db, spelling, village, None)
    return erased


_USES_OF_NAMES = [
    (column, table) for column in ("place", "access") for table in ("events", "events_versions")
]


def readmit(db: Database, household: str, village: str | None, since: date) -> bool:
    bars = _Bars(db).of(household := _as_stored(household))
    if village is None and len(bars) > 1:
        raise _which_village(household, sorted(filter(None, bars)))
    village = next(iter(bars), None) if village is None else village
    if village not in bars and None not in bars:
        return False
    _bar(db, spelling_of(household), village, day_number(since) * DAY)
    return True


class Sieve:
    """Leaves out the rows of forgotten households, and gives the others their village."""

    def __init__(self, db: Database) -> None:
        self._bars, self._own = _Bars(db), store.own_village(db)
        self._until = lru_cache(2**16)(self._bars.until)
        self._left_out = 0

    def events(self, chunks: Iterable[Events]) -> Iterator[Events]:
        for chunk in chunks:
            if self._own and "" in chunk.village:
                chunk = replace(chunk, village=[each or self._own for each in chunk.village])
            if not self._bars.salt:
                yield chunk
                continue
            kept = chunk.time >= np.fromiter(
                map(self._until, chunk.village, chunk.household), float
            )
            self._left_out += int((~kept).sum())
            texts = chunk.village, chunk.household, chunk.place, chunk.access
            village, household, place, access = (list(compress(each, kept)) for each in texts)
            yield Events(village, household, chunk.time[kept], place, access, chunk.leaving[kept])

    def register(self, residents: Iterable[Resident]) -> Iterator[Resident]:
        for resident in residents:
            if self._until(resident.village, resident.household) < math.inf:
                yield resident
            else:
                self._left_out += 1

    def notes(self) -> list[str]:
        if not self._left_out:
            return []
        return [
            f"Rows of forgotten households, left out: {self._left_out:,}. For a new tenant, see "
            "`nightfleet agent readmit`."
        ]


class _Bars:
    def __init__(self, db: Database) -> None:
        self.salt = b""
        self._by_hash: dict[bytes, dict[str | None, float]] = {}
        for self.salt, digest, village, until in db.execute("SELECT * FROM barred"):
            self._by_hash.setdefault(digest, {})[village] = math.inf if until is None else until

    def of(self, household: str) -> dict[str | None, float]:
        """By village, the time before which its records are barred."""
        bars: dict[str | None, float] = {}
        # A stored hash may be of the id as it was typed, and cannot be made anew.
        for text in (household.lower(), household.upper(), household, spelling_of(household)):
            bars |= self._by_hash.get(_hash(self.salt, text), {})
        return bars

    def until(self, village: str, household: str) -> float:
        bars = self.of(household)
        if not village:
            return max(bars.values(), default=-math.inf)
        return bars.get(village, bars.get(None, -math.inf))


def _as_stored(household: str) -> str:
    try:
        return needed_identifier(household)
    except BadCell as fault:
        raise Refusal(f"{quoted(household)} is no household's id, {fault}.") from fault


def _village(db: Database, household: str, given: str | None, homes: set[str]) -> str | None:
    """The village whose household this is, or None on a device that knows no villages."""
    held = sorted({village for village, _ in db.execute(_KNOWN)} - {""})
    if given is not None:
        barred = (village for (village,) in db.execute("SELECT village FROM barred"))
        if held and given not in {*held, *barred}:
            raise Refusal(
                f"This device has no village {quoted(given)}. It has {listed(held)}. "
                "Nothing changed."
            )
        return given
    barred_in = [each for each in _Bars(db).of(household) if each]
    fitting = sorted(homes - {""}) or barred_in or held
    # Who was forgotten in one village may be asked for again, and is not the other's namesake.
    if len(fitting := sorted({*fitting, *barred_in})) > 1:
        raise _which_village(household, fitting)
    return fitting[0] if fitting else None


def _which_village(household: str, villages: list[str]) -> Refusal:
    return Refusal(
        f"The id {quoted(household)} may be another household in each of the villages "
        f"{listed(villages)}. Nothing changed. Name one with --village."
    )


def _bar(db: Database, spelling: str, village: str | None, until: int | None) -> None:
    salt = _Bars(db).salt or secrets.token_bytes(16)
    digest = _hash(salt, spelling)
    db.execute("DELETE FROM barred WHERE hash = ? AND village IS ?", [digest, village])
    db.execute("INSERT INTO barred VALUES (?, ?, ?, ?)", [salt, digest, village, until])


def _hash(salt: bytes, text: str) -> bytes:
    return hmac.digest(salt, text.encode(errors="replace"), "sha256")
