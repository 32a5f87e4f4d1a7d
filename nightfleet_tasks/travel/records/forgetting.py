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
from nightfleet_core.records import imports
from nightfleet_core.tables.cells import BadCell, needed_identifier
from nightfleet_core.tables.notes import listed, quoted
from nightfleet_tasks.travel.records import store
from nightfleet_tasks.travel.records.communities import DAY, day_number
from nightfleet_tasks.travel.records.reading import Events, Resident

_KNOWN = """SELECT village, household FROM residents UNION SELECT village, household FROM register
    UNION SELECT village, household FROM register_versions"""
# Any other mark, and one of these at either end, may be what tells two households apart.
_JOINER = re.compile(r"(?<=[^\W_])[-\u2010-\u2015_\s]+(?=[^\W_])")


def spelling_of(household: str) -> str:
    """The same for `A17`, `a-17` and full-width ones. `17` is not `017`, `1-7`, `-17` or `17#`."""
    text = unicodedata.normalize("NFKC", household).casefold()
    return " ".join(re.findall(r"\d+|[^\d ]+", _JOINER.sub(" ", text))) or text


def ids_of(db: Database, household: str, village: str | None) -> list[str]:
    """The ids, as they are stored, that a forget would erase."""
    _, found = _meant(db, _as_stored(household), village)
    return sorted({spelt for _, spelt in found})


def villages_alike(db: Database, household: str, village: str) -> list[str]:
    homes = {its for its, _ in _spelled_like(db, _as_stored(household))}
    return sorted(its for its in homes - {village} if spelling_of(its) == spelling_of(village))


def count_before(db: Database, household: str, village: str | None, day: date) -> int:
    query = """SELECT count(*) FROM residents CROSS JOIN events ON resident = id
        WHERE village = ? AND household = ? AND time < ?"""
    return sum(
        db.execute(query, [its, spelt, day_number(day) * DAY]).fetchone()[0]
        for its, spelt in _spelled_like(db, _as_stored(household))
        if village in (None, its) or not its
    )


def is_kept_out(db: Database, household: str, villages: Iterable[str]) -> bool:
    """Whether it was forgotten in one of these villages, and not readmitted."""
    bars = _Bars(db)
    return any(bars.until(village, household) == math.inf for village in villages)


def village_of_forgotten(db: Database, household: str) -> str | None:
    villages = [each for each in _Bars(db).of(_as_stored(household)) if each]
    return villages[0] if len(villages) == 1 else None


def forget(db: Database, household: str, village: str | None) -> int:
    village, found = _meant(db, household := _as_stored(household), village)
    erased = 0
    for its, spelt in found:
        given, home = [its, spelt], "village = ? AND household = ?"
        erased += store.REGISTER.erase(db, home, given)
        erased += store.EVENTS.erase(
            db, f"resident = (SELECT id FROM residents WHERE {home})", given
        )
    store.tidy(db)
    used = (f"SELECT {column} FROM {table}" for column, table in _USES_OF_NAMES)
    db.execute(f"DELETE FROM names WHERE id NOT IN ({' UNION '.join(used)})")
    _bar(db, spelling_of(household), village, None)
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
        self._db, self._left_out = db, 0
        self._held_back: list[Resident] = []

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
        """An entry has no date, and nothing is left of the old tenant's to compare it with.

        So a readmitted household's entry is taken only from a new file that has no other kind.
        """
        readmitted, has_others = [], False
        for resident in residents:
            until = self._until(resident.village, resident.household)
            has_others = has_others or math.isinf(until)
            if until == -math.inf:
                yield resident
            elif until == math.inf:
                self._left_out += 1
            else:
                readmitted.append(resident)
        if readmitted and not has_others and _is_new_file(imports.current(self._db)):
            yield from readmitted
        else:
            self._held_back = [each for each in readmitted if not _is_stored(self._db, each)]

    def notes(self) -> list[str]:
        notes = []
        if self._left_out:
            notes.append(
                f"Rows of forgotten households, left out: {self._left_out:,}. For a new tenant, "
                "see `nightfleet agent readmit`."
            )
        if self._held_back:
            notes.append(
                "Entries of readmitted households, left out as they may be the old tenants': "
                f"{len(self._held_back):,}. Import a new file that has only the new tenants' "
                "entries."
            )
        return notes


def _is_new_file(into: imports.Import) -> bool:
    return into.lineage == into.id and not into.added and not into.is_live


def _is_stored(db: Database, one: Resident) -> bool:
    query = """SELECT 1 FROM register
        WHERE household = ? AND village = ? AND (gender, age, born) IS (?, ?, ?)"""
    given = [one.household, one.village, one.gender, one.age, one.born]
    return bool(db.execute(query, given).fetchone())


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


def _spelled_like(db: Database, household: str) -> list[tuple[str, str]]:
    spelling = spelling_of(household)
    return [row for row in db.execute(_KNOWN).fetchall() if spelling_of(row[1]) == spelling]


def _meant(
    db: Database, household: str, village: str | None
) -> tuple[str | None, list[tuple[str, str]]]:
    """Its village, and its villages and ids as stored. Records that name no village count too."""
    found = _spelled_like(db, household)
    village = _village(db, household, village, {its for its, _ in found})
    return village, [(its, spelt) for its, spelt in found if village in (None, its) or not its]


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
    if not homes and not barred_in and len(held) > 1:
        raise Refusal(
            f"None of the villages {listed(held)} has a household {quoted(household)}. Nothing "
            "changed. Check the id. To keep it out of later imports, name its --village."
        )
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
