"""What a device is asked about a route, and what it answers."""

import datetime
import re

from pydantic import Field, field_validator

from nightfleet_core.day.outputs import Language
from nightfleet_core.task import Answer, Question
from nightfleet_core.values import Value
from nightfleet_tasks.routes.planning import Merit
from nightfleet_tasks.traffic.serving.questions import YEARS


class RouteQuestion(Question):
    """Asks which way to go, and when."""

    household: str | None = Field(
        None, min_length=1, max_length=1000, description="whose likely time and destination to take"
    )
    village: str | None = Field(
        None, max_length=1000, description="needed only where the device holds several"
    )
    origin: str | None = Field(
        None, max_length=1000, description="a place or a station; else the village, or `home`"
    )
    destination: str | None = Field(None, max_length=1000, description="a place or a station")
    date: datetime.date | None = Field(
        None, description="else today or, for a household, the day after the newest record"
    )
    time: datetime.time | None = Field(
        None, description="the wished time to leave, as 07:45; else the household's, or now"
    )
    language: Language = Field("en", description="of the advice: English or Chinese")

    @field_validator("date", mode="before")
    @classmethod
    def _is_a_day(cls, date: object) -> object:
        if date is not None and not (
            re.fullmatch(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", str(date)) and int(str(date)[:4]) in YEARS
        ):
            raise ValueError(f"give a day as in 2025-03-04, from {YEARS[0]} to {YEARS[-1]}")
        return date

    @field_validator("time", mode="before")
    @classmethod
    def _is_a_time_of_day(cls, time: object) -> object:
        if isinstance(time, str):
            if not (match := re.fullmatch(r"([01]?[0-9]|2[0-3]):([0-5][0-9])(:00)?", time.strip())):
                raise ValueError("give a time of day as in 07:45, and its day with --date")
            return datetime.time(int(match[1]), int(match[2]))
        return time


class Leg(Value):
    """A part of a route without a change."""

    line: str | None  # None on foot, and empty for links that name no line
    stations: list[str]  # their ids, from the first to the last
    start: str  # the first station's name
    end: str
    leave: datetime.datetime
    arrive: datetime.datetime


class Route(Value):
    """One way and time to go, from door to door. It saves what it does against the plain route."""

    merit: Merit
    leave: datetime.datetime
    arrive: datetime.datetime
    minutes: float
    crowding: float | None  # the mean on the way; 1 is the network's busiest twentieth
    minutes_saved: float
    crowding_saved: float | None  # a share of the plain route's minutes times crowding
    legs: list[Leg]
    closed: list[str] = []  # the stations that are closed when it needs them, if no way is open

    def in_words(self) -> list[str]:
        facts = [f"{self.minutes:.0f} min"]
        if minutes := round(self.minutes_saved):
            facts.append(f"{abs(minutes)} min {'less' if minutes > 0 else 'more'}")
        if percent := round(100 * (self.crowding_saved or 0)):
            facts.append(f"{abs(percent)}% {'less' if percent > 0 else 'more'} crowding")
        head = f"{self.merit.capitalize()}: {self.leave:%H:%M} to {self.arrive:%H:%M}"
        return [f"{head}, {', '.join(facts)}", *map(_leg_in_words, self.legs)]


def _leg_in_words(leg: Leg) -> str:
    how = "walk" if leg.line is None else leg.line or f"by {', '.join(leg.stations[1:-1])}"
    is_direct = leg.line == "" and len(leg.stations) == 2
    return f"  {leg.leave:%H:%M}  {leg.start} to {leg.end}" + f" ({how})" * (not is_direct)


class RouteAnswer(Answer):
    """The best route and the alternatives. `release` is that of the forecasts, or 0."""

    household: str | None
    origin: str
    destination: str
    wished: datetime.datetime
    uses_forecasts: bool
    advice: str
    best: Route
    alternatives: list[Route]
    cautions: list[str]

    def in_words(self) -> str:
        who = f"Household {self.household}, from" if self.household else "From"
        lines = [
            f"{who} {self.origin} to {self.destination}, {self.wished:%A %Y-%m-%d around %H:%M}",
            self.advice,
            *(line for route in (self.best, *self.alternatives) for line in route.in_words()),
            *(f"Note: {caution}" for caution in self.cautions),
        ]
        return "\n".join(lines)
