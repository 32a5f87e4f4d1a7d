"""Knows running totals, as turnstiles keep them, and turns them into counts."""

from collections.abc import Sequence

import numpy as np

from nightfleet_core.tables.notes import quoted
from nightfleet_core.tables.table import Table
from nightfleet_core.tables.times import NO_OFFSET
from nightfleet_core.values import Array
from nightfleet_tasks.traffic.records.channel_kinds import kind_of
from nightfleet_tasks.traffic.records.reading.sheet import Sheet, commonest, starts_of_runs

LARGE = 500
HUGE = 100_000
FEWEST_MOVES = 12  # a morning's counts also rise, but not for long
JUMP = 50  # times a busy interval's count
SMALLEST_JUMP = 10_000


def refuse_running_totals(table: Table, sheet: Sheet, columns: list[int]) -> None:
    if table.options.counts is None and (running := running_totals(sheet)):
        values = sheet.values[:, running[0]]
        row = np.argmax(values > 0)
        raise table.refusal(
            f"the values in {table.listed([columns[i] for i in running])} look like "
            f"cumulative registers, not counts: they are large ({values[row]:.15g} on line "
            f"{sheet.line[row]}) and hardly ever turn back. To take their differences, add "
            "--counts cumulative, and --column station=NAME for each column that helps to "
            "name one device. If they are counts, add --counts per-interval."
        )


def refuse_measures(table: Table, channels: Sequence[str]) -> None:
    if measures := [name for name in channels if kind_of(name) != "count"]:
        raise table.refusal(
            f"{quoted(measures[0])} is no count by its name, and --counts cumulative would take "
            "its differences. Import the totals and the rest apart, each with --column "
            "count=NAME. If it is a running total, rename it with --channel OLD=NEW."
        )


def running_totals(sheet: Sheet) -> list[int]:
    """The columns of large values that move in small steps, and nearly always one way."""
    found = set()
    # Where several devices share a station, only the file's own order keeps them apart.
    for rows in (np.lexsort((sheet.time, sheet.station)), np.argsort(sheet.station, kind="stable")):
        station = sheet.station[rows]
        for column in range(sheet.values.shape[1]):
            if _runs(station, sheet.values[rows, column]):
                found.add(column)
    return sorted(found)


def _runs(station: Array, values: Array) -> bool:
    known = values > 0
    station, values = station[known], values[known]
    steps = np.diff(values)
    moves = (np.diff(station) == 0) & (steps != 0)
    if not moves.any():
        return False
    level, step = np.median(values), np.median(np.abs(steps[moves]))
    enough = moves.sum() >= FEWEST_MOVES or level > max(HUGE, 100 * step)
    if level < max(LARGE, 4 * step) or not enough:
        return False
    rises, falls = (np.bincount(station[1:], moves & way) for way in (steps > 0, steps < 0))
    long_enough = level > HUGE or (rises + falls).max() >= FEWEST_MOVES
    return bool(long_enough and np.maximum(rises, falls).sum() >= 0.9 * moves.sum())


def differences(table: Table, sheet: Sheet) -> Sheet:
    """Counts on each station's regular grid, from readings that are in order and unrepeated."""
    gaps = np.diff(sheet.time)[np.diff(sheet.station) == 0]
    if not len(gaps):
        raise table.refusal("running totals need two readings of a station, and none has them.")
    step = commonest(np.maximum(_to_minutes(gaps), 60))
    table.notes.say(f"Took differences of running totals, every {step // 60} minutes (--counts).")
    parts = []
    for rows in np.split(np.arange(len(sheet.time)), starts_of_runs(sheet.station)[1:]):
        if len(rows) > 1:
            parts.append(_of_one_station(table, sheet.take(rows), step))
    station, time, line, values = map(np.concatenate, zip(*parts, strict=True))
    if np.isnan(values).all():
        raise table.refusal("no two successive readings give a count. Are they running totals?")
    return Sheet(sheet.stations, station, time, np.full(len(time), NO_OFFSET), line, values)


def _of_one_station(table: Table, sheet: Sheet, step: int) -> tuple[Array, Array, Array, Array]:
    counts = np.column_stack([moves_of(column) for column in sheet.values.T])
    resets = np.isnan(counts) & ~np.isnan(np.diff(sheet.values, axis=0))
    table.notes.at(sheet.line[1:][resets.any(axis=1)], "An interval is missing, as a total reset")

    # What was counted over several intervals cannot be given to any one of them.
    spans = np.diff(sheet.time)
    too_long = spans > 1.5 * step
    counts[too_long] = np.nan
    table.notes.at(sheet.line[1:][too_long], "The intervals since the last reading are missing")

    phase = commonest(_to_minutes(sheet.time) % step)
    middles = sheet.time[:-1] + spans // 2
    time = middles - (middles - phase) % step
    starts = starts_of_runs(time)
    return sheet.station[starts], time[starts], sheet.line[starts], np.add.reduceat(counts, starts)


def moves_of(totals: Array) -> Array:
    """What was counted from each total to the next, or NaN at a reset or an impossible jump."""
    moves = np.diff(totals)
    if (moves < 0).sum() > 1 + 2 * (moves > 0).sum():
        moves = 0 - moves  # this register runs backwards
    rises = moves[moves > 0]
    busy = float(np.quantile(rises, 0.75, method="lower")) if len(rises) else 0
    limit = max(JUMP * busy, SMALLEST_JUMP)
    return np.where((moves < 0) | (moves > limit), np.nan, moves)


def _to_minutes(seconds: Array) -> Array:
    return np.asarray((seconds + 30) // 60 * 60)
