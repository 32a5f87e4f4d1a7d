"""Sets aside a table's implausible rows, takes them in, and takes rows out again."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from sqlite_utils import Database

from nightfleet_core.records import arrivals
from nightfleet_core.records.upkeep import Doubt, Selection
from nightfleet_core.values import Array
from nightfleet_tasks.arrays.records import Examples
from nightfleet_tasks.table.records import store
from nightfleet_tasks.table.records.store import Columns

_FEWEST_OF_A_DEVICE = 10  # rows, from which it may have a range of its own
_VALUES_SHOWN = 3

_FEWEST = 10  # values, to judge others by or to bear each other out
_SPANS, _SPANS_OF_FEW_LEVELS, _EARLIER_GAPS = 10, 1000, 50  # that a wide gap exceeds
_SHARE, _SHARE_OF_ONE_LEVEL = 0.03, 0.25  # of the rows, which bears far values out
_RUN = 30  # far values in a row, which does so too unless they are stuck

# What a full or failed register reads, also with its decimal point moved.
_FULL = [2**bits - less for bits in (15, 16, 24, 31, 32) for less in (0, 1, 2)]
_OVERFLOWS = [full / 10**places for full in _FULL for places in range(4)]
_NINES = [10**digits - last for digits in range(3, 10) for last in (1, 0.1)]


class TableUpkeep(arrivals.ArrivalUpkeep):
    """Sets aside a table's implausible rows, and takes them in on request."""

    def __init__(self, columns: Callable[[], Columns]) -> None:
        super().__init__(store.ROWS)
        self._columns = columns

    def tidy(self, db: Database) -> None:
        store.tidy(db)

    def doubts(self, db: Database) -> list[Doubt]:
        return doubts(db, self._columns())

    def accept(self, db: Database, selection: Selection) -> int:
        selection.allow()
        (start, end), chosen = selection.seconds(), []
        for block in _judged(db, self._columns()):
            arrived = block.days.astype("datetime64[s]").astype(np.int64)
            chosen += block.rows.keys[block.aside & (arrived >= start) & (arrived < end)].tolist()
        db.conn.executemany("INSERT OR IGNORE INTO accepted VALUES (?)", zip(chosen))
        return len(chosen)


def believed(db: Database, columns: Columns, count: int | None = None) -> Examples:
    """The newest rows that are not set aside, in the order of their hashes."""
    parts = []
    for block in _judged(db, columns):
        parts.append(block.rows.take(~block.aside))
        if count is not None and sum(map(len, parts)) >= count:
            break
    rows = Examples.joined(parts)
    return rows.take(np.argsort(rows.keys[:count]))


def doubts(db: Database, columns: Columns) -> list[Doubt]:
    """One for each column. A row that is far in several counts under the first."""
    found = [doubt for block in _judged(db, columns) for doubt in block.doubts(columns)]
    return sorted(found, key=lambda doubt: doubt.last or "", reverse=True)


def drop_old(db: Database, columns: Columns, keep_days: int) -> int:
    """A day on which every row was set aside pushes no other out."""
    if arrivals.count_days(db, store.ROWS) <= keep_days:
        return 0
    doubted, sound = set[np.datetime64](), set[np.datetime64]()
    for block in _judged(db, columns):
        doubted.update(np.unique(block.days[block.aside]))
        sound.update(np.unique(block.days[~block.aside]))
    dropped = arrivals.drop_old(db, store.ROWS, keep_days + len(doubted - sound))
    store.tidy(db)
    return dropped


@dataclass(frozen=True)
class _Judged:
    rows: Examples
    days: Array
    numbers: Array  # (row, measured column)
    far: Array  # likewise

    @property
    def aside(self) -> Array:
        return np.asarray(self.far.any(1))

    def doubts(self, columns: Columns) -> Iterator[Doubt]:
        for at, name in enumerate(columns.measured):
            if not (its := self.aside & (self.far.argmax(1) == at)).any():
                continue
            values, count = self.numbers[:, at], int(its.sum())
            levels, usual = list(dict.fromkeys(values[its].tolist())), values[~self.far[:, at]]
            shown = ", ".join(f"{level:.12g}" for level in levels[:_VALUES_SHOWN])
            text = (
                f"{count:,} row{'s' * (count > 1)} with a {name} of {shown}"
                f"{' and more' * (len(levels) > _VALUES_SHOWN)}, where the others lie between "
                f"{np.nanmin(usual):.6g} and {np.nanmax(usual):.6g}."
            )
            yield Doubt(name, str(self.days[its].min()), str(self.days[its].max()), count, text)


def _judged(db: Database, columns: Columns) -> Iterator[_Judged]:
    accepted = [hash_ for (hash_,) in db.execute("SELECT hash FROM accepted")]
    for rows, days in store.newest_first(db, columns):
        numbers = np.column_stack([rows.features, rows.targets])[:, : len(columns.measured)]
        _, devices, sizes = np.unique(rows.devices, return_inverse=True, return_counts=True)
        groups = [np.where(sizes[devices] >= _FEWEST_OF_A_DEVICE, devices, sizes.argsort()[-1:])]
        if columns.classes:
            groups.append(rows.targets.astype(int))
        far = np.column_stack([far_values(column, groups) for column in numbers.T])
        far[np.isin(rows.keys, accepted)] = False
        yield _Judged(rows, days, numbers, far)


def far_values(values: Array, groups: Sequence[Array] = ()) -> Array:
    """A flag for each value, given in the order of arrival: whether it lies beyond a gap.

    A distance from the mean would cut off every heavy tail. A gap does not: such a tail has values
    all the way out, and wide gaps before its widest.

    Each of `groups` numbers the rows, by class or by device. What is usual in a group is not far.
    """
    known, size = ~np.isnan(values), np.abs(values)
    overflows, nines = np.isin(size, _OVERFLOWS), np.isin(size, _NINES)
    codes = overflows | (nines & (2 * nines.sum() < known.sum()))
    ordinary = known & ~codes
    if ordinary.sum() < _FEWEST:
        return np.zeros(len(values), bool)
    far = np.zeros(len(values), bool)
    for side in (values[ordinary], -values[ordinary]):
        far[ordinary] |= side > _highest_believed(side)
    for group in groups:
        far &= (2 * np.bincount(group, far) <= np.bincount(group, ordinary))[group]
    low, high = values[ordinary & ~far].min(), values[ordinary & ~far].max()
    # A code needs less of a gap, and no number of repeats bears it out.
    beyond = np.maximum(values - high, low - values)
    return np.asarray(far | (codes & (beyond > (high - low) * np.where(overflows, 1, _SPANS))))


def _highest_believed(values: Array) -> float:
    low, high = np.quantile(values, [0.25, 0.75], method="nearest")
    levels = np.unique(values[values >= low])
    gaps, spans = np.diff(levels), levels[:-1] - low
    widest_before = np.maximum.accumulate(np.concatenate([[0], gaps]))[:-1]
    # A column that has shown few levels, such as rain in a dry month, says little of its range.
    allowed = np.where(np.arange(len(gaps)) < _FEWEST // 2, _SPANS_OF_FEW_LEVELS, _SPANS) * spans
    is_wide = gaps > np.maximum(allowed, _EARLIER_GAPS * widest_before)
    starts = np.flatnonzero(is_wide & (spans > 0) & (levels[:-1] >= high)) + 1
    for start, stop in reversed(list(pairwise([*starts, len(levels)]))):
        if _bear_each_other_out(values, (values >= levels[start]) & (values <= levels[stop - 1])):
            return float(levels[stop - 1])
    return float(levels[starts[0] - 1] if len(starts) else levels[-1])


def _bear_each_other_out(values: Array, among: Array) -> bool:
    if len(np.unique(values[among])) < 3:
        return bool(among.sum() >= max(_FEWEST, _SHARE_OF_ONE_LEVEL * len(values)))
    longest_run = np.diff(np.flatnonzero(np.concatenate([[True], ~among, [True]]))).max() - 1
    return bool(among.sum() >= max(_FEWEST, _SHARE * len(values)) or longest_run >= _RUN)
