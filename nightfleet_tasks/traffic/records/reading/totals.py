"""Finds the rows and columns that are sums of others, so that nothing is counted twice."""

from collections.abc import Collection, Container, Iterator
from itertools import chain

import numpy as np

from nightfleet_core.tables.column_names import key, names, words
from nightfleet_core.tables.table import Table
from nightfleet_core.values import Array
from nightfleet_tasks.traffic.records.reading.sheet import Sheet

TOTAL_WORDS = frozenset(
    names("total totals sum summe gesamt insgesamt totaal totale 合计 总计 总数")
)
# With fewer distinct rows to spare than this, one column can equal a sum of others by chance.
SPARE_ROWS = 3
STRETCHES = 4
MOST_COLUMNS_BY_VALUE = 2_000

Sums = dict[int, list[int]]  # the parts of each total
Guess = tuple[int, list[int]]  # a column, and the columns that may add up to it


def without_total_rows(table: Table, sheet: Sheet) -> Sheet:
    totals = [i for i, name in enumerate(sheet.stations) if key(name) in TOTAL_WORDS]
    if not 0 < len(totals) < len(sheet.stations):
        return sheet
    # A total is never the smaller, as a station may be that has such a name.
    sums = np.bincount(sheet.station, np.nansum(sheet.values, axis=1))
    means = sums / np.bincount(sheet.station)
    totals = [i for i in totals if means[i] >= np.delete(means, totals).mean()]
    rows = np.isin(sheet.station, totals)
    table.notes.at(sheet.line[rows], "Left out, as a row of totals")
    return sheet.take(~rows)


def find_totals(labels: list[str], values: Array) -> tuple[Sums, Sums]:
    """The totals; and the columns that seem to be totals, but do not always add up."""
    totals: Sums = {}
    doubtful: Sums = {
        c: [] for c, name in enumerate(labels) if key(name) in TOTAL_WORDS and labels[1:]
    }
    for total, parts in chain(_by_value(values), _by_name(labels, totals), _of_all(values, totals)):
        # Of two columns that are equal, only one may be left out for the other.
        if total not in totals and not any(total in totals.get(part, ()) for part in parts):
            share = _agreement(values, total, parts)
            if share == 1:
                totals[total] = parts
            elif share > 0.8:
                doubtful.setdefault(total, []).extend(parts)
    return totals, {c: parts for c, parts in sorted(doubtful.items()) if c not in totals}


def totals_by_mode(labels: list[str], sums: Sums) -> Sums:
    """Such as `Bike Total` and `Car Total`: two or more, with no part in common."""
    found = {
        column: parts
        for column, parts in sums.items()
        if len(spelt := words(labels[column])) > 1 and not TOTAL_WORDS.isdisjoint(spelt)
    }
    columns = [column for total, parts in found.items() for column in {total, *parts}]
    return found if len(found) > 1 and len(set(columns)) == len(columns) else {}


def find_copies(labels: list[str], values: Array, columns: list[int]) -> list[int]:
    """Those that equal an earlier one on every row, as `Flow` does `Lane 1 Flow` on one lane."""
    firsts: dict[int, int] = {}
    copies = []
    for column in columns:
        own = values[:, column]
        first = firsts.setdefault(hash(own.tobytes()), column)
        shorter, longer = sorted((set(words(labels[c])) for c in (first, column)), key=len)
        if shorter < longer and len(np.unique(own)) > SPARE_ROWS:
            copies.append(column)
    return copies


def _of_all(values: Array, subtotals: Collection[int]) -> Iterator[Guess]:
    """Some exports add up all of their columns, subtotals too."""
    if subtotals:
        largest = int(np.nansum(values, axis=0).argmax())
        yield largest, [column for column in range(values.shape[1]) if column != largest]


def _by_name(labels: list[str], known: Container[int]) -> Iterator[Guess]:
    """`Bridge` or `Bridge total` beside `Bridge east` and `Bridge west`; `Total` beside any."""
    spelled = [words(label) for label in labels]
    for column, own in enumerate(spelled):
        stem = [word for word in own if word not in TOTAL_WORDS]
        others = [c for c in range(len(labels)) if c != column and c not in known]
        parts = [c for c in others if stem and spelled[c][: len(stem)] == stem]
        if stem != own:
            yield column, parts or [c for c in others if TOTAL_WORDS.isdisjoint(spelled[c])]
        elif len(parts) > 1:
            yield column, parts


def _by_value(values: Array) -> Iterator[Guess]:
    """One blank or wrong cell hides a sum, so short stretches are searched as well as the whole."""
    columns = values.shape[1]
    if not 3 <= columns <= MOST_COLUMNS_BY_VALUE:
        return
    complete = np.flatnonzero(~np.isnan(values).any(axis=1))
    everything = np.arange(len(values))
    samples = [rows[:: 1 + len(rows) // (2 * columns + 1000)] for rows in (complete, everything)]
    samples += [rows[: columns + 40] for rows in np.array_split(everything, STRETCHES)]
    for rows in samples:
        sample = np.unique(np.nan_to_num(values[rows]), axis=0)
        if len(sample) >= columns + SPARE_ROWS:
            yield from _dependent_columns(sample)


def _dependent_columns(sample: Array) -> Iterator[Guess]:
    """Taken from the smallest column up, a total is one that adds no new direction.

    One QR factorisation finds all such columns, however totals nest.
    """
    sums = sample.sum(axis=0)
    zeros = np.flatnonzero(sums == 0).tolist()
    order = np.argsort(sums, kind="stable")[len(zeros) :]
    sample = sample[:, order]
    new = np.abs(np.diag(np.linalg.qr(sample, mode="r"))) > 1e-9 * np.linalg.norm(sample, axis=0)
    if new.all():
        return
    weights = np.linalg.lstsq(sample[:, new], sample[:, ~new], rcond=None)[0]
    for total, weight in zip(order[~new].tolist(), weights.T, strict=True):
        parts = order[new][weight > 0.5].tolist()
        # A one-way street's total equals its one direction, beside a column of zeros.
        if len(parts) > 1 or (parts and zeros):
            yield total, parts if len(parts) > 1 else parts + zeros


def _agreement(values: Array, total: int, parts: list[int]) -> float:
    """The share of rows on which the parts add up, of those that can tell."""
    summed = np.nansum(values[:, parts], axis=1)
    equal = np.isclose(values[:, total], summed, rtol=1e-12, atol=1e-6)
    complete = ~np.isnan(values[:, [total, *parts]]).any(axis=1)
    telling = (equal | complete) & (values[:, total] + summed > 0)
    return float(equal[telling].mean()) if parts and telling.any() else 0.0
