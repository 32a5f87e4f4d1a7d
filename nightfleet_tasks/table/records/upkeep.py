"""Finds the far values in a table's rows."""

from collections.abc import Callable, Iterator

import numpy as np
from sqlite_utils import Database

from nightfleet_core.day import guesses
from nightfleet_tasks.arrays.upkeep import FarUpkeep, Judged, far_values
from nightfleet_tasks.table.records import store
from nightfleet_tasks.table.records.store import Columns

_FEWEST_OF_A_DEVICE = 10  # rows, from which it may have a range of its own


class TableUpkeep(FarUpkeep):
    """Sets aside a table's implausible rows, and takes them in on request."""

    def __init__(self, columns: Callable[[], Columns]) -> None:
        super().__init__(store.ROWS)
        self._columns = columns

    def tidy(self, db: Database) -> None:
        store.tidy(db)
        guesses.tidy(db, store.ROWS)

    def judge(self, db: Database) -> Iterator[Judged]:
        columns = self._columns()
        for rows, days in store.newest_first(db, columns):
            table = np.column_stack([rows.features, rows.targets])
            numbers = {name: table[:, [at]] for at, name in enumerate(columns.measured)}
            _, devices, sizes = np.unique(rows.devices, return_inverse=True, return_counts=True)
            groups = [
                np.where(sizes[devices] >= _FEWEST_OF_A_DEVICE, devices, sizes.argsort()[-1:])
            ]
            if columns.classes:
                groups.append(rows.targets.astype(int))
            far = {name: far_values(its[:, 0], groups)[:, None] for name, its in numbers.items()}
            yield Judged(rows, rows.keys, days, numbers, far)
