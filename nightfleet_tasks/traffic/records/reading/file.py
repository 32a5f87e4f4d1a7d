"""A file of counters, links or conditions, in whichever layout it comes."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from nightfleet_core.tables.clock_changes import come_twice
from nightfleet_core.tables.dates import DAY
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.tables.table import Table
from nightfleet_core.tables.time_columns import TimeColumns, find_time_columns
from nightfleet_core.tables.times import Times
from nightfleet_core.values import Array
from nightfleet_tasks.traffic.records.channel_kinds import are_counts
from nightfleet_tasks.traffic.records.reading.choosing import choose_counts
from nightfleet_tasks.traffic.records.reading.columns import (
    ROLES,
    holds_numbers,
    hour_columns,
    is_own_layout,
    possible_counts,
    station_columns,
)
from nightfleet_tasks.traffic.records.reading.condition_names import condition_columns, is_weather
from nightfleet_tasks.traffic.records.reading.condition_rows import (
    Condition,
    Places,
    are_days,
    end_column,
    read_condition_file,
    read_conditions,
)
from nightfleet_tasks.traffic.records.reading.cumulative import (
    differences,
    refuse_measures,
    refuse_running_totals,
)
from nightfleet_tasks.traffic.records.reading.links import link_columns, read_links
from nightfleet_tasks.traffic.records.reading.naming import (
    ONLY_CHANNEL,
    distinct,
    given_station,
    renamed,
)
from nightfleet_tasks.traffic.records.reading.repeats import doubled_times, settle_repeats
from nightfleet_tasks.traffic.records.reading.sheet import Sheet, load, unfolded
from nightfleet_tasks.traffic.records.reading.totals import without_total_rows

CHUNK_ROWS = 50_000
OMISSIONS = ("Columns not used", "Left out", "Took a negative")


@dataclass(frozen=True)
class Readings:
    """A run of a counter file's readings, as columns."""

    station: list[str]
    time: Array  # int64 seconds since 1970 on the local clock: the start of the interval
    counts: Array  # float64 (rows, channels), NaN where missing


class Pass(NamedTuple):
    """One number of the hour that comes twice when the clocks go back."""

    station: str
    time: int
    offset: int  # from UTC, or `NO_OFFSET`
    channel: int  # its place among the file's
    number: float


class CounterFile:
    """A file of counts, of links between stations, or of conditions. Counts may have those too.

    Opening a file of counts reads all of it: only then is it known which columns are totals.
    `held` are the device's channels.
    """

    def __init__(
        self, path: Path, options: ReadOptions, *, is_live: bool = False, held: Collection[str] = ()
    ) -> None:
        self._table, self._is_live = Table(path, options, ROLES), is_live
        self._ends = link_columns(self._table)
        self.conditions: list[Condition] = []
        self.kind: Literal["counts", "links", "conditions"] = "links" if self._ends else "counts"
        self.channels: tuple[str, ...] = ()
        self.headers: dict[str, str] = {}  # each channel as the file spells it
        # Whether the stations are named only by headers, which two counters' files may share.
        self.named_by_header = False
        self._wide: list[str] = []  # the stations, where each has a column
        self.doubled: list[int] = []  # the times that it has twice, as the clocks went back
        self.in_repeated_hour: list[Pass] = []  # of a live message, before any are added up
        self._sheet = None if self._ends else self._read_counts(held)

    @property
    def stations(self) -> list[str]:
        """Those that `readings` gives."""
        sheet = self._sheet
        if sheet is None:
            return []
        known = ~np.isnan(sheet.values)
        if self._wide:
            return [self._wide[index] for index in np.flatnonzero(known.any(axis=0))]
        return [sheet.stations[index] for index in np.unique(sheet.station[known.any(axis=1)])]

    @property
    def notes(self) -> list[str]:
        """How the file was read and what was left out."""
        return self._table.notes.sentences()

    @property
    def omissions(self) -> list[str]:
        """Those of the notes that tell of rows, columns or counts that were not read."""
        return [note for note in self.notes if note.startswith(OMISSIONS)]

    def readings(self) -> Iterator[Readings]:
        """Each station and time at most once. A row with no count at all is not given."""
        sheet = self._sheet
        if sheet is None:
            raise self._table.refusal(f"it holds {self.kind}, not counts.")
        views = [([name], sheet.values[:, c : c + 1]) for c, name in enumerate(self._wide)]
        for stations, values in views or [(sheet.stations, sheet.values)]:
            counted = np.flatnonzero(~np.isnan(values).all(axis=1))
            for start in range(0, len(counted), CHUNK_ROWS):
                rows = counted[start : start + CHUNK_ROWS]
                names = [stations[index] for index in sheet.station[rows].tolist()]
                yield Readings(names, sheet.time[rows], values[rows])

    def links(self) -> Iterator[tuple[str, str]]:
        return ((one, other) for one, other, _ in self.links_and_sharing())

    def links_and_sharing(self) -> Iterator[tuple[str, str, bool | None]]:
        """Each link, and whether its owner lets it cross to another, if the file says."""
        if not self._ends:
            raise self._table.refusal("it holds counts, not links between stations.")
        return read_links(self._table, self._ends)

    def _read_counts(self, held: Collection[str]) -> Sheet | None:
        table = self._table
        when = find_time_columns(table)
        if when is None:
            raise table.missing("time")
        times = Times(table, when, intervals=True)
        stations = station_columns(table, when.all)
        taken = [*when.all, *stations]
        given = table.given("count")
        by_day = not given and when.are_whole_days(table)
        hours = hour_columns(table, taken, stations) if by_day else None
        known = condition_columns(table, [*taken, *(given or ())], held)
        columns = given or (hours[0] if hours else possible_counts(table, [*taken, *known]))
        if not columns or (known and not any(map(table.is_filled, columns))):
            if held or not self._may_be_channels(when, known):
                self.conditions = read_condition_file(table, when, stations, known, self._is_live)
                self.kind = "conditions"
                return None
            columns, known = known, []
        station = given_station(table, stations)
        self.named_by_header = not stations and station is None

        sheet = without_total_rows(table, load(table, times, stations, columns))
        if known:
            names = sheet.stations if station is None else [station]
            until = sheet.time + DAY * are_days(table, when, self._is_live)
            places = Places(
                sheet.line, [names[i] for i in sheet.station.tolist()], sheet.time, until
            )
            self.conditions = read_conditions(
                table, known, places, with_counts=True, is_live=self._is_live
            )
        negative = sheet.values < 0
        table.notes.at(sheet.line[negative.any(axis=1)], "Took a negative count as missing")
        sheet.values[negative] = np.nan
        if np.isnan(sheet.values).all():
            raise table.refusal(f"there is not one count in {table.listed(columns)}.")
        if hours and not (sheet.time % DAY).any():
            sheet = unfolded(sheet, hours[1], ONLY_CHANNEL)
            refuse_running_totals(table, sheet, columns)
            self.channels = (ONLY_CHANNEL,)
        else:
            refuse_running_totals(table, sheet, columns)
            kept = (
                list(range(len(columns)))
                if given
                else choose_counts(table, sheet, columns, long=bool(stations))
            )
            sheet, columns = sheet.with_values(sheet.values[:, kept]), [columns[i] for i in kept]
            self._name_series(columns, one_channel=station is not None and len(columns) == 1)
        if station is not None:
            sheet = replace(sheet, stations=[station])
        table.note_columns(
            {"time": when.all, "station": stations, "count": columns, "condition": known}
        )
        self.channels, self.headers = renamed(table, self.channels, self.headers)

        if cumulative := table.options.counts == "cumulative":
            refuse_measures(table, self.channels)
        if self._is_live:
            self.in_repeated_hour = self._passes(sheet.take(come_twice(sheet.time, times.zone)))
        rows, sheet = (
            sheet,
            settle_repeats(table, sheet, times.zone, are_counts(self.channels), add=not cumulative),
        )
        if len(sheet.time) < len(rows.time):
            self.doubled = doubled_times(rows, times.zone)
        return differences(table, sheet) if cumulative and not self._is_live else sheet

    def _may_be_channels(self, when: TimeColumns, columns: list[int]) -> bool:
        """In the plain form, a file with nothing but temperatures may be of what is forecast."""
        table = self._table
        are_numbers = (is_weather(table.names[c]) and holds_numbers(table, c) for c in columns)
        is_plain = is_own_layout(table) and end_column(table, when) is None
        if not (columns and is_plain and table.given("condition") is None and all(are_numbers)):
            return False
        table.notes.say(
            f"Took {table.listed(columns)} as what to forecast. It is taken as weather on a "
            "device that has other channels, or with --column condition=NAME."
        )
        return True

    def _passes(self, sheet: Sheet) -> list[Pass]:
        return [
            Pass(
                self._wide[column] if self._wide else sheet.stations[sheet.station[row]],
                int(sheet.time[row]),
                int(sheet.offset[row]),
                0 if self._wide else column,
                float(sheet.values[row, column]),
            )
            for row, column in np.argwhere(~np.isnan(sheet.values)).tolist()
        ]

    def _name_series(self, columns: list[int], *, one_channel: bool) -> None:
        spelt = [self._table.names[column] for column in columns]
        if self.named_by_header:
            self.channels, self._wide = (ONLY_CHANNEL,), distinct(self._table, spelt)
            return
        names = [ONLY_CHANNEL] if one_channel else [name.lower() for name in spelt]
        self.channels = tuple(distinct(self._table, names))
        self.headers = dict(zip(names, spelt, strict=True))
