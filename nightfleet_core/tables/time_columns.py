"""Finds the columns that say when: one, or a date and an hour, or a year, month and day."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from nightfleet_core.tables.column_names import Roles, names
from nightfleet_core.tables.dates import (
    CLOCK,
    LONGEST_TIME,
    is_numeric_stamp,
    looks_dated,
    normal,
    split,
)
from nightfleet_core.tables.table import Table

TIME_ROLES: Roles = {
    "time": names(
        "time opened_time event_time datetime timestamp time_utc timestamp_utc datetime_utc "
        "date_and_time local_time access_time swipe_time check_time punch_time create_time "
        "start_time start interval_start period_start from begin von 事件时间 刷卡时间 通行时间 "
        "开门时间 打卡时间 考勤时间 开始时间 统计时间 日期时间 时间 時間 zeitpunkt zeitstempel "
        "zeit uhrzeit heure hora fecha_hora ts"
    ),
    "date": names("date count_date start_date datum fecha data jour day 日期 统计日期"),
    "hour": names(
        "hour hr hh hour_of_day hour_ending hour_beginning hourday stunde ora 小时 时 时段"
    ),
    "minute": names("minute min mm 分钟 分"),
    "year": names("year yr jahr annee año 年 年份"),
    "month": names("month mnth m monat mois mes 月 月份"),
    "day": names("day mdate d day_of_month tag jour dia 日"),
}
MIDNIGHT = re.compile(r"(?<![\d:+-])(0?0:00(:00)?(?![:\d])|12:00(:00)? ?am)")


@dataclass(frozen=True)
class TimeColumns:
    """The columns of a table that together give each row's date and time."""

    day: tuple[int, ...]  # one column, which may hold the time of day too; or year, month, day
    clock: int | None = None
    minute: int | None = None

    @property
    def all(self) -> list[int]:
        return [column for column in (*self.day, self.clock, self.minute) if column is not None]

    def show_time_of_day(self, table: Table) -> bool:
        cells = table.sample(self.day[0])
        return self.clock is not None or any(map(has_clock, cells))

    def are_whole_days(self, table: Table) -> bool:
        return self.clock is None and _all_midnight(table.sample(self.day[0]))


def find_time_columns(table: Table) -> TimeColumns | None:
    day = _day_columns(table)
    if not day:
        return None
    clock = _clock_column(table, day)
    hourly = clock is not None and _mostly(table.sample(clock), str.isdecimal)
    return TimeColumns(day, clock, table.find("minute") if hourly else None)


def dated_columns(table: Table) -> list[int]:
    return [c for c in range(len(table.names)) if _mostly(table.sample(c), looks_dated)]


def _day_columns(table: Table) -> tuple[int, ...]:
    given = [*(table.given("date") or []), *(table.given("time") or [])]
    if given and not _mostly(table.sample(given[0]), _is_clock):
        return (given[0],)
    named = [*table.named("time"), *table.named("date")]
    for column in named:
        if _mostly(table.sample(column), lambda cell: looks_dated(cell) or is_numeric_stamp(cell)):
            _refuse_twins(table, column)
            return (column,)
    if dated := dated_columns(table):
        return (_earliest(table, dated),)
    parts = [part for role in ("year", "month", "day") if (part := table.find(role)) is not None]
    if len(parts) == 3:
        return tuple(parts)
    # The name is right and the values are not: reading them names the line and the fault.
    return tuple([*given, *table.named("date"), *table.named("time")][:1])


def _refuse_twins(table: Table, column: int) -> None:
    for other, name in enumerate(table.names):
        if name == table.names[column] and table.sample(other) != table.sample(column):
            raise table.refusal(
                f"columns {column + 1} and {other + 1} are both named {table.listed([column])}. "
                "Choose one with --column time=NUMBER."
            )


def _earliest(table: Table, dated: list[int]) -> int:
    """Of columns with unknown names, the only one, or the start of a span."""
    timed = [c for c in dated if any(map(has_clock, table.sample(c)))] or dated
    starts = [c for c in timed if re.search("start|from|begin|debut|开始", table.names[c].lower())]
    if len(starts or timed) > 1:
        raise table.refusal(
            f"the columns {table.listed(timed)} all hold dates. Choose one with --column "
            "time=NAME. If a line holds several readings, save them one to a line."
        )
    return (starts or timed)[0]


def _clock_column(table: Table, day: tuple[int, ...]) -> int | None:
    if table.given("hour") is not None:
        return table.find("hour")
    if not _all_midnight(table.sample(day[0])):
        return None
    named = [*(table.given("time") or []), *table.named("time"), *table.named("hour")]
    for column in named:
        if column not in day and table.sample(column) and not looks_dated(table.sample(column)[0]):
            return column
    clocks = (c for c in range(len(table.names)) if _mostly(table.sample(c), _is_clock))
    return next((column for column in clocks if column not in day), None)


def _is_clock(cell: str) -> bool:
    return bool(CLOCK.match(cell.lower())) and not looks_dated(cell)


def has_clock(cell: str) -> bool:
    if is_numeric_stamp(cell):
        return not re.fullmatch(r"\d{5}([.,]0+)?|\d{8}", cell)
    return len(cell) <= LONGEST_TIME and bool(split(normal(cell))[1])


def _all_midnight(cells: list[str]) -> bool:
    return all(MIDNIGHT.search(cell.lower()) or not has_clock(cell) for cell in cells)


def _mostly(cells: list[str], test: Callable[[str], bool]) -> bool:
    return 2 * sum(map(test, cells[:30])) > len(cells[:30])
