"""Reads one cell as a label, an id or a number."""

import math
import re
import unicodedata

from nightfleet_core.tables.column_names import clean, is_missing

LONGEST_LABEL = 500  # characters

ROUNDED_ID = re.compile(r"\d([.,]\d+[eE]\+?|[eE]\+)\d+")
# One pattern for each decimal mark. A number that fits both and holds a mark can be either.
NUMBERS = {
    decimal: re.compile(
        rf"[+-]?(\d+|[1-9]\d{{0,2}}([{thousands} '\u2019]\d{{3}})+|(?=[{decimal}]\d))"
        rf"([{decimal}]\d*)?([eE][+-]?\d{{1,3}})?"
    )
    for decimal, thousands in (".,", ",.")
}


class BadCell(Exception):
    """A cell of a table that cannot be read.

    Its text follows the cell's value in a refusal: "which is not a number".
    """


def label(cell: str) -> str:
    if len(cell) > LONGEST_LABEL:
        raise BadCell(f"which is longer than {LONGEST_LABEL} characters")
    return clean(cell)


def identifier(cell: str) -> str:
    """Ids are text, so `007` stays `007`. What spreadsheets wrap around them comes off."""
    if cell.isascii() and cell.isalnum() and len(cell) <= LONGEST_LABEL:
        return cell
    text = label(cell).removeprefix("'")
    if wrapped := re.fullmatch('="(.*)"', text):
        text = wrapped[1]
    if ROUNDED_ID.fullmatch(text):
        raise BadCell(
            "an id that a spreadsheet has rounded, so that several may have become one. "
            "The column must be exported as text"
        )
    if whole := re.fullmatch(r"(\d+)([.,]0)?", text):
        return unicodedata.normalize("NFKC", whole[1])
    return text


def needed_identifier(cell: str) -> str:
    if text := identifier(cell):
        return text
    raise BadCell("which may not be blank")


def number_readings(cell: str) -> dict[str, float]:
    """A cell's value under each decimal mark that fits it: NaN if it says "missing"."""
    text = unicodedata.normalize("NFKC", clean(cell)).replace("\u2212", "-").removeprefix("'")
    if is_missing(text):
        return dict.fromkeys(NUMBERS, math.nan)
    readings = {
        decimal: float(re.sub(rf"[^\deE+\-{decimal}]", "", text).replace(",", "."))
        for decimal, pattern in NUMBERS.items()
        if pattern.fullmatch(text)
    }
    return {decimal: value for decimal, value in readings.items() if math.isfinite(value)}
