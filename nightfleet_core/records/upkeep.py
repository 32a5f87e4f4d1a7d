"""What an owner can do to a task's records once they are stored, besides adding more."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Literal, NamedTuple

from sqlite_utils import Database

from nightfleet_core.errors import Refusal
from nightfleet_core.records.sourced import Sourced
from nightfleet_core.records.wording import counted
from nightfleet_core.values import Json

Subject = Literal["station", "village", "channel"]

DOUBTS_SHOWN = 5


@dataclass(frozen=True)
class Selection:
    """A choice of records by their place and their days. What is left out selects all."""

    station: str | None = None
    village: str | None = None
    first: date | None = None
    last: date | None = None  # that day included

    def __post_init__(self) -> None:
        if self.first and self.last and self.first > self.last:
            raise Refusal(f"--from {self.first} is after --to {self.last}. Nothing changed.")

    def allow(self, *subjects: Subject) -> None:
        for subject, name in (("station", self.station), ("village", self.village)):
            if name is not None and subject not in subjects:
                raise Refusal(f"These records have no {subject}. Leave out --{subject}.")

    def seconds(self) -> tuple[int, int]:
        """From its first day's start to just before its end, on the records' own clock."""
        epoch = date(1970, 1, 1)
        first, last = (
            ((self.first or date.min) - epoch).days,
            ((self.last or date.max) - epoch).days,
        )
        return first * 86_400, (last + 1) * 86_400


@dataclass(frozen=True)
class Doubt:
    """Records that are kept but set aside, for one reason."""

    subject: str  # the station, the village or the column
    first: str | None  # ISO 8601
    last: str | None
    records: int
    text: str
    option: Subject | None = None  # by which `agent accept` selects the subject
    is_ahead: bool = False  # on days still to come, which cannot be accepted


class Renaming(NamedTuple):
    """A name that files use, and the one under which their records are stored."""

    subject: Subject
    old: str
    new: str


def doubts_in_words(doubts: Sequence[Doubt]) -> list[str]:
    """The first few, and how many records the others hold."""
    lines = [f"Set aside: {doubt.text}" for doubt in doubts[:DOUBTS_SHOWN]]
    if more := sum(doubt.records for doubt in doubts[DOUBTS_SHOWN:]):
        lines.append(f"Set aside: {counted(more, 'more records')}.")
    return lines


def summary_of(doubts: Sequence[Doubt]) -> Json:
    """For a command's --json."""
    return {"records": sum(doubt.records for doubt in doubts), "why": doubts_in_words(doubts)}


class Upkeep:
    """A task's hooks for taking records back and for doubting them. The defaults do neither.

    A task whose `ingest` adds its rows through an `Intake` gets `agent undo` by naming its tables.
    The caller holds the transaction, and calls `tidy` after each of the others.
    """

    # A query whose column `key` lists what `Task.keyed` could give. Only their features are kept,
    # and `tidy` must call `records.features.drop_all_but` with it.
    keys: str | None = None

    def tables(self, db: Database) -> Sequence[Sourced]:
        """The tables that imports fill."""
        return ()

    def tidy(self, db: Database) -> None:
        """Bring what is derived from the tables in line with them."""

    def remove(self, db: Database, selection: Selection) -> int:
        """Delete these records for good, and return how many went."""
        raise Refusal("This task cannot remove records. Nothing changed.")

    def rename(self, db: Database, subject: Subject, old: str, new: str) -> int:
        """Rename in the records and in later imports, and return how many records that touched."""
        raise Refusal(f"These records have no {subject} to rename. Nothing changed.")

    def renamings(self, db: Database) -> list[Renaming]:
        """The renamings that later imports follow."""
        return []

    def lift_renaming(self, db: Database, subject: Subject, old: str) -> Renaming:
        """Have later imports keep this name again. Stored records stay as they are."""
        raise Refusal(f"These records have no {subject} to rename. Nothing changed.")

    def doubts(self, db: Database) -> list[Doubt]:
        """What is set aside now, the newest first."""
        return []

    def cautions(self, db: Database) -> list[str]:
        """What seems wrong with the records, although they all count."""
        return []

    def recent_crowd(self, db: Database) -> int | None:
        """How many of `Task.crowd_of` have recent records. With None, all of them count."""
        return None

    def accept(self, db: Database, selection: Selection) -> int:
        """Take in those of these records that are set aside, and return how many they are.

        Days that are still to come stay set aside.
        """
        return 0

    def holds(self, db: Database, household: str, village: str) -> bool:
        """Whether a household is known under exactly this id."""
        return False

    def ids_of(self, db: Database, household: str, village: str | None) -> list[str]:
        """The spellings under which a household is stored."""
        return []

    def villages_alike(self, db: Database, household: str, village: str) -> list[str]:
        """The other villages that are spelled like this one and have a household of that id."""
        return []

    def count_before(self, db: Database, household: str, village: str | None, day: date) -> int:
        """How many of a household's records lie before that day."""
        return 0

    def village_of_forgotten(self, db: Database, household: str) -> str | None:
        """The village that a forget or a readmission which named none was taken to mean."""
        return None

    def readmit(self, db: Database, household: str, village: str | None, since: date) -> bool:
        """Let in a forgotten household's records from that day on. Return whether it was barred."""
        return False
