"""Reads conditions: from columns beside counts, or from a file of their own."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from nightfleet_core.errors import Refusal
from nightfleet_core.tables.cells import identifier, number_readings
from nightfleet_core.tables.column_names import clean, is_missing
from nightfleet_core.tables.notes import listed, quoted
from nightfleet_core.tables.numbers import MARKS
from nightfleet_core.tables.table import RowChunk, Table
from nightfleet_core.tables.time_columns import TimeColumns, dated_columns, has_clock
from nightfleet_core.tables.times import Times
from nightfleet_core.values import Array
from nightfleet_tasks.traffic.records.clock import DAY, HOUR, MINUTE
from nightfleet_tasks.traffic.records.reading import condition_names as vocabulary
from nightfleet_tasks.traffic.records.reading.condition_names import AND, NOTHING
from nightfleet_tasks.traffic.records.reading.naming import given_station

EVERYWHERE = ""  # the station of what holds at all of them
HOLDS_FOR = 3 * HOUR
MOST_NAMES, MOST_CONDITIONS = 64, 2_000_000

_LONGEST_WORD, _MOST_WORDS_AT_ONCE = 100, 8
_ALL = {"", "*", "all", "all stations"}


class Lasts(IntEnum):
    """How the end of a condition is known."""

    AS_GIVEN = 0
    UNTIL_THE_NEXT = 1  # of its name and station, and at most until its `until`
    AS_ITS_READING = 2


class Condition(NamedTuple):
    """One thing that is known of a time, such as its rain, its holiday or a closure."""

    time: int
    station: str
    name: str
    until: int
    lasts: int
    value: float | str


class Places(NamedTuple):
    """Where and when each row of a file holds. The rows are in the order of their lines."""

    line: Array
    station: list[str]
    time: Array
    until: Array  # equal to `time` where the row gives no end


def are_days(table: Table, when: TimeColumns, is_live: bool) -> bool:
    """A message that is sent at midnight is not about the whole day."""
    return not when.show_time_of_day(table) or (when.are_whole_days(table) and not is_live)


def end_column(table: Table, when: TimeColumns) -> int | None:
    ends = table.given("until")
    ends = table.named("until") if ends is None else ends
    return next((column for column in ends if column not in when.all), None)


def read_condition_file(
    table: Table, when: TimeColumns, stations: list[int], columns: list[int], is_live: bool
) -> list[Condition]:
    """Of a file without counts. `columns` are those whose names say that they hold conditions."""
    end = end_column(table, when)
    described = vocabulary.describing_columns(table, [*when.all, *columns])
    if table.given("station") is None:
        stations = [column for column in stations if column not in described]
    others = set(range(len(table.names))) - {*when.all, *stations, *described, end}
    is_calendar = end is not None or are_days(table, when, is_live)
    if not columns and is_calendar and not any(map(table.sample, others)):
        columns = described
    if not columns:
        hint = ' If it lists closures, add a column "closed" that holds yes.' * is_calendar
        raise Refusal(f"{table.missing('count')}{hint}")
    if not stations and table.given("station") is None and table.options.station is None:
        _check_closures_are_everywhere(table, columns, sorted(others - {*columns}))
    table.note_columns(
        {"time": when.all, "until": [end], "station": stations, "condition": columns}
    )
    places = _read_places(table, when, stations, given_station(table, stations), is_live)
    found = read_conditions(table, columns, places, with_counts=False, is_live=is_live)
    if not found:
        raise table.refusal(f"it has no counts, and {table.listed(columns)} is blank throughout.")
    return found


def _check_closures_are_everywhere(table: Table, columns: list[int], others: list[int]) -> None:
    if not any(vocabulary.is_of_closures(table.names[column]) for column in columns):
        return
    if unread := [column for column in others if table.sample(column)]:
        raise table.refusal(
            f"it has closures but no station column, and {table.listed(unread)} may say where they "
            "are. Give --column station=NAME, or --column station= if they close every station."
        )
    table.notes.say("It names no station, so its closures hold at all of them.")


def _read_places(
    table: Table, when: TimeColumns, stations: Sequence[int], station: str | None, is_live: bool
) -> Places:
    """A last day that is given without a time is included."""
    end, starts, parts = end_column(table, when), Times(table, when), []
    is_clock = end is not None and end not in dated_columns(table) and when.clock is not None
    ends = None
    if end is not None:
        ends = Times(table, TimeColumns(when.day, end) if is_clock else TimeColumns((end,)))
    by_day, names = are_days(table, when, is_live), list[str]()
    for chunk in table.chunks():
        time = starts.read(chunk)[0]
        is_day = [by_day or not has_clock(clean(cell)) for cell in chunk.columns[when.day[0]]]
        until = time + DAY * (np.array(is_day) & (when.clock is None))
        if end is not None and ends is not None:
            cells = [clean(cell) for cell in chunk.columns[end]]
            has_end = np.array([not is_missing(cell) for cell in cells])
            ended = RowChunk(chunk.lines, chunk.columns, chunk.kept & has_end)
            last = ends.read(ended)[0]
            chunk.kept[has_end & ~ended.kept] = False
            last += DAY * (last <= time if is_clock else ~np.array([*map(has_clock, cells)]))
            for row in np.flatnonzero(ended.kept & (last <= time)).tolist():
                table.reject(chunk, row, end, "which is not after the start")
            until = np.where(has_end, last, until)
        keys = [table.convert(chunk, column, identifier, "") for column in stations]
        joined = map(" ".join, zip(*keys, strict=True)) if keys else [station or ""] * len(time)
        names += chunk.only_kept([EVERYWHERE if its.lower() in _ALL else its for its in joined])
        parts.append([array[chunk.kept] for array in (chunk.lines, time, until)])
        _check_size(table, len(names))
    if not names:
        raise table.refusal("every row was left out. " + " ".join(table.notes.sentences()))
    line, time, until = map(np.concatenate, zip(*parts, strict=True))
    return Places(line, names, time, until)


def read_conditions(
    table: Table, columns: Sequence[int], places: Places, *, with_counts: bool, is_live: bool
) -> list[Condition]:
    """One for each time, station and name. Of repeats, all words hold, and the middle number."""
    if len(columns) > MOST_NAMES:
        raise table.refusal(
            f"it has {len(columns):,} columns of conditions, and the limit is {MOST_NAMES}. "
            "Choose those that matter with --column condition=NAME."
        )
    table.notes.say(vocabulary.in_words(table, columns))
    found = defaultdict[tuple[int, str, str], list[Condition]](list)
    names = (name[:_LONGEST_WORD] for name in vocabulary.names_in(table, columns))
    for name, cells in zip(names, _cells(table, columns, places.line), strict=True):
        values = _values(table, name, set(cells))
        stations = places.station
        if with_counts and not is_live and _is_same_everywhere(name, places, cells):
            stations = [EVERYWHERE] * len(cells)
            table.notes.say("Took weather that is the same at every station for all stations.")
        rows = zip(places.time.tolist(), stations, places.until.tolist(), cells, strict=True)
        for each in _of_column(name, dict.fromkeys(rows), values, with_counts):
            found[each[:3]].append(each)
        _check_size(table, len(found))
    return [_as_one(repeats) for repeats in found.values()]


def _cells(table: Table, columns: Sequence[int], lines: Array) -> list[list[str]]:
    found: list[list[str]] = [[] for _ in columns]
    same: dict[str, str] = {}  # a word that many rows hold then takes its memory once
    for chunk in table.scan():
        chunk.kept[:] = np.isin(chunk.lines, lines)
        for cells, column in zip(found, columns, strict=True):
            cells += (same.setdefault(c, c) for c in chunk.only_kept(chunk.columns[column]))
    return found


def _values(table: Table, name: str, cells: set[str]) -> dict[str, float | str]:
    """No cell is refused, or a "T" for a trace of rain would keep a file's counts out."""
    readings = {cell: number_readings(cell[:_LONGEST_WORD]) for cell in cells}
    proven = {mark for its in readings.values() if len(its) == 1 for mark in its}
    usual = "," if table.source.separator == ";" else "."
    mark = MARKS.get(table.options.decimal or "") or (proven.pop() if len(proven) == 1 else usual)
    is_weather, values = vocabulary.is_weather(name), dict[str, float | str]()
    are_flags = all(n in (0, 1) or math.isnan(n) for its in readings.values() for n in its.values())
    for cell, its in readings.items():
        number = its.get(mark, next(iter(its.values()), math.nan))
        text = clean(cell[: 2 * _LONGEST_WORD])[:_LONGEST_WORD]
        if math.isnan(number):
            word = vocabulary.plain_word(text)
            if text and (word == NOTHING or not is_missing(text)):
                values[cell] = word
        elif vocabulary.is_coded(name):
            values[cell] = f"code {number:g}" if number or is_weather else NOTHING
        elif is_weather or (number and not are_flags and not vocabulary.is_of_closures(name)):
            values[cell] = number
        else:
            values[cell] = vocabulary.YES if number > 0 else NOTHING
    reasons = {str(its) for its in values.values() if vocabulary.closes(name, str(its))}
    if vocabulary.is_of_closures(name) and (reasons := reasons - {vocabulary.YES}):
        table.notes.say(f"Took {listed(sorted(reasons))} in {quoted(name)} to mean closed.")
    odd = sorted(cell for cell, value in values.items() if isinstance(value, str) and value)
    if odd and any(isinstance(value, float) for value in values.values()):
        table.notes.say(f"Took {listed(odd)} in {quoted(name)} as words, not as numbers.")
    return values


def _is_same_everywhere(name: str, places: Places, cells: Sequence[str]) -> bool:
    if not vocabulary.is_weather(name) or len(set(places.station)) < 2:
        return False
    times = places.time.tolist()
    return len(set(zip(times, cells, strict=True))) == len(set(times)) < len(times)


def _of_column(
    name: str,
    rows: dict[tuple[int, str, int, str], None],
    values: dict[str, float | str],
    with_counts: bool,
) -> Iterator[Condition]:
    is_daily, is_weather = vocabulary.is_of_whole_days(name), vocabulary.is_weather(name)
    for time, station, until, cell in rows:
        if (value := values.get(cell)) is None:
            continue
        lasts = Lasts.AS_GIVEN
        if until == time and is_daily:
            if value == NOTHING and time % DAY:
                continue
            time = time // DAY * DAY
            until = time + DAY
        elif until == time and with_counts and not is_weather:
            until, lasts = time + MINUTE, Lasts.AS_ITS_READING
        elif until == time:
            is_closure = isinstance(value, str) and vocabulary.closes(name, value)
            until, lasts = time + (DAY if is_closure else HOLDS_FOR), Lasts.UNTIL_THE_NEXT
        yield Condition(time, station, name, until, lasts.value, value)


def _as_one(repeats: list[Condition]) -> Condition:
    if len(repeats) == 1:
        return repeats[0]
    numbers = sorted(each.value for each in repeats if not isinstance(each.value, str))
    said = {word for each in repeats for word in str(each.value).split(AND)} - {NOTHING}
    value = numbers[len(numbers) // 2] if numbers else AND.join(sorted(said)[:_MOST_WORDS_AT_ONCE])
    return max(repeats, key=lambda each: (each.value != NOTHING, each.until))._replace(value=value)


def _check_size(table: Table, size: int) -> None:
    if size > MOST_CONDITIONS:
        raise table.refusal(
            f"it has more than {MOST_CONDITIONS:,} conditions. Split it by period, or choose the "
            "columns that matter with --column condition=NAME (none with --column condition=)."
        )
