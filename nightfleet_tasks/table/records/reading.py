"""Reads a file's rows as a table task's numbers."""

import math
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nightfleet_core.tables.cells import LONGEST_LABEL, BadCell, identifier, label
from nightfleet_core.tables.column_names import bare, clean, is_missing, key
from nightfleet_core.tables.notes import listed
from nightfleet_core.tables.numbers import Numbers
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.tables.table import RowChunk, Table
from nightfleet_core.values import Array
from nightfleet_tasks.arrays.records import hash_of
from nightfleet_tasks.table.records.row_keys import RowKeys, key_role
from nightfleet_tasks.table.records.store import DEVICE, LARGEST, Columns
from nightfleet_tasks.table.records.units import Units


class ReadRow(NamedTuple):
    """One row of a table file, ready to be stored."""

    line: int
    key: int | None
    hash: int  # of all its cells
    device: str
    numbers: bytes


class RowFile:
    """Reads a file as the rows of a `TableTask`."""

    def __init__(
        self, path: Path, options: ReadOptions, columns: Columns, ids: Collection[str] = ()
    ) -> None:
        needed, self._columns = (*columns.features, columns.target), columns
        roles: dict[str, tuple[str, ...]] = {name: (key(name),) for name in (*needed, DEVICE)}
        self.table = table = Table(path, options, roles | {key_role(columns): ()})
        self._places = [self._place(name) for name in needed]
        self.device = self._find(DEVICE)
        self._station = self._given_station()
        others = set(range(len(table.names))) - {*self._places}
        self._others = sorted(others, key=lambda at: key(table.names[at]))
        self.keys = RowKeys(table, columns, sorted(others - {self.device}), ids)
        self.units = Units(table, columns, dict(zip(needed, self._places, strict=True)))
        self._numbers = Numbers(table, self._places[: len(columns.measured)])
        self._classes = {name.casefold(): place for place, name in enumerate(columns.classes)}
        self.first_line = 0

    def note_columns(self, *, has_key: bool) -> None:
        self.table.note_columns(
            {
                "features": self._places[:-1],
                self._columns.target: self._places[-1:],
                DEVICE: [self.device],
                self.keys.role: self.keys.columns if has_key else [],
            }
        )

    def chunks(self) -> Iterator[list[ReadRow]]:
        table, mark = self.table, self._columns.mark
        for chunk in table.chunks():
            self.first_line = self.first_line or int(chunk.lines[0])
            values = self._values(chunk).astype("<f8")
            devices = [self._station] * len(values)
            if self.device is not None:
                devices = table.convert(chunk, self.device, label, "")
            keys, lines = self.keys.read(chunk, devices, self.device), chunk.lines.tolist()
            rows = []
            for row in np.flatnonzero(chunk.kept).tolist():
                packed = values[row].tobytes()
                rest = [self._station, *(clean(chunk.columns[at][row]) for at in self._others)]
                whole = hash_of(packed + repr((mark, *filter(None, rest))).encode())
                rows.append(ReadRow(lines[row], keys[row], whole, devices[row], packed))
            yield rows

    def _values(self, chunk: RowChunk) -> Array:
        table, values = self.table, self._numbers.read(chunk)
        with np.errstate(over="ignore"):
            for at, factor in enumerate(self.units.factors):
                if factor != 1:  # rounded, so that 5100 W is the very number that 5.1 kW is
                    values[:, at] = [float(f"{value:.14g}") for value in values[:, at] * factor]
        if self._classes:
            classes = table.convert(chunk, self._places[-1], self._class_of, math.nan)
            values = np.column_stack([values, classes])
        for row, at in np.argwhere((np.abs(values) > LARGEST) & chunk.kept[:, None]).tolist():
            table.reject(chunk, row, self._places[at], f"which is beyond {LARGEST:g}")
        table.leave_out(chunk, np.isnan(values[:, -1]), f"as it has no {self._columns.target}")
        return values

    def _class_of(self, cell: str) -> float:
        name = identifier(cell).casefold()
        if name not in self._classes and not is_missing(clean(cell)):
            raise BadCell(f"which is none of the classes {listed(self._columns.classes)}")
        return self._classes.get(name, math.nan)

    def _find(self, role: str) -> int | None:
        """A column keeps its usual role when it is named as part of the key too."""
        table = self.table
        if (place := table.find(role)) is not None or table.given(role) is not None:
            return place
        in_key = table.given(key_role(self._columns)) or []
        return next((at for at in in_key if key(bare(table.names[at])) == key(role)), None)

    def _place(self, name: str) -> int:
        if (place := self._find(name)) is None:
            raise self.table.missing(name)
        return place

    def _given_station(self) -> str:
        if (given := self.table.options.station) is None:
            return ""
        if self.device is not None:
            column = self.table.listed([self.device])
            raise self.table.refusal(f"its column {column} names the devices. Leave out --station.")
        if not 0 < len(station := clean(given)) <= LONGEST_LABEL:
            raise self.table.refusal(f"--station takes a name of 1 to {LONGEST_LABEL} characters.")
        return station
