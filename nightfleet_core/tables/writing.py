"""Writes CSV in which a user's text stays text."""

import csv
import re
from collections.abc import Iterable, Sequence
from typing import TextIO

_FORMULA = re.compile(r"[=+\-@\t\r](?!\d+(\.\d+)?$)")


def write_csv(file: TextIO, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows(map(_as_text, row) for row in rows)


def _as_text(cell: object) -> object:
    """A spreadsheet would run an id such as `=1+1`."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
