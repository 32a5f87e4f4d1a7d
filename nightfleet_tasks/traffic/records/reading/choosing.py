"""Which columns of numbers are counts, now that their values are known."""

import numpy as np

from nightfleet_core.errors import Refusal
from nightfleet_core.tables.notes import listed
from nightfleet_core.tables.table import Table
from nightfleet_core.values import Array
from nightfleet_tasks.traffic.records.reading.columns import (
    is_own_layout,
    may_be_stations,
    names_a_count,
)
from nightfleet_tasks.traffic.records.reading.sheet import Sheet
from nightfleet_tasks.traffic.records.reading.totals import find_copies, find_totals, totals_by_mode

FEWEST_ROWS_TO_BE_FIXED = 10  # for each station


def choose_counts(table: Table, sheet: Sheet, columns: list[int], *, long: bool) -> list[int]:
    """Places in `columns`, such that each person or vehicle is counted once.

    A long table is one with a station column.
    """
    filled = _moving(table, sheet, columns, long=long)
    values = sheet.values if len(filled) == len(columns) else sheet.values[:, filled]
    names = [table.names[columns[index]] for index in filled]
    kept, summed = _counted_once(table, names, values, long=long)
    unsure = [i for i in kept if i not in summed and not names_a_count(names[i])]
    if unsure and len(kept) > 1 and not _all_are_counts(table, names, values, long=long):
        doubt = listed(names[index] for index in unsure)
        raise _ask(table, f"it is not clear whether the numbers in {doubt} are counts")
    return [int(filled[index]) for index in kept]


def _moving(table: Table, sheet: Sheet, columns: list[int], *, long: bool) -> Array:
    """Neither the empty columns, nor those that only describe a station or a detector."""
    filled = ~np.isnan(sheet.values).all(axis=0)
    if is_own_layout(table):
        return np.flatnonzero(filled)
    fixed = _fixed_for_each_station(sheet)
    if not long:
        # Here a column may be a station that is stuck, unless only the others name a count.
        counts = np.array([names_a_count(table.names[column]) for column in columns])
        fixed &= ~counts & (counts & filled & ~fixed).any()
        if fixed.any():
            steady = table.listed([columns[index] for index in np.flatnonzero(fixed)])
            table.notes.say(f"Left out {steady}, for never changing (--column count=NAME).")
    return np.flatnonzero(filled & ~fixed if (filled & ~fixed).any() else filled)


def _fixed_for_each_station(sheet: Sheet) -> Array:
    """The columns that describe a station, as a coordinate or a second id does."""
    _, firsts, which = np.unique(sheet.station, return_index=True, return_inverse=True)
    long_enough = len(which) >= FEWEST_ROWS_TO_BE_FIXED * len(firsts)
    return np.array(
        [long_enough and c.any() and (c == c[firsts][which]).all() for c in sheet.values.T]
    )


def _counted_once(
    table: Table, names: list[str], values: Array, *, long: bool
) -> tuple[list[int], set[int]]:
    """The columns that are left without totals and copies; and those that take part in a sum."""
    totals, doubtful = find_totals(names, values)
    sums = totals | doubtful
    others = [index for index in range(len(names)) if index not in sums]
    copies = [] if is_own_layout(table) else find_copies(names, values, others)
    # Where a mode's directions miss a few, its own total is the fuller count.
    modes = totals_by_mode(names, sums) if long and doubtful else {}
    if unsettled := [names[index] for index in doubtful if index not in modes]:
        raise _ask(table, f"{listed(unsettled)} seems a total, but the rest do not add up to it")
    left_out = {
        "being the sum of other columns": set(totals) - set(modes),
        "repeating other columns": set(copies),
        "being parts of totals that they do not always add up to (--column count=NAME)": {
            part for parts in modes.values() for part in parts
        },
    }
    for why, indices in left_out.items():
        if indices:
            table.notes.say(f"Left out {listed(names[i] for i in sorted(indices))}, for {why}.")
    kept = sorted(set(range(len(names))).difference(*left_out.values()))
    return kept, set(modes).union(*totals.values())


def _all_are_counts(table: Table, names: list[str], values: Array, *, long: bool) -> bool:
    """Whether the layout settles what the names leave open."""
    if long:
        return is_own_layout(table)
    # Beside whole numbers, fractions are no stations.
    whole = {bool(np.nanmax(column % 1) == 0) for column in values.T}
    return table.has_header and may_be_stations(names) and len(whole) == 1


def _ask(table: Table, cause: str) -> Refusal:
    return table.refusal(f"{cause}. Give --column count=NAME for each column of counts.")
