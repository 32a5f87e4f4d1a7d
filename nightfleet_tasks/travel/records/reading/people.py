"""Reads the cells that tell of a person: an id, a gender, an age and a birth."""

import re
from datetime import date, timedelta
from functools import lru_cache
from typing import Literal

import numpy as np

from nightfleet_core.tables import dates
from nightfleet_core.tables.cells import BadCell, identifier, label, number_readings
from nightfleet_core.tables.column_names import is_missing, key, names
from nightfleet_core.tables.notes import quoted
from nightfleet_core.tables.table import Table

Gender = Literal["F", "M"]

OLDEST = 125
GENDERS: dict[str, Gender | None] = {
    **dict.fromkeys(names("f female woman w weiblich femme mujer femenino 女 女性"), "F"),
    **dict.fromkeys(names("m male man männlich homme hombre masculino 男 男性"), "M"),
    **dict.fromkeys(names("unknown u x d other diverse divers non_binary 其他 保密 不详"), None),
}


@lru_cache(maxsize=1 << 15)  # the same households come in every chunk
def person(cell: str) -> str:
    text = identifier(cell)
    return "" if is_missing(text) else text


def gender_codes(table: Table) -> dict[str, Gender | None]:
    codes = dict(GENDERS)
    for choice in table.options.gender_code:
        code, _, meaning = choice.partition("=")
        if key(meaning) not in GENDERS:
            raise table.refusal(
                f"--gender-code takes CODE=F, CODE=M or CODE=unknown, not {quoted(choice)}."
            )
        codes[key(code)] = GENDERS[key(meaning)]
    return codes


def gender(codes: dict[str, Gender | None], cell: str) -> Gender | None:
    text = identifier(cell)
    if is_missing(text):
        return None
    if key(text) not in codes:
        raise BadCell(
            "a gender that is not known. Say what each code means, as in "
            "--gender-code 1=M --gender-code 2=F --gender-code 0=unknown"
        )
    return codes[key(text)]


def age(cell: str) -> int | None:
    readings = number_readings(re.sub(r"(?<=\d) ?(岁|years?|yrs?)$", "", label(cell)))
    years = min(readings.values(), default=np.inf)
    if years > OLDEST:
        raise BadCell(f"which is not an age from 0 to {OLDEST}")
    return int(years) if years >= 0 else None


def birth_year(cell: str) -> int | None:
    """Only the year is needed, so the order of day and month does not matter."""
    text = dates.normal(identifier(cell))
    if is_missing(text):
        return None
    this_year = date.today().year
    if re.fullmatch(r"\d{5}", text):
        year = (date(1899, 12, 30) + timedelta(int(text))).year
    elif found := re.search(r"(?<!\d)(\d{4})(\d\d|\d{4})?(?!\d)", text):
        year = int(found[1])
    elif dates.looks_dated(text):
        first, _, last = dates.date_parts(dates.split(text)[0])
        short = first if first.isdecimal() and int(first) > 31 else last
        year = this_year - (this_year - int(short)) % 100
    else:
        year = 0
    if not 1900 <= year <= this_year:
        raise BadCell("which is not a date or year of birth")
    return year
