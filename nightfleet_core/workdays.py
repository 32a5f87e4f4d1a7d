"""Which days are workdays. The coordinator looks them up, so devices need no holiday tables."""

from datetime import date, timedelta
from functools import cache, lru_cache
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

import numpy as np

from nightfleet_core.errors import Refusal
from nightfleet_core.tables.notes import quoted
from nightfleet_core.values import Array, Value

if TYPE_CHECKING:
    from holidays import HolidayBase

YEARS_BEHIND = 2  # a night may recall the special days of that long ago
YEARS_AHEAD = 2

_RECENT_YEARS, _YEARS_OF_HABIT = 5, 3  # so many of the recent years have make-up days


class Calendar(Value):
    """The weekend, and the days between `first` and `last` that break its rule."""

    first: date
    last: date
    weekend: tuple[int, ...] = (5, 6)  # Monday is 0
    exceptions: tuple[date, ...] = ()  # holidays, and weekend days that are worked to make up
    unpublished_from: int | None = None  # the first year whose make-up days are not yet known

    def workdays(self, days: Array) -> Array:
        """One flag for each `datetime64[D]`. Outside the calendar only the weekend counts."""
        is_weekday = np.array([day not in self.weekend for day in range(7)])[weekdays(days)]
        listed = _in_order(self.exceptions)
        is_listed = listed.searchsorted(days, "right") > listed.searchsorted(days)
        return np.asarray(is_weekday ^ is_listed)

    def covers(self, day: date) -> bool:
        return self.first <= day <= self.last

    def cautions(self, day: date) -> list[str]:
        """For what is predicted up to that day."""
        if self.unpublished_from is None or day.year < self.unpublished_from:
            return []
        return [
            f"The make-up days of {day.year} are not yet published, or not yet in the package "
            "`holidays`. So weekend days that are worked count as rest days, and days that are "
            "given off for them as workdays. Once they are, upgrade that package where the "
            "coordinator runs."
        ]


@lru_cache(8)
def _in_order(days: tuple[date, ...]) -> Array:
    return np.sort(np.array(days, "datetime64[D]"))


def weekdays(days: Array) -> Array:
    """The weekday of each `datetime64[D]`; Monday is 0."""
    return (days.astype(np.int64) + 3) % 7


def check_country(code: str) -> str:
    """Return the code as the holiday tables spell it. It may name a region, as GB-ENG does."""
    import holidays

    country, dash, region = code.partition("-")
    regions = holidays.list_supported_countries().get(country := country.upper())
    if regions is None:
        raise Refusal(
            f"There is no calendar for the country {quoted(code)}. Give its two-letter ISO 3166 "
            "code, such as CN, DE, MX or US, or that of a region, such as GB-ENG."
        )
    if not dash:
        return country
    for each in regions:
        if each.casefold() == region.casefold():
            return f"{country}-{each}"
    others = f" Its regions are {', '.join(regions)}." if regions else ""
    raise Refusal(
        f"There is no calendar for the region {quoted(code)}.{others} Give {country} alone for "
        "the holidays of the whole country."
    )


def check_timezone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError) as error:
        raise Refusal(
            f'There is no time zone "{name}". Give its IANA name, such as Europe/Berlin or '
            "Asia/Shanghai."
        ) from error


def look_up_calendar(country: str | None, first: date, last: date) -> Calendar:
    """The calendar for records from `first` to `last`, and for predictions well past them."""
    first, last = (
        date(max(first.year - YEARS_BEHIND, 1), 1, 1),
        date(min(last.year + YEARS_AHEAD, 9998), 12, 31),
    )
    if country is None:
        return Calendar(first=first, last=last)

    table = _table(country, range(first.year, last.year + 1))
    days = (first + timedelta(offset) for offset in range((last - first).days + 1))
    return Calendar(
        first=first,
        last=last,
        weekend=tuple(sorted(table.weekend)),
        exceptions=tuple(
            day for day in days if table.is_working_day(day) == (day.weekday() in table.weekend)
        ),
        unpublished_from=_unpublished_from(country, date.today().year),
    )


def calendar_cautions(country: str | None, day: date) -> list[str]:
    return look_up_calendar(country, day, day).cautions(day)


def _table(code: str, years: range) -> "HolidayBase":
    import holidays

    country, _, region = check_country(code).partition("-")
    return holidays.country_holidays(country, subdiv=region or None, years=years)


@cache
def _unpublished_from(country: str, this_year: int) -> int | None:
    """The tables do not say where their decrees end, but a country that moves days shows it."""
    recent = range(this_year - _RECENT_YEARS, this_year + YEARS_AHEAD + 1)
    years = {day.year for day in _table(country, recent).weekend_workdays if day.year in recent}
    return max(years) + 1 if len(years) >= _YEARS_OF_HABIT else None
