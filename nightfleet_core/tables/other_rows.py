"""Tells rows of totals and remarks from rows of data."""

import re
from collections.abc import Callable
from itertools import zip_longest

from nightfleet_core.tables.cells import number_readings
from nightfleet_core.tables.column_names import clean, is_missing
from nightfleet_core.tables.dates import is_numeric_stamp, looks_dated

TOTALS = frozenset(
    spelling + colon
    for word in (
        *("total", "totals", "grand total", "subtotal", "sum", "summe", "gesamt", "totaal"),
        *("totale", "合计", "总计", "小计", "合計", "總計", "итого", "всего", "gesamtergebnis"),
        *("total général", "total general", "total records", "average", "mittelwert", "平均"),
    )
    for spelling in (word, word.title(), word.capitalize(), word.upper())
    for colon in ("", ":", "：")
)
SURNAMES = frozenset({"sum"})
RARE_SURNAMES = frozenset({"total", "summe"})
ROWS_COMPARED = 30


def is_total(cells: list[str], top: list[list[str]]) -> bool:
    """A row with a word for a total and no time, where `top` are the table's first rows."""
    if TOTALS.isdisjoint(map(clean, cells)) or any(map(looks_dated, cells)):
        return False
    plain = [row for row in top[:ROWS_COMPARED] if TOTALS.isdisjoint(map(clean, row))]
    columns = [list(map(clean, column)) for column in zip_longest(cells, *plain, fillvalue="")]
    place = next(index for index, column in enumerate(columns) if column[0] in TOTALS)
    word, *others = columns.pop(place)
    if others and not _mostly(others, _is_text):
        return True  # it stands where the other rows have a time or a number
    timed = [cell for cell, *usual in columns if _mostly(usual, _is_time)]
    if timed:
        return not all(map(is_numeric_stamp, timed))
    if not others:
        return not any(map(_is_time, cells))
    if place > 0 and word.lower() in SURNAMES | RARE_SURNAMES and _is_someone(columns):
        return False
    # With no time to go by, a person's row is as full as the others, and has more than sums.
    is_full = all(not is_missing(cell) for cell, *usual in columns if all(usual))
    has_more = place > 0 or any(_is_text(cell) for cell, *_ in columns)
    return not (word.lower() in SURNAMES and is_full and has_more)


def is_remark(cells: list[str]) -> bool:
    """A sentence alone on its row, such as "Source: city council" or a second title."""
    text = clean(cells[0])
    sentence = re.search("^[#`*共]|[:：]| .* ", text) and not looks_dated(text)
    return bool(sentence) and not "".join(cells[1:]).strip()


def _is_someone(columns: list[list[str]]) -> bool:
    """The row that heads these columns has an id of its own, and a word such as a gender."""
    ids, *rest = columns
    has_id = all(ids) and len(set(ids)) == len(ids)
    return has_id and any(_is_text(cell) for cell, *_ in rest)


def _is_time(cell: str) -> bool:
    # Five digits are more often an id or a count than a spreadsheet's day.
    return looks_dated(cell) or (len(cell) > 5 and is_numeric_stamp(cell))


def _is_text(cell: str) -> bool:
    return not (number_readings(cell) or looks_dated(cell))


def _mostly(cells: list[str], test: Callable[[str], bool]) -> bool:
    filled = [cell for cell in cells if cell]
    return 2 * sum(map(test, filled)) > len(filled)
