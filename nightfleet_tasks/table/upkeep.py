"""Sets aside a table's implausible rows, takes them in, and takes rows out again."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from sqlite_utils import Database

from nightfleet_core.records import arrivals
from nightfleet_core.records.sourced import Sourced
from nightfleet_core.records.upkeep import Doubt, Selection, Upkeep
from nightfleet_core.values import Array
from nightfleet_tasks.table import store
from nightfleet_tasks.table.far_values import far_values
from nightfleet_tasks.table.rows import Columns, Rows

_FEWEST_OF_A_DEVICE = 10  # rows, from which it may have a range of its own
_VALUES_SHOWN = 3


class TableUpkeep(Upkeep):
    def __init__(self, columns: Callable[[], Columns]) -> None:
        self._columns = columns

    def tables(self, db: Database) -> list[Sourced]:
        return [store.ROWS]

    def tidy(self, db: Database) -> None:
        store.tidy(db)

    def remove(self, db: Database, selection: Selection) -> int:
        return arrivals.remove(db, store.ROWS, selection)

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


def believed(db: Database, columns: Columns, count: int | None = None) -> Rows:
    """The newest rows that are not set aside, in the order of their hashes."""
    parts = []
    for block in _judged(db, columns):
        parts.append(block.rows.take(~block.aside))
        if count is not None and sum(map(len, parts)) >= count:
            break
    rows = Rows.joined(parts)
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
    rows: Rows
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
