"""Names the columns where a header takes several rows."""

import re
from collections import Counter
from itertools import zip_longest

from nightfleet_core.tables.cells import number_readings
from nightfleet_core.tables.column_names import bare, clean, is_missing, names, words
from nightfleet_core.tables.dates import looks_dated

MOST_ROWS = 12
# A row such as `Flow Name,Mill IN,Mill OUT` is labelled above the dates, by one of these.
NAMING = names("name title bezeichnung nom nombre")
LABELS = NAMING + names(
    "id identifier identifiant number no nr code serial type mode direction richtung channel lane "
    "site station sensor flow unit units einheit description latitude longitude zone timezone "
    "granularity interval 名称 编号 方向 单位 类型"
)

Cells = list[str]


def stacked_rows(rows: list[Cells]) -> list[Cells]:
    """The first row, and those under it that still describe the columns of dated rows."""
    start = next((i for i, row in enumerate(rows[:MOST_ROWS]) if any(map(looks_dated, row))), 0)
    data = rows[start]

    def describes(row: Cells) -> bool:
        pairs = [(clean(cell), below) for cell, below in zip(row, data, strict=False)]
        over_dates = [cell for cell, below in pairs if looks_dated(below)]
        over_numbers = [cell for cell, below in pairs if below.strip() and number_readings(below)]
        if over_dates and _label(over_dates[0]) in LABELS:
            return True
        has_words = any(map(_is_worded, over_numbers))
        return has_words and not any(cell and number_readings(cell) for cell in over_numbers)

    return rows[: 1 + max((i for i in range(1, start) if describes(rows[i])), default=0)]


def naming_row(stack: list[Cells]) -> int:
    """Of rows that each have a label, the last to give every column a name of its own."""
    for index, (label, *cells) in reversed(list(enumerate(stack))):
        own = [clean(cell) for cell in cells if clean(cell)]
        is_full = len(own) >= max(sum(bool(clean(cell)) for cell in row[1:]) for row in stack)
        if _label(label) in NAMING and is_full and len(set(own)) == len(own):
            return index
    return 0


def joined_names(above: list[Cells], stack: list[Cells], data: list[Cells]) -> list[str]:
    """Tell `In, Out, In, Out` apart by the merged cells above, and a merged cell by those below."""
    header, *lower = ([clean(cell) for cell in row] for row in stack)
    # Words tell columns apart better than ids do.
    for row in sorted(lower, key=lambda row: any(cell.isdecimal() for cell in row)):
        header = _over(header, row, data)
    for row in reversed(above[-MOST_ROWS:]):
        filled = [name for name in header if name]
        if len(header) > 1 and not any(header[1:]):  # `Time` has a row to itself
            header = [header[0], *map(clean, (row + [""] * len(header))[1 : len(header)])]
        elif len(set(filled)) < len(filled):
            header = _under(header, row)
    return header


def _over(groups: list[str], parts: list[str], data: list[Cells]) -> list[str]:
    spread: list[str] = []
    pairs = list(zip_longest(groups, parts, fillvalue=""))
    for index, (group, part) in enumerate(pairs):
        is_merged = index > 1 and part and any("".join(row[index : index + 1]) for row in data)
        spread.append(group or (spread[-1] if is_merged else ""))
    repeats = Counter(spread)
    return [
        group if group and repeats[group] == 1 else _both(group, part)
        for group, (_, part) in zip(spread, pairs, strict=True)
    ]


def _both(group: str, part: str) -> str:
    return part if f" {group} " in f" {part} " else f"{group} {part}".strip()


def _under(parts: list[str], groups: Cells) -> list[str]:
    joined, group = [], ""
    repeats = Counter(parts)
    for index, name in enumerate(parts):
        group = (clean(groups[index]) if index < len(groups) else "") or group
        joined.append(f"{group} {name}".strip() if name and repeats[name] > 1 else name)
    return joined


def _label(cell: str) -> str:
    return "".join(words(bare(cell))[-1:])


def _is_worded(cell: str) -> bool:
    return not is_missing(cell) and bool(re.search(r"[^\W\d]", cell)) and not number_readings(cell)
