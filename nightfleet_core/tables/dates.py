"""Reads one cell as a date, a time of day, or both."""

import re
import unicodedata
from datetime import date
from functools import lru_cache
from typing import NamedTuple

from nightfleet_core.tables.cells import BadCell
from nightfleet_core.tables.column_names import clean, key
from nightfleet_core.tables.options import DateOrder

HOUR = 3600
DAY = 24 * HOUR
LONGEST_TIME = 80  # characters
FIRST_DAY = date(1970, 1, 1).toordinal()
SERIAL_OF_1970 = 25_569  # spreadsheets count days from 30 December 1899

# English, German, French, Spanish, Italian, Portuguese and Dutch. A name may be cut short.
MONTHS = (
    "january januar janner janvier enero gennaio janeiro januari",
    "february februar fevrier febrero febbraio fevereiro februari",
    "march marz maerz mrz mars marzo marco maart mrt",
    "april avril abril aprile",
    "may mai mayo maggio maio mei",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "august aout agosto augustus",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember decembre diciembre dicembre dezembro",
)
WEEKDAY = re.compile(
    r"\b(mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?\b|(星期|周)[一二三四五六日天]"
    r"|\b(mo|di|mi|do|fr|sa|so|montag|dienstag|mittwoch|donnerstag|freitag|samstag|sonntag)\b"
)
DATE_FILLER = re.compile(r"(?<=\d)(st|nd|rd|th|er)\b|\b(de|of|at|um)\b|[年月日号]|(?<=\d)t$")
# The hour at which each one's twelve hours begin. An evening runs on into the next date.
PARTS_OF_DAY = {
    **dict.fromkeys(("上午", "凌晨", "早上", "早晨", "清晨", "午前", "오전"), 0),
    **dict.fromkeys(("下午", "傍晚", "午後", "오후"), 12),
    "中午": 10,
    "晚上": 16,
}
CLOCK = re.compile(
    rf"(?P<before>{'|'.join(PARTS_OF_DAY)})? ?(?<![\d:])(?P<hour>\d\d?)"
    r"(?:[:h时点](?P<minute>\d\d?)(?:[:分](?P<second>\d\d?)(?:[.,]\d+)?)?[分秒]?"
    r"|[时点]|(?= ?[ap]\.?m))"
    r" ?(?P<after>[ap])?(?(after)\.? ?m\.?)(?: ?uhr)?"
)
ZONE = re.compile(r"(?P<utc>z|utc|gmt)? ?(?:(?P<sign>[+-])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?")
UNTIL = re.compile(r"(?:[-\u2013~至]|to|bis) ?(\d\d?[:h]\d\d(:\d\d)?( ?[ap]m)?( uhr)?|\d{4}-.*)")
USUAL = re.compile(r"([\d/.-]{6,10})[ t](\d\d?:\d\d.*)")
DOTTED_CLOCK = re.compile(r"(?<=\d )(\d\d?)\.(\d\d)(?:\.(\d\d))?$")
PACKED = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)(?:[t _-]?(\d\d)(\d\d)?(\d\d)?(z)?)?")
SERIAL = re.compile(r"[2-6]\d{4}([.,]\d+)?")
EPOCH = re.compile(r"(?P<seconds>9\d{8}|\d{10})(\d{3})?([.,]\d+)?")


class Stamp(NamedTuple):
    """The date and time that one cell holds."""

    seconds: int  # since 1970, on the clock as written
    offset: int | None = None  # of that clock from UTC, if the cell says


def read_stamp(cell: str, order: DateOrder | None) -> Stamp:
    text = normal(cell)
    if not text:
        raise BadCell("where a date is needed")
    if ":" not in text and (stamp := _read_number(text)):
        return stamp
    day_text, clock_text = split(text)
    seconds, offset = read_clock(clock_text) if clock_text else (0, None)
    return Stamp(read_day(day_text, order) * DAY + seconds, offset)


def _read_number(text: str) -> Stamp | None:
    if SERIAL.fullmatch(text):
        return Stamp(round((float(text.replace(",", ".")) - SERIAL_OF_1970) * DAY))
    # As an epoch, ten digits that start with 20 would lie after 2033.
    if packed := PACKED.fullmatch(text):
        year, month, day, hour, minute, second = (int(part or 0) for part in packed.groups()[:6])
        seconds = _days(year, month, day) * DAY + _seconds(hour, minute, second)
        return Stamp(seconds, 0 if packed[7] else None)
    if epoch := EPOCH.fullmatch(text):
        return Stamp(int(epoch["seconds"]), 0)
    return None


def normal(cell: str) -> str:
    if len(cell.strip()) > LONGEST_TIME:
        raise BadCell("which is too long for a date")
    if not (cell.isascii() and cell.isprintable()):
        cell = unicodedata.normalize("NFKC", clean(cell))
    return cell.strip(" '").lower()


def split(text: str) -> tuple[str, str]:
    """The date and the time of day in normal text."""
    if usual := USUAL.fullmatch(text):
        return usual[1], usual[2]
    if ":" not in text:
        text = DOTTED_CLOCK.sub(lambda found: ":".join(found.groups("00")), text)
    clock = CLOCK.search(text)
    if clock is None:
        return text, ""
    if clock.start() == 0:
        return text[clock.end() :], clock[0]
    if year := re.search(r" \d{4}$", text):  # Mon Mar 4 06:44:48 2024
        return text[: clock.start()] + year[0], text[clock.start() : year.start()]
    return text[: clock.start()], text[clock.start() :]


@lru_cache(maxsize=4096)
def date_parts(text: str) -> tuple[str, ...]:
    """Year, month and day in the order written."""
    parts = tuple(re.findall(r"\d+|[^\W\d]+", DATE_FILLER.sub(" ", WEEKDAY.sub(" ", text))))
    if len(parts) != 3 or re.search(r"[^\w\s/.,()\-]", text):
        raise BadCell("which is not a date in a known form, such as 2024-03-31 18:05")
    return parts


def needs_order(parts: tuple[str, ...]) -> bool:
    return all(map(str.isdecimal, parts)) and len(parts[0]) <= 2 and len(parts[2]) in (2, 4)


@lru_cache(maxsize=4096)
def read_day(text: str, order: DateOrder | None) -> int:
    """Days since 1970. `order` applies only where the date does not show its own."""
    first, second, third = parts = date_parts(text)
    if not first.isdecimal():
        order = "month-first"
    elif len(first) == 4 or "年" in text:
        order = "year-first"
    elif not second.isdecimal():
        order = "year-first" if order == "year-first" and len(third) <= 2 else "day-first"
    year, month, day = {
        "day-first": (third, second, first),
        "month-first": (third, first, second),
    }.get(order or "", parts)
    if not (order and year.isdecimal() and day.isdecimal() and len(year) in (2, 4)):
        raise BadCell("which is not a date in a known form, such as 2024-03-31 18:05")
    if year == "0000":  # a database's date that was never set; the calendar starts at year 1
        return _days(1, 1, 1)
    century = 0 if len(year) == 4 else 1900 if int(year) >= 69 else 2000
    try:
        return _days(century + int(year), _month(month), int(day))
    except BadCell as fault:
        hint = f" when read {order} (--date-order)" if needs_order(parts) else ""
        raise BadCell(f"{fault}{hint}") from None


@lru_cache(maxsize=DAY)
def read_clock(text: str) -> Stamp:
    """Seconds since midnight. Of a span such as `07:00-08:00`, its start."""
    clock = CLOCK.match(text.strip())
    if clock is None:
        raise BadCell("which is not a time of day, such as 18:05")
    hour, minute, second = (int(clock[part] or 0) for part in ("hour", "minute", "second"))
    if (half := clock["before"] or clock["after"]) and hour <= 12:
        start = PARTS_OF_DAY.get(half, 12 if half == "p" else 0)
        seconds = start * HOUR + _seconds((hour - start) % 12, minute, second)
    else:
        seconds = _seconds(hour, minute, second)
    rest = text.strip()[clock.end() :].strip()
    # After seconds, `-08:00` is an offset. After `07:00`, it is the end of the hour.
    if not clock["second"] and UNTIL.fullmatch(rest):
        return Stamp(seconds)
    zone = ZONE.fullmatch(rest)
    if zone is None:
        raise BadCell("whose ending is not an offset such as Z or +08:00")
    if not zone["sign"]:
        return Stamp(seconds, 0 if zone["utc"] else None)
    offset = _seconds(int(zone["hours"]), int(zone["minutes"] or 0), 0)
    return Stamp(seconds, -offset if zone["sign"] == "-" else offset)


def looks_dated(cell: str) -> bool:
    """Whether a cell is written as a date. A plain number is not, though it may be one."""
    try:
        day = split(normal(cell))[0]
        date_parts(day)
    except BadCell:
        return False
    return any(is_day(day, order) for order in ("day-first", "month-first", "year-first"))


def is_day(text: str, order: DateOrder) -> bool:
    try:
        read_day(text, order)
    except BadCell:
        return False
    return True


def is_numeric_stamp(cell: str) -> bool:
    return any(form.fullmatch(cell.lower()) for form in (SERIAL, PACKED, EPOCH))


def _month(text: str) -> int:
    if text.isdecimal():
        return int(text)
    name = key(text)
    found = [
        number
        for number, names in enumerate(MONTHS, start=1)
        if len(name) >= 3 and f" {name}" in f" {names}"
    ]
    if len(found) != 1:
        raise BadCell("whose month is not a known name. Dates such as 2024-03-31 always read")
    return found[0]


def _days(year: int, month: int, day: int) -> int:
    try:
        return date(year, month, day).toordinal() - FIRST_DAY
    except (ValueError, OverflowError):
        raise BadCell("which is no day of the calendar") from None


def _seconds(hour: int, minute: int, second: int) -> int:
    seconds = hour * HOUR + minute * 60 + second
    if minute > 59 or second > 60 or seconds > DAY:
        raise BadCell("which is no time of day")
    return seconds
