"""Settles rows that share a station and a time."""

from zoneinfo import ZoneInfo

import numpy as np

from nightfleet_core.errors import Refusal
from nightfleet_core.tables.clock_changes import come_twice
from nightfleet_core.tables.dates import DAY
from nightfleet_core.tables.notes import quoted
from nightfleet_core.tables.table import Table
from nightfleet_core.tables.times import NO_OFFSET
from nightfleet_core.values import Array
from nightfleet_tasks.traffic.records.reading.sheet import Sheet, starts_of_runs


def settle_repeats(
    table: Table, sheet: Sheet, zone: ZoneInfo | None, are_counts: Array, *, add: bool
) -> Sheet:
    """One row for each station and time, in order.

    A repeat with the same counts is read once. The hour that comes twice when the clocks go
    back is added up, or averaged in columns that are no counts. Of running totals (`add` is
    false), its later reading is kept.
    """
    sheet = sheet.in_order()
    starts = starts_of_runs(sheet.station, sheet.time, sheet.offset)
    if len(starts) < len(sheet.time):
        sheet = _merge_rows(table, sheet, starts, zone, are_counts, add)
    starts = starts_of_runs(sheet.station, sheet.time)
    if len(starts) == len(sheet.time):
        return sheet
    # What is left differs in its offset. If one of them has none, they may be the same reading.
    later = np.setdiff1d(np.arange(len(sheet.time)), starts)
    if len(unsure := later[sheet.offset[later - 1] == NO_OFFSET]):
        raise _conflict(table, sheet, unsure[0] - 1, unsure[0])
    _note_twice(table, sheet.line[later])
    most = np.fmax.reduceat(sheet.values, starts)
    summed = np.add.reduceat(np.nan_to_num(sheet.values), starts)
    summed /= np.where(are_counts, 1, np.add.reduceat(sheet.values >= 0, starts, dtype=int).clip(1))
    return sheet.take(starts).with_values(np.where(np.isnan(most) | (not add), most, summed))


def doubled_times(sheet: Sheet, zone: ZoneInfo | None) -> list[int]:
    """The times of the repeated hour at which a station has two rows that differ."""
    sheet = sheet.take(come_twice(sheet.time, zone)).in_order()
    is_repeat = (np.diff(sheet.station) == 0) & (np.diff(sheet.time) == 0)
    differs = (np.abs(np.diff(sheet.values, axis=0)) > 0).any(axis=1) | (np.diff(sheet.offset) != 0)
    return list(np.unique(sheet.time[1:][is_repeat & differs]).tolist())


def _merge_rows(
    table: Table, sheet: Sheet, starts: Array, zone: ZoneInfo | None, are_counts: Array, add: bool
) -> Sheet:
    least, most = (extreme.reduceat(sheet.values, starts) for extreme in (np.fmin, np.fmax))
    sizes = np.diff(starts, append=len(sheet.time))
    group = np.repeat(np.arange(len(starts)), sizes)
    differs = (least < most).any(axis=1)
    third_value = ((sheet.values > least[group]) & (sheet.values < most[group])).any(axis=1)

    time = sheet.time[starts]
    may_be_twice = (sizes > 1) & (sheet.offset[starts] == NO_OFFSET)
    # Equal counts in that hour are two readings too, once others show that the file repeats it.
    may_be_twice &= np.isin(time // DAY, time[differs] // DAY)
    twice = may_be_twice.copy()
    twice[twice] = come_twice(time[twice], zone)
    twice[group[third_value]] = False

    if (conflicts := differs & ~twice).any():
        first = conflicts.argmax()
        column = (least[first] < most[first]).argmax()
        cells = sheet.values[starts[first] : starts[first] + sizes[first], column]
        rows = starts[first] + np.sort([np.nanargmin(cells), np.nanargmax(cells)])
        raise _conflict(table, sheet, *rows)

    later = np.ones(len(group), bool)
    later[starts] = False
    table.notes.at(np.sort(sheet.line[later & ~twice[group]]), "Left out, as a repeat")
    _note_twice(table, sheet.line[later & twice[group]])
    if add:
        readings = np.add.reduceat(~np.isnan(sheet.values), starts, dtype=np.int32)
        most = np.where(twice[:, None] & (readings > 1), (least + most) / (2 - are_counts), most)
    return sheet.take(starts).with_values(most)


def _note_twice(table: Table, lines: Array) -> None:
    table.notes.at(np.sort(lines), "Joined the hour that comes twice as the clocks go back")


def _conflict(table: Table, sheet: Sheet, one: int, other: int) -> Refusal:
    station = sheet.stations[sheet.station[one]]
    column = (np.abs(sheet.values[one] - sheet.values[other]) > 0).argmax()
    return table.refusal(
        f"lines {sheet.line[one]} and {sheet.line[other]} both count "
        f"{f'station {quoted(station)} ' if station else ''}at "
        f"{sheet.time[one].astype('datetime64[s]')}, as {sheet.values[one, column]:.15g} and "
        f"{sheet.values[other, column]:.15g}. If columns such as a lane or a direction tell them "
        "apart, give --column station=NAME for each column that names a counter; if one holds "
        "the hour, give --column hour=NAME. If the clocks went back then, give --timezone. "
        "Otherwise remove the wrong line."
    )
