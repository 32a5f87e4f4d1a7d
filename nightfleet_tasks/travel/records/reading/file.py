"""A file of door records, or a register of residents."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Literal, TypeVar

import numpy as np

from nightfleet_core.tables.cells import (
    label,
    needed_identifier,
)
from nightfleet_core.tables.column_names import is_missing
from nightfleet_core.tables.notes import quoted
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.tables.table import RowChunk, Table
from nightfleet_core.tables.time_columns import (
    TimeColumns,
    dated_columns,
    find_time_columns,
)
from nightfleet_core.tables.times import Times
from nightfleet_core.values import Array
from nightfleet_tasks.travel.records.reading import people
from nightfleet_tasks.travel.records.reading.columns import ROLES, household_column
from nightfleet_tasks.travel.records.reading.directions import UNSAID, direction_column, leaving
from nightfleet_tasks.travel.records.reading.outcomes import Outcomes, free_columns
from nightfleet_tasks.travel.records.reading.people import Gender

T = TypeVar("T")

EVENT_ROLES = ("village", "place", "access")
REGISTER_ROLES = ("gender", "age", "born")

WAYS = {
    "face": re.compile(r"\bfac(e|ial)|脸|面部"),
    "card": re.compile(r"card|badge|\bfob\b|rfid|卡"),
    "code": re.compile(r"^(pass ?)?code$|password|\bpin\b|keypad|密码"),
}
UPKEEP = re.compile("regist|creat|updat|modif|valid|effect|expir|登记|注册|创建|更新|有效|入住")


@dataclass(frozen=True)
class Events:
    """A run of a door file's events, as columns."""

    village: list[str]
    household: list[str]
    time: Array  # int64 seconds since 1970 on the local clock
    place: list[str]
    access: list[str]
    leaving: Array  # int8: 1 out, 0 in, -1 not said


@dataclass(frozen=True)
class Resident:
    """One row of a register of residents."""

    village: str
    household: str
    gender: Gender | None
    age: int | None
    born: int | None


class DoorFile:
    """Door records, or a register: a table with a gender or an age and no times of day."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self._table = table = Table(path, options, ROLES)
        self._when = self._time_columns()
        self._villages: set[str] = set()
        self.kind: Literal["events", "register"] = "events" if self._when else "register"
        roles = EVENT_ROLES if self._when else ("village", *REGISTER_ROLES)
        household = household_column(table, self._when)
        # A door's name may hold the direction too.
        found = {role: table.find(role, shares_with="direction") for role in roles}
        self._columns = {"household": household, **found}
        self._outcomes = self._find_outcomes(household, self._when) if self._when else None
        table.note_columns(
            {role: [column] for role, column in self._columns.items()}
            | {"outcome": self._outcomes.columns if self._outcomes else []}
            | {"time": self._when.all if self._when else []}
        )

    @property
    def notes(self) -> list[str]:
        """How the file was read and what was left out: complete once it has been read through."""
        return [*self._table.notes.sentences(), *islice(_spelled_alike(self._villages), 3)]

    def events(self) -> Iterator[Events]:
        """In chunks and in the file's order. Repeats are not removed."""
        if self._when is None or self._outcomes is None:
            raise self._table.missing("time", "opened_time")
        times = Times(self._table, self._when)
        for chunk, households in self._chunks():
            self._table.leave_out(chunk, self._outcomes.refused(chunk), "as the door did not open")
            seconds, _ = times.read(chunk)
            villages = self._read(chunk, "village", needed_identifier, "")
            places = self._read(chunk, "place", _place, "")
            ways = self._read(chunk, "access", _way, "")
            sides = np.array(self._read(chunk, "direction", leaving, UNSAID), np.int8)
            if self._columns["direction"] is not None:
                unsaid = chunk.lines[chunk.kept & (sides == UNSAID)]
                self._table.notes.at(unsaid, "The direction is neither in nor out")
            if chunk.kept.any():
                self._villages.update(villages := chunk.only_kept(villages))
                yield Events(
                    village=villages,
                    household=chunk.only_kept(households),
                    time=seconds[chunk.kept],
                    place=chunk.only_kept(places),
                    access=chunk.only_kept(ways),
                    leaving=sides[chunk.kept],
                )

    def register(self) -> Iterator[Resident]:
        if self._when is not None:
            raise self._table.refusal("it holds door records, not a register.")
        gender = partial(people.gender, people.gender_codes(self._table))
        for chunk, households in self._chunks():
            villages = self._read(chunk, "village", needed_identifier, "")
            genders = self._read(chunk, "gender", gender, None)
            ages = self._read(chunk, "age", people.age, None)
            years = self._read(chunk, "born", people.birth_year, None)
            yield from chunk.only_kept(
                list(map(Resident, villages, households, genders, ages, years))
            )

    def _chunks(self) -> Iterator[tuple[RowChunk, list[str]]]:
        table, any_kept = self._table, False
        for chunk in table.chunks():
            households = self._read(chunk, "household", people.person, "")
            if "" in households:
                nobody = np.array([not household for household in households])
                table.leave_out(chunk, nobody, "as the row names no household")
            yield chunk, households
            any_kept = any_kept or bool(chunk.kept.any())
        if not any_kept:
            raise table.refusal("every row was left out. " + " ".join(self.notes))

    def _read(self, chunk: RowChunk, role: str, read: Callable[[str], T], blank: T) -> list[T]:
        column = self._columns[role]
        if column is None:
            return [blank] * len(chunk.lines)
        return self._table.convert(chunk, column, read, blank)

    def _find_outcomes(self, household: int, when: TimeColumns) -> Outcomes:
        """This also settles the access and the direction, which may share a column with them."""
        table, columns = self._table, self._columns
        taken = [*when.all, *(column for column in columns.values() if column is not None)]
        outcomes = Outcomes(table, household, columns["access"], taken)
        if outcomes.access_is_a_flag:
            columns["access"] = None
        places = [*(table.given("place") or []), *table.named("place")]
        columns["direction"] = direction_column(
            table, [*places, *outcomes.columns], free_columns(table, taken)
        )
        return outcomes

    def _time_columns(self) -> TimeColumns | None:
        table = self._table
        describes = any(table.given(role) or table.named(role) for role in REGISTER_ROLES)
        if describes and not self._may_have_event_times():
            return None
        when = find_time_columns(table)
        if when and when.show_time_of_day(table):
            return when
        if describes:
            return None
        if when is None:
            raise table.missing("time", "opened_time")
        if (first := next(table.scan(), None)) is not None:
            Times(table, when).read(first)  # a cell that is no date is the better cause
        raise table.refusal(
            f"column {table.listed(when.day)} has dates but no times of day. If another column "
            "has them, name it with --column hour=NAME."
        )

    def _may_have_event_times(self) -> bool:
        """A register has dates too: of birth, and of its own upkeep."""
        table = self._table
        if (given := table.given("time")) is not None:
            return bool(given)
        dated = {*dated_columns(table), *table.named("time")} - {table.find("born")}
        return any(not UPKEEP.search(table.names[column].lower()) for column in dated)


def _place(cell: str) -> str:
    text = label(cell)
    return "" if is_missing(text) else text


def _way(cell: str) -> str:
    text = _place(cell)
    return next((way for way, pattern in WAYS.items() if pattern.search(text.lower())), text)


def _spelled_alike(villages: set[str]) -> Iterator[str]:
    seen: dict[str, str] = {}
    for village in sorted(villages):
        plain = unicodedata.normalize("NFKC", village).casefold().strip(". ")
        if (first := seen.setdefault(plain, village)) != village:
            yield (
                f"{quoted(first)} and {quoted(village)} count as two villages. If they are one, "
                "spell them alike in the file, and undo any import of it."
            )
