"""Finds the header among a file's first rows."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice

from nightfleet_core.errors import Refusal
from nightfleet_core.tables.cells import number_readings
from nightfleet_core.tables.column_names import bare, clean, is_missing, key
from nightfleet_core.tables.dates import looks_dated
from nightfleet_core.tables.sources import MOST_COLUMNS, Row, Source
from nightfleet_core.tables.stacked_header import joined_names, naming_row, stacked_rows

HEAD_ROWS = 200
HEAD_CHARACTERS = 1 << 21
HEADER_WITHIN = 50  # rows that are not blank


@dataclass(frozen=True)
class Head:
    """The top of a file, as one source reads it."""

    source: Source
    rows: list[Row]  # the first that are not blank
    header: int | None  # which of them names the columns
    known: int  # how many of those names are usual ones
    under: int = 0  # how many rows under the header are part of it

    @property
    def fit(self) -> tuple[int, int, int]:
        """The right separator shows usual names, and gives rows of one width."""
        widths = Counter(len(cells) for _, cells in self.rows if len(cells) > 1)
        width, rows = widths.most_common(1)[0] if widths else (0, 0)
        return self.known, rows, width if rows else len(self.rows)

    def names(self) -> list[str]:
        if self.header is None:
            return [str(number + 1) for number in range(max(len(row[1]) for row in self.rows))]
        above = [cells for _, cells in self.rows[: self.header]]
        stack = [cells for _, cells in self.rows[self.header : self.header + 1 + self.under]]
        return joined_names(above, stack, [cells for _, cells in self.body()])

    def body(self) -> list[Row]:
        if self.header is None:
            return self.rows
        rows = self.rows[self.header + 1 + self.under :]
        return rows[1:] if len(rows) > 1 and _is_units(rows[0], rows[1:6]) else rows


def read_head(source: Source, usual: frozenset[str], header_line: int | None) -> Head:
    rows = _first_rows(source)
    known = [len(usual & {key(bare(cell)) for cell in row[1]}) for row in rows[:HEADER_WITHIN]]
    line = header_line if source.header_line is None else source.header_line
    if line is None:
        header = _likeliest_header(rows, known)
    else:
        header = next((index for index, row in enumerate(rows) if row[0] == line), None)
    if header is None:
        return Head(source, rows, None, 0)
    stack = stacked_rows([cells for _, cells in rows[header:]])
    own = naming_row(stack) if line is None else 0
    return Head(source, rows, header + own, sum(known[header : header + 1]), len(stack) - 1 - own)


def _first_rows(source: Source) -> list[Row]:
    rows: list[Row] = []
    size = 0
    try:
        for row in islice((row for row in source.rows() if _filled(row)), HEAD_ROWS):
            rows.append((row[0], row[1][: MOST_COLUMNS + 1]))  # enough to refuse it
            size += sum(map(len, row[1])) + len(row[1])
            if size > HEAD_CHARACTERS and len(rows) > 2:
                break
    except Refusal:
        # Quotes look stray under a wrong separator. Under the right one, this is raised again.
        pass
    return rows


def _likeliest_header(rows: list[Row], known: list[int]) -> int | None:
    """Of the rows above the data, the one with most usual names; else the fullest."""
    top = rows[:HEADER_WITHIN]
    # One dated row may be "Exported,2024-03-04". Three in a row are data.
    dated = [_dated(row) for row in top]
    data = next((i for i in range(len(top)) if all(dated[i : i + 3])), len(top))
    candidates = [
        index
        for index, row in enumerate(top)
        if not dated[index]
        and (index < data or known[index] > 1)
        and (known[index] or _has_words(row) or index + 1 == data < len(top))
    ]

    def merit(index: int) -> tuple[int, int, bool]:
        return known[index], _filled(rows[index]), index + 1 == data < len(top)

    if not candidates:
        return None
    # Where two downloads were joined, the header comes again, and the first one counts.
    best = list(map(clean, rows[max(candidates, key=merit)][1]))
    return next(index for index in candidates if list(map(clean, rows[index][1])) == best)


def _is_units(row: Row, below: list[Row]) -> bool:
    """No digit in it, and words where the rows below have dates or numbers."""
    if re.search(r"\d", "".join(row[1])):
        return False
    columns = zip(row[1], *(cells for _, cells in below), strict=False)
    if _dated(below[0]) or all(map(is_missing, map(clean, row[1]))):
        return True
    return any(
        not is_missing(clean(unit)) and all(map(number_readings, cells)) and all(cells)
        for unit, *cells in columns
    )


def _filled(row: Row) -> int:
    return sum(1 for cell in row[1] if cell.strip())


def _has_words(row: Row) -> bool:
    return _filled(row) > 1 and bool(re.search(r"[^\W\d]", "".join(row[1])))


def _dated(row: Row) -> bool:
    return any(map(looks_dated, row[1]))
