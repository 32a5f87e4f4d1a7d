"""Reads a table's times as the site's clock shows them."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cached_property
from zoneinfo import ZoneInfo

import numpy as np

from nightfleet_core.tables import dates
from nightfleet_core.tables.cells import BadCell
from nightfleet_core.tables.column_names import words
from nightfleet_core.tables.dates import DAY, HOUR, Stamp
from nightfleet_core.tables.notes import quoted
from nightfleet_core.tables.options import DateOrder
from nightfleet_core.tables.table import RowChunk, Table
from nightfleet_core.tables.time_columns import TimeColumns
from nightfleet_core.values import Array

YEARS = range(1969, 2100)
RESTART_YEARS = (1970, 2000)  # where a clock that lost power starts again
MISTYPED_SHARE = 0.02  # of rows, at most
ORDERS: tuple[DateOrder, ...] = ("day-first", "month-first")
NO_OFFSET = -DAY
ISO_SHAPES = {
    "0000-00-00",
    *(f"0000-00-00{joint}{clock}" for joint in "T " for clock in ("00:00", "00:00:00")),
}
DIGITS_AS_ZERO = str.maketrans("123456789", "0" * 9)
ZONE_STEP = 900  # no zone changes its offset inside a quarter of an hour


class Times:
    """Reads each row's date and time from a table's time columns.

    What needs the whole column is settled by a search, and only once a cell calls for it.
    """

    def __init__(self, table: Table, columns: TimeColumns, *, intervals: bool = False) -> None:
        self._table, self._columns, self._intervals = table, columns, intervals
        self.zone = _zone(table)
        self._order = table.options.date_order
        name = table.names[columns.day[0]]
        self._named_utc = bool(re.search(r"\b(utc|gmt)$", " ".join(words(name))))

    def read(self, chunk: RowChunk) -> tuple[Array, Array]:
        """Seconds since 1970 on the local clock, and its offsets from UTC or `NO_OFFSET`."""
        cells = self._cells(chunk)
        seconds, offsets, faults = self._stamps(cells)
        for row, fault in faults.items():
            if chunk.kept[row]:
                self._table.reject(chunk, row, self._columns.day[-1], fault)
        if self._columns.clock is not None:
            seconds += self._clocks(chunk, self._columns.clock, seconds, offsets)
        if self._named_utc:
            offsets[offsets == NO_OFFSET] = 0
        self._drop_impossible(chunk, _years(seconds))
        self._localise(chunk, seconds, offsets)
        return seconds, offsets

    def _cells(self, chunk: RowChunk) -> Sequence[str]:
        parts = [chunk.columns[column] for column in self._columns.day]
        return parts[0] if len(parts) == 1 else list(map(" ".join, zip(*parts, strict=True)))

    def _stamps(self, cells: Sequence[str]) -> tuple[Array, Array, dict[int, str]]:
        shapes = "\n".join(cells).translate(DIGITS_AS_ZERO).split("\n")
        if len(shapes) == len(cells) and ISO_SHAPES.issuperset(shapes):
            with suppress(ValueError):  # the slow way knows 24:00, and names any fault
                seconds = np.array(cells, "datetime64[s]").astype(np.int64)
                return seconds, np.full(len(cells), NO_OFFSET), {}
        stamps, faults = {}, {}
        for cell in dict.fromkeys(cells):
            try:
                stamps[cell] = _pair(self._stamp(cell))
            except BadCell as fault:
                stamps[cell], faults[cell] = (0, NO_OFFSET), str(fault)
        seconds, offsets = np.array([stamps[cell] for cell in cells], np.int64).T
        return seconds, offsets, {r: faults[c] for r, c in enumerate(cells) if c in faults}

    def _stamp(self, cell: str) -> Stamp:
        if self._order is None and _unordered_day(cell):
            self._order = self._settle_order()
        stamp = dates.read_stamp(cell, self._order)
        if self._intervals and dates.SERIAL.fullmatch(cell.strip()):
            # A serial is cut to a few places, which would put 07:15 a second off the grid.
            return Stamp(round(stamp.seconds / 60) * 60)
        return stamp

    # The order of day and month

    def _settle_order(self) -> DateOrder:
        seen: dict[str, int] = {}
        proofs: dict[DateOrder, str] = {}
        for day, line in self._unordered_days():
            seen[day] = line
            fits = [order for order in ORDERS if dates.is_day(day, order)]
            if len(fits) == 1:
                proofs.setdefault(fits[0], f"{quoted(day)} on line {line}")
            if proofs and len(dates.date_parts(day)[2]) == 4:
                break  # a later date in the other order is refused when it is read
        order = next(iter(proofs), None)
        if order is None or _may_be_year_first(list(seen), order):
            day, line = next(iter(seen.items()))
            short = ", or year-first" if len(dates.date_parts(day)[2]) == 2 else ""
            raise self._table.refusal(
                f"the date {quoted(day)} on line {line} can be read in more than one order, and no "
                f"other date settles it. Add --date-order day-first or month-first{short}."
            )
        self._table.notes.say(f"Read dates {order}, as {proofs[order]} shows (--date-order).")
        return order

    def _unordered_days(self) -> Iterator[tuple[str, int]]:
        seen = set()
        for chunk in self._table.scan():
            for cell, line in zip(self._cells(chunk), chunk.lines.tolist(), strict=True):
                if (day := _unordered_day(cell)) and day not in seen:
                    seen.add(day)
                    yield day, line

    # A column of its own for the time of day

    def _clocks(self, chunk: RowChunk, column: int, days: Array, offsets: Array) -> Array:
        pairs = self._table.convert(chunk, column, self._clock, (0, NO_OFFSET))
        seconds, own_offsets = np.array(pairs, np.int64).T
        np.copyto(offsets, own_offsets, where=own_offsets != NO_OFFSET)
        if self._columns.minute is not None:
            seconds += self._table.convert(chunk, self._columns.minute, _minute, 0)
        if self._intervals:
            seconds -= self._lag
        return np.where(days % DAY == 0, seconds, 0)

    def _clock(self, cell: str) -> tuple[int, int]:
        text = dates.normal(cell)
        if re.fullmatch(r"0?[.,]\d*[1-9]\d*", text):  # a spreadsheet's share of a day
            unit = 60 if self._intervals else 1
            return round(float(text.replace(",", ".")) * DAY / unit) * unit, NO_OFFSET
        if re.fullmatch(r"\d(\.\d+)?e[+-]0\d", text):
            text = f"{float(text):g}"
        if number := re.fullmatch(r"(\d{1,6})([.,]0+| ?- ?\d\d?|h)?", text):
            digits = number[1].zfill(max(self._clock_digits, len(number[1])))
            text = ":".join(re.findall(r"\d\d", digits.ljust(6, "0")))
        return _pair(dates.read_clock(text))

    @cached_property
    def _clock_cells(self) -> set[str]:
        column = self._columns.clock
        assert column is not None
        cells: set[str] = set()
        for chunk in self._table.scan():
            cells.update(cell.strip() for cell in set(chunk.columns[column]) if len(cell) < 30)
            if len(cells) > DAY:
                break
        return cells

    @cached_property
    def _clock_digits(self) -> int:
        """`15` is an hour among hours, and 00:15 among the likes of `2345`."""
        lengths = sorted(len(cell) for cell in self._clock_cells if cell.isdecimal())
        usual = lengths[len(lengths) // 2] if lengths else 2
        return min(usual + usual % 2, 6)

    @cached_property
    def _lag(self) -> int:
        """Hours 1 to 24 end their interval, so each starts one step earlier."""
        table, clocks = self._table, set()
        for cell in self._clock_cells:
            with suppress(BadCell):
                clocks.add(self._clock(cell)[0])
        name = table.listed(self._columns.all[len(self._columns.day) :])
        if table.options.hours is None and {0, DAY} <= clocks:
            raise table.refusal(
                f"column {name} has both hour 0 and hour 24. Say whether an hour starts or ends "
                "its interval with --hours start or --hours end."
            )
        ending = DAY in clocks or "ending" in words(name)
        hours = table.options.hours or ("end" if ending else "start")
        table.notes.say(f"Took column {name} as the {hours} of each interval (--hours).")
        return 0 if hours == "start" else _back_to_start(sorted(clocks))

    # Years and zones

    def _drop_impossible(self, chunk: RowChunk, years: Array) -> None:
        outside = chunk.kept & ((years < YEARS.start) | (years >= YEARS.stop))
        between = f"between {YEARS.start} and {YEARS[-1]}"
        # A few are slips. If they are many, the file has another calendar or order of dates.
        if outside.any() and (2 * outside.sum() < chunk.kept.sum() or self._years_mostly_hold()):
            self._table.leave_out(chunk, outside, f"as the year is not {between}")
        for row in np.flatnonzero(chunk.kept & outside).tolist():
            self._table.reject(chunk, row, self._columns.day[0], f"which is not {between}")
        for year in RESTART_YEARS:
            rows = chunk.kept & ((years == year) | (years == year - 1))
            if rows.any() and self._clock_restarted(year):
                self._table.leave_out(chunk, rows, f"as a clock that lost power gave {year}")

    def _years_mostly_hold(self) -> bool:
        rows = self._rows_by_year
        return 2 * sum(rows[year] for year in YEARS) > rows.total()

    def _clock_restarted(self, year: int) -> bool:
        """A series that really began in 2000 goes on into 2001, or has a mistyped year at most."""
        rows = self._rows_by_year
        later = sum(rows[other] for other in range(year + 3, YEARS.stop))
        return not rows[year + 1] and later > MISTYPED_SHARE * rows[year]

    @cached_property
    def _rows_by_year(self) -> Counter[int]:
        rows: Counter[int] = Counter()
        for chunk in self._table.scan():
            seconds, _, faults = self._stamps(self._cells(chunk))
            rows.update(np.delete(_years(seconds), list(faults)).tolist())
        return rows

    def _localise(self, chunk: RowChunk, seconds: Array, offsets: Array) -> None:
        rows = np.flatnonzero(chunk.kept & (offsets == 0))
        if not len(rows):
            return
        if self.zone is None:
            cell = quoted(self._cells(chunk)[rows[0]].strip())
            raise self._table.refusal(
                f"the time {cell} on line {chunk.lines[rows[0]]} is in UTC, and the site's zone "
                "is not known. Give it with --timezone, such as --timezone Asia/Shanghai."
            )
        steps, which = np.unique(seconds[rows] // ZONE_STEP, return_inverse=True)
        shifts = [
            datetime.fromtimestamp(s * ZONE_STEP, self.zone).utcoffset() for s in steps.tolist()
        ]
        offsets[rows] = np.array([(shift or timedelta()).total_seconds() for shift in shifts])[
            which
        ]
        seconds[rows] += offsets[rows]
        self._table.notes.say(f"Moved times from UTC to {self.zone.key} (--timezone).")


def _zone(table: Table) -> ZoneInfo | None:
    name = table.options.timezone
    try:
        return ZoneInfo(name) if name else None
    except (KeyError, ValueError, OSError):
        cause = f"--timezone {quoted(name or '')} is not a zone. Use a name such as Europe/Berlin."
        raise table.refusal(cause) from None


def _back_to_start(ends: list[int]) -> int:
    """An interval ends where the next one starts, or, as 07:59 does, just before."""
    if len(ends) < 2:
        return HOUR
    step = math.gcd(DAY, *(end - ends[0] for end in ends))
    return ends[0] % step if ends[0] % step >= max(step - 60, 1) else step


def _pair(stamp: Stamp) -> tuple[int, int]:
    return stamp.seconds, NO_OFFSET if stamp.offset is None else stamp.offset


def _years(seconds: Array) -> Array:
    return seconds.astype("datetime64[s]").astype("datetime64[Y]").astype(np.int64) + 1970


def _minute(cell: str) -> int:
    if not re.fullmatch(r"[0-5]?\d", cell.strip()):
        raise BadCell("which is not a minute from 0 to 59")
    return int(cell) * 60


def _unordered_day(cell: str) -> str | None:
    """A cell's date, if it is one that only the order of the whole column can settle."""
    with suppress(BadCell):
        day = dates.split(dates.normal(cell))[0].strip()
        if dates.needs_order(dates.date_parts(day)) and "年" not in day and dates.looks_dated(day):
            return day
    return None


def _may_be_year_first(days: list[str], order: DateOrder) -> bool:
    """24/03/04 to 24/03/31 are one month far more likely than a day in each of 28 years."""
    if not all(dates.is_day(day, "year-first") and dates.is_day(day, order) for day in days):
        return False
    year_first, other = (
        [dates.read_day(day, way) for day in days] for way in ("year-first", order)
    )
    return max(year_first) - min(year_first) <= max(other) - min(other)
