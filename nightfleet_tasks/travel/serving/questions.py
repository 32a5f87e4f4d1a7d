"""What a device can be asked by day, and the shapes of its answers."""

import datetime
import re

from pydantic import Field, field_validator

from nightfleet_core.day.outputs import Language
from nightfleet_core.task import Answer, Question
from nightfleet_core.values import Value
from nightfleet_tasks.travel.serving.leaving import COVERAGE

_REMINDERS_IN_WORDS = 10


class TravelQuestion(Question):
    """Asks about one household's day, or a whole community's."""

    household: str | None = Field(
        None, min_length=1, max_length=1000, description="whom to predict; else the whole community"
    )
    date: datetime.date | None = Field(
        None, description="the day to predict; else the day after the newest record"
    )
    village: str | None = Field(
        None, max_length=1000, description="needed only where the device holds several"
    )
    newcomer: bool = Field(
        False, description="answer for a household that neither records nor register know"
    )
    language: Language = Field("en", description="of the advice: English or Chinese")

    @field_validator("date", mode="before")
    @classmethod
    def _is_written_out(cls, date: object) -> object:
        # pydantic would take a bare number for seconds since 1970.
        if isinstance(date, str) and not re.fullmatch(r"\d{4}-\d\d-\d\d", date):
            raise ValueError("give the year, month and day, as in 2025-03-04")
        return date


class TravelAnswer(Answer):
    """What the answers about a resident and about a community share."""

    village: str
    date: datetime.date
    workday: bool
    slot_times: list[str]
    peak_slot: int | None  # the slot with the most trips an hour, on recent days of this type
    peak_time: str | None  # the quarter hour with the most, as HH:MM-HH:MM
    cautions: list[str]

    def _day(self) -> str:
        return f"{self.date:%A} {self.date} ({'a workday' if self.workday else 'a rest day'})"

    def _footer(self) -> list[str]:
        return [*(f"Note: {caution}" for caution in self.cautions), f"Release {self.release}."]


class ResidentAnswer(TravelAnswer):
    """When and where one household is likely to go."""

    household: str
    slot: int
    slot_time: str
    probabilities: list[float]  # of each slot, if the resident goes out
    time: str  # HH:MM, the middle of the likeliest hour
    window: str  # HH:MM-HH:MM, in which `COVERAGE` of first trips should fall
    chance_of_trip: float
    destination: str | None
    destination_probability: float | None
    advice: str | None
    advised_time: str | None  # HH:MM, if the advice names one

    def in_words(self) -> str:
        lines = [
            f"Household {self.household}, {self._day()}",
            f"Chance of going out: {self.chance_of_trip:.0%}",
            f"First trip, if there is one: at about {self.time} ({COVERAGE:.0%} in {self.window})",
            f"Likeliest slot: {self.slot_time} (slot {self.slot})",
            *(
                f"  {times}  {share:4.0%}  {'#' * round(30 * share)}".rstrip()
                for times, share in zip(self.slot_times, self.probabilities, strict=True)
            ),
        ]
        if self.destination:
            lines += [
                f"Likely destination: {self.destination} ({self.destination_probability:.0%})"
            ]
        if self.advice:
            lines += [self.advice]
        return "\n".join(lines + self._footer())


class Reminder(Value):
    """A household's likeliest first trip, in a community's answer."""

    household: str
    slot: int
    slot_time: str
    time: str
    window: str
    chance: float  # that the first trip falls in this slot
    destination: str | None
    advice: str | None
    advised_time: str | None


class CommunityAnswer(TravelAnswer):
    """A community's expected departures, and whom to remind."""

    residents: int  # those with a trip in the past half year, whom the departures add up
    departures: list[float]  # expected trips in each slot, later trips of the day included
    usual_by_quarter: list[float]  # trips in each quarter hour, on a recent day of this type
    reminders: list[Reminder]  # by slot, the likeliest first

    def in_words(self) -> str:
        name = f"Village {self.village}" if self.village else "The community"
        lines = [
            f"{name}, {self._day()}",
            f"Expected departures of {self.residents:,} residents:",
            *(
                f"  {times}  {trips:7.1f}{'  usual peak' if slot == self.peak_slot else ''}"
                for slot, (times, trips) in enumerate(
                    zip(self.slot_times, self.departures, strict=True)
                )
            ),
            *([f"Busiest quarter hour: {self.peak_time}"] if self.peak_time else []),
            f"Reminders: {len(self.reminders):,}",
            *(
                f"  {one.slot_time}  {one.chance:4.0%}  {one.household}, at about {one.time}"
                for one in self.reminders[:_REMINDERS_IN_WORDS]
            ),
        ]
        if len(self.reminders) > _REMINDERS_IN_WORDS:
            lines += [f"  and {len(self.reminders) - _REMINDERS_IN_WORDS:,} more, listed by --json"]
        return "\n".join(lines + self._footer())
