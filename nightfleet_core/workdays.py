"""Which days are workdays. The coordinator looks them up, so devices need no holiday tables."""

from datetime import date, timedelta
from zoneinfo import ZoneInfo

import numpy as np

from nightfleet_core.errors import Refusal
from nightfleet_core.values import Array, Value

YEARS_AHEAD = 2


class Calendar(Value):
    """The weekend, and the days between `first` and `last` that break its rule."""

    first: date
    last: date
    weekend: tuple[int, ...] = (5, 6)  # Monday is 0
    exceptions: tuple[date, ...] = ()  # holidays, and weekend days that are worked to make up

    def workdays(self, days: Array) -> Array:
        """One flag for each `datetime64[D]`. Outside the calendar only the weekend counts."""
        is_weekday = ~np.isin(weekdays(days), self.weekend)
        return np.asarray(is_weekday ^ np.isin(days, np.array(self.exceptions, "datetime64[D]")))

    def covers(self, day: date) -> bool:
        return self.first <= day <= self.last


def weekdays(days: Array) -> Array:
    """The weekday of each `datetime64[D]`; Monday is 0."""
    return (days.astype(np.int64) + 3) % 7


def check_country(code: str) -> str:
    """Return the code as the holiday tables spell it."""
    import holidays

    if code.upper() not in holidays.list_supported_countries():
        raise Refusal(
            f'There is no calendar for the country "{code}". '
            "Give its two-letter ISO 3166 code, such as CN, DE, MX or US."
        )
    return code.upper()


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
    first, last = date(first.year, 1, 1), date(min(last.year + YEARS_AHEAD, 9998), 12, 31)
    if country is None:
        return Calendar(first=first, last=last)

    import holidays

    table = holidays.country_holidays(
        check_country(country), years=range(first.year, last.year + 1)
    )
    days = (first + timedelta(offset) for offset in range((last - first).days + 1))
    return Calendar(
        first=first,
        last=last,
        weekend=tuple(sorted(table.weekend)),
        exceptions=tuple(
            day for day in days if table.is_working_day(day) == (day.weekday() in table.weekend)
        ),
    )
