"""Reads columns of numbers, with one decimal mark for all of them."""

import math
from collections.abc import Sequence

import numpy as np

from nightfleet_core.tables.cells import BadCell, number_readings
from nightfleet_core.tables.notes import quoted
from nightfleet_core.tables.table import RowChunk, Table
from nightfleet_core.values import Array

MARKS = {"point": ".", "comma": ","}
EXACT_DIGITS = 15


class Numbers:
    """Reads a table's columns of numbers, and settles their decimal mark.

    `1.5` and `1.234,5` speak for themselves. Only a `1.234` makes it search the columns.
    """

    def __init__(
        self, table: Table, columns: Sequence[int], settled_by: Sequence[int] = ()
    ) -> None:
        self._table, self._columns, self._searched = table, columns, settled_by or columns
        self._decimal = MARKS.get(table.options.decimal or "")

    def read(self, chunk: RowChunk) -> Array:
        """(rows, columns), with NaN where a number is missing."""
        values = np.empty((len(chunk.lines), len(self._columns)))
        for index, column in enumerate(self._columns):
            cells = chunk.columns[column]
            digits = "".join(cells)
            lengths = set(map(len, cells))
            plain = digits.isascii() and digits.isdigit() and 0 not in lengths
            if plain and max(lengths) <= EXACT_DIGITS:
                values[:, index] = np.array(cells, np.float64)
            else:
                values[:, index] = self._table.convert(chunk, column, self._number, math.nan)
        return values

    def _number(self, cell: str) -> float:
        readings = number_readings(cell)
        given = self._table.options.decimal
        if not readings or (given and MARKS[given] not in readings):
            raise BadCell("which is not a number" + (f" with a decimal {given}" if given else ""))
        if _can_be_either(readings):
            self._decimal = self._decimal or self._settle(cell)
            return readings[self._decimal]
        return next(iter(readings.values()))

    def _settle(self, doubtful: str) -> str:
        table = self._table
        shown: set[str] = set()  # decimal marks that some cell proves
        wholes: set[bool] = set()  # for numbers with no mark: whether they reach a thousand
        where = ""
        for chunk in table.scan():
            for column in self._searched:
                cells = chunk.columns[column]
                if not where and doubtful in cells:
                    line = chunk.lines[cells.index(doubtful)]
                    where = f"line {line} has {quoted(doubtful)} in column {table.listed([column])}"
                for readings in map(number_readings, set(cells)):
                    if len(readings) == 1:
                        shown.update(readings)
                    elif readings and readings["."] == readings[","]:
                        wholes.add(readings["."] >= 1000)
        usual = "," if table.source.separator == ";" else "."
        # 987 beside 1.234 in a file with semicolons: the mark comes just when thousands do.
        if not shown and wholes == {False} and usual not in doubtful:
            shown = {usual}
        if len(shown) != 1:
            raise table.refusal(
                f"{where}, which can be a fraction or over a thousand. "
                "Give the decimal mark with --decimal point or --decimal comma."
            )
        decimal = shown.pop()
        value = number_readings(doubtful)[decimal]
        table.notes.say(f"Read {quoted(doubtful)} as {value:.15g}, and its like (--decimal).")
        return decimal


def _can_be_either(readings: dict[str, float]) -> bool:
    return len(readings) == 2 and abs(readings["."] - readings[","]) > 0
