"""The unit that a file gives each column, checked against those of the rows that are held."""

import math
import re
import shlex
import unicodedata
from collections.abc import Mapping
from itertools import takewhile

from sqlite_utils import Database

from nightfleet_core.records.imports import STANDS
from nightfleet_core.tables.cells import number_readings
from nightfleet_core.tables.column_names import BRACKETED, clean, is_missing, key
from nightfleet_core.tables.notes import listed, quoted
from nightfleet_core.tables.table import Table
from nightfleet_tasks.table.records.store import LARGEST, Columns

_PREFIXES = {"G": 1e9, "M": 1e6, "k": 1e3, "K": 1e3, "h": 100, "": 1, "c": 0.01, "m": 1e-3}
_PREFIXED = re.compile("([GMkKhcm]?)((?i:wh?|va?|a|pa|bar|hz|j|g|l)|m|s)((?:/.*)?)")
_LONGEST_UNIT = 20  # characters, in a row of units


class Units:
    """Holds the units of a file's columns against those that the device remembers."""

    def __init__(self, table: Table, columns: Columns, places: Mapping[str, int]) -> None:
        self._table, self._columns, self._places = table, columns, places
        self._given = dict(map(self._scale, table.options.scale))
        self.factors = [self._given.get(name, 1.0) for name in columns.measured]

    def admit(self, db: Database, import_: int, first_line: int) -> None:
        """Remember this file's units, or refuse one that differs and is not converted."""
        under = self._row_of_units(first_line)
        for name, factor in zip(self._columns.measured, self.factors, strict=True):
            place = self._places[name]
            unit = _in_header(self._table.names[place], name) or under.get(place)
            if is_scaled := name in self._given:
                self._table.notes.say(f"Multiplied {name} by {factor:g} (--scale).")
            if unit:
                (self._check_factor if is_scaled else self._check_unit)(db, name, unit)
                row = (self._columns.mark, name, import_, unit, factor, is_scaled)
                db.conn.execute("INSERT OR IGNORE INTO units VALUES (?,?,?,?,?,?)", row)

    def _held(self, db: Database, name: str, where: str = "1") -> list[tuple[str, float]]:
        """The units in which the held rows came, each with the factor that converted it."""
        query = f"""SELECT unit, factor FROM units JOIN _imports ON id = import
            WHERE columns = ? AND name = ? AND {STANDS} AND {where}
            GROUP BY 1, 2 ORDER BY factor != 1, max(import) DESC"""
        return list(db.execute(query, [self._columns.mark, name]))

    def _check_factor(self, db: Database, name: str, unit: str) -> None:
        """A saved mapping goes on giving its factor after a feed has changed its unit."""
        header, factor = self._table.names[self._places[name]], self._given[name]
        meant = [other for other, its in self._held(db, name, "is_scaled") if its == factor]
        named = {clean(choice.rpartition("=")[0]) for choice in self._table.options.scale}
        is_for_this_header = header in named
        if meant and not is_for_this_header and 1 not in (_ratio(unit, each) for each in meant):
            raise self._table.refusal(
                f"it gives {name} in {quoted(unit)}, and --scale {shlex.quote(name)}={factor:g} "
                f"was given for {quoted(meant[0])} before. Has the unit changed? Then change the "
                "factor. If it is right for both, say so once with "
                f"--scale {shlex.quote(f'{header}={factor:g}')}."
            )

    def _check_unit(self, db: Database, name: str, unit: str) -> None:
        held = self._held(db, name)
        needed = [ratio * factor for other, factor in held if (ratio := _ratio(unit, other))]
        if not held or any(math.isclose(factor, 1) for factor in needed):
            return
        other, factor = held[0]
        quoted_choice = shlex.quote(f"{name}={needed[0]:g}" if needed else f"{name}=FACTOR")
        raise self._table.refusal(
            f"it gives {name} in {quoted(unit)}, and the rows on this device have it in "
            f"{quoted(other)}{'' if factor == 1 else f' times {factor:g}'}. Has the unit changed? "
            f"Then convert it with --scale {quoted_choice}. "
            f"If only the header has, say so with --scale {shlex.quote(name)}=1."
        )

    def _scale(self, choice: str) -> tuple[str, float]:
        given, _, text = choice.rpartition("=")
        measured = self._columns.measured
        spellings = {key(self._table.names[self._places[name]]): name for name in measured}
        name = (spellings | {key(name): name for name in measured}).get(key(given))
        try:
            factor = float(text)
        except ValueError:
            factor = math.nan
        if name is None or not 1 / LARGEST <= abs(factor) <= LARGEST:
            raise self._table.refusal(
                f"--scale takes NAME=FACTOR, such as {measured[-1]}=0.001, not {quoted(choice)}. "
                f"The names are {listed(measured)}, and a factor's size is from "
                f"{1 / LARGEST:g} to {LARGEST:g}."
            )
        return name, factor

    def _row_of_units(self, first_line: int) -> dict[int, str]:
        """The cells between the header and the first row of data, by their column."""
        table, units = self._table, dict[int, str]()
        above = list(takewhile(lambda row: row[0] < first_line, table.source.rows()))
        for _, row in reversed(above):
            cells = {at: clean(row[at]) for at in self._places.values() if at < len(row)}
            if any(cell == table.names[at] for at, cell in cells.items()):
                return units
            units = {
                at: cell.strip("()[]")
                for at, cell in cells.items()
                if not (is_missing(cell) or number_readings(cell) or len(cell) > _LONGEST_UNIT)
            } or units
        return {}


def _in_header(header: str, name: str) -> str:
    """What `Power (kW)`, or `power_kW` by way of `--column`, has beside its name."""
    if bracketed := BRACKETED.findall(header):
        return " ".join(part[1:-1].strip() for part in bracketed)
    after = re.fullmatch(f"{re.escape(name).replace('_', '.')}[ _/,]+(?:in )?(.+)", header, re.I)
    return after[1] if after else ""


def _ratio(unit: str, other: str) -> float | None:
    """How many of the other make one of this unit, if their names tell."""
    spelled = [re.sub(r"[\s°^]|deg", "", unicodedata.normalize("NFKC", u)) for u in (unit, other)]
    ours, theirs = map(_PREFIXED.fullmatch, spelled)
    if ours and theirs and (ours[2] + ours[3]).lower() == (theirs[2] + theirs[3]).lower():
        return _PREFIXES[ours[1]] / _PREFIXES[theirs[1]]
    return 1 if spelled[0].casefold() == spelled[1].casefold() else None
