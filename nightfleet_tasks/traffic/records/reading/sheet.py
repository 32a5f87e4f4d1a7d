"""A counter file in memory, as compact arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nightfleet_core.tables.cells import needed_identifier
from nightfleet_core.tables.numbers import Numbers
from nightfleet_core.tables.table import Table
from nightfleet_core.tables.times import Times
from nightfleet_core.values import Array

MOST_NUMBERS = 50_000_000
MOST_STATIONS = 100_000
LARGEST_COUNT = 1e15  # above it, a float64 no longer holds every whole number of a sum


@dataclass(frozen=True)
class Sheet:
    """The rows of a counter file, as arrays with an entry for each row."""

    stations: list[str]  # [""] if no column names them
    station: Array  # an index into `stations`
    time: Array
    offset: Array  # from UTC, where the file says
    line: Array
    values: Array  # (rows, columns), NaN where missing

    def take(self, rows: Array) -> "Sheet":
        arrays = (self.station, self.time, self.offset, self.line, self.values)
        return Sheet(self.stations, *(array[rows] for array in arrays))

    def with_values(self, values: Array) -> "Sheet":
        return replace(self, values=values)

    def in_order(self) -> "Sheet":
        return self.take(np.lexsort((self.offset, self.time, self.station)))


def load(table: Table, times: Times, stations: Sequence[int], columns: Sequence[int]) -> Sheet:
    numbers = Numbers(table, columns)
    indices: dict[str, int] = {}
    parts, size = [], 0
    for chunk in table.chunks():
        seconds, offsets = times.read(chunk)
        values = numbers.read(chunk)
        for row, index in np.argwhere(chunk.kept[:, None] & (values > LARGEST_COUNT)):
            table.reject(chunk, row, columns[index], "which is too large for a count")
        keys = [table.convert(chunk, column, needed_identifier, "") for column in stations]
        names = list(map(" ".join, zip(*keys, strict=True))) if keys else [""] * len(seconds)
        station = [indices.setdefault(name, len(indices)) for name in chunk.only_kept(names)]
        arrays = (seconds, offsets.astype(np.int32), chunk.lines, values)
        parts.append((np.array(station, np.int32), *(array[chunk.kept] for array in arrays)))
        size += values.size
        if size > MOST_NUMBERS:
            raise table.refusal(f"it has more than {MOST_NUMBERS:,} numbers. Split it by period.")
        if len(indices) > MOST_STATIONS:
            raise table.refusal(
                f"it has more than {MOST_STATIONS:,} stations in {table.listed(stations)}. If "
                "another column names the stations, give --column station=NAME."
            )
    if not indices:
        raise table.refusal("every row was left out. " + " ".join(table.notes.sentences()))
    return Sheet(list(indices), *map(np.concatenate, zip(*parts, strict=True)))


def unfolded(sheet: Sheet, starts: Array, unnamed: str) -> Sheet:
    """From a row for each day to a row for each interval."""
    days = sheet.with_values(sheet.values[:, :0])
    rows = days.take(np.repeat(np.arange(len(sheet.time)), len(starts)))
    return replace(
        rows,
        stations=[name or unnamed for name in sheet.stations],
        time=(sheet.time[:, None] + starts).ravel(),
        values=sheet.values.reshape(-1, 1),
    )


def starts_of_runs(*keys: Array) -> Array:
    """Where any of some sorted arrays takes a new value."""
    changes = np.logical_or.reduce([key[1:] != key[:-1] for key in keys])
    return np.flatnonzero(np.concatenate([[True], changes]))


def commonest(values: Array) -> int:
    distinct, counts = np.unique(values, return_counts=True)
    return int(distinct[counts.argmax()])
