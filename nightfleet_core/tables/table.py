"""A file as named columns, streamed in chunks."""

import re
import shlex
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import compress
from pathlib import Path
from typing import TypeVar

import numpy as np

from nightfleet_core.errors import Refusal
from nightfleet_core.tables.cells import BadCell
from nightfleet_core.tables.column_names import Roles, bare, clean, key
from nightfleet_core.tables.header import Head, read_head
from nightfleet_core.tables.notes import Notes, cannot_read, listed, quoted
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.tables.other_rows import TOTALS, is_remark, is_total
from nightfleet_core.tables.progress import on_lines
from nightfleet_core.tables.sources import MOST_COLUMNS, sources
from nightfleet_core.values import Array

CHUNK_BYTES = 4 << 20
CELL_BYTES = 64  # what Python spends on a cell beside its text

T = TypeVar("T")


@dataclass(frozen=True)
class RowChunk:
    """A run of a table's rows, held by column, with their line numbers."""

    lines: Array
    columns: list[list[str]]
    kept: Array  # a row's flag is cleared when it is left out

    def only_kept(self, values: list[T]) -> list[T]:
        return values if self.kept.all() else list(compress(values, self.kept.tolist()))


class Table:
    """A file of rows and columns, in any format that nightfleet reads.

    Opening one reads its top and settles the format, the encoding and the header.
    """

    def __init__(self, path: Path, options: ReadOptions, roles: Roles) -> None:
        self.path, self.options, self._roles = path, options, roles
        self.notes = Notes()
        self._given = self._given_columns()
        head = self._best_head()
        self.source = head.source
        self.has_header = head.header is not None
        self.names = head.names()
        if len(self.names) > MOST_COLUMNS:
            raise self.refusal(f"it has more than {MOST_COLUMNS:,} columns. Split it into parts.")
        self._keys = [key(bare(name)) for name in self.names]
        self._header = [] if head.header is None else head.rows[head.header][1]
        body = head.body()
        top = [cells for _, cells in body if not is_remark(cells)]
        self._top = [cells for cells in top if not is_total(cells, top)]
        self._samples: dict[int, list[str]] = {}
        # With no rows in the head, the rest is read all the same: it may hold a stray quote.
        self._first_line = body[0][0] if body else head.rows[-1][0] + 1
        if not self._top and next(self.scan(), None) is None:
            raise self.refusal(f"it has the header {listed(self.names)} but no rows.")
        self._note_head(head)

    def refusal(self, cause: str) -> Refusal:
        return cannot_read(self.path, cause)

    # Columns

    def given(self, role: str) -> list[int] | None:
        """The columns that `--column` gives a role. `ROLE=` says that there is none."""
        if role not in self._given:
            return None
        return [self._locate(role, name) for name in self._given[role] if name]

    def named(self, role: str, *, shares_with: str | None = None) -> list[int]:
        """The columns that have one of a role's usual names and no other role, best first."""
        usual = self._roles[role]
        others = (names for other, names in self._given.items() if other != shares_with)
        taken = {key(bare(name)) for names in others for name in names}
        found = [i for i, name in enumerate(self._keys) if name in usual and name not in taken]
        return sorted(found, key=lambda column: usual.index(self._keys[column]))

    def find(self, role: str, *, shares_with: str | None = None) -> int | None:
        columns = self.given(role)
        if columns is None:
            columns = self.named(role, shares_with=shares_with)
            # An export may have `Person ID` with nothing in it, beside `Card No`.
            columns = [column for column in columns if self.is_filled(column)] or columns
            columns = [c for c in columns if self.names[c] == self.names[columns[0]]]
        if len(columns) > 1:
            numbers = " and ".join(str(column + 1) for column in columns)
            raise self.refusal(
                f"columns {numbers} each claim to hold the {role}. "
                f"Choose one with --column {role}=NUMBER."
            )
        return columns[0] if columns else None

    def missing(self, role: str, usual_name: str | None = None) -> Refusal:
        found = f"Its columns are {listed(self.names)}" if self.has_header else "It has no header"
        return self.refusal(
            f"no column holds the {role} (a usual name is {usual_name or role}). {found}. "
            f"Name the right one with --column {role}=NAME, or give its number."
        )

    def sample(self, column: int) -> list[str]:
        """What a column holds in the first rows, without the blanks."""
        if column not in self._samples:
            cells = (clean(cells[column]) for cells in self._top if column < len(cells))
            self._samples[column] = [cell for cell in cells if cell]
        return self._samples[column]

    def note_columns(self, roles: dict[str, Sequence[int | None]]) -> None:
        used = {role: [c for c in columns if c is not None] for role, columns in roles.items()}
        parts = [f"{role} from {self.listed(columns)}" for role, columns in used.items() if columns]
        self.notes.say(f"Took {'; '.join(parts)} (--column).")
        taken = {column for columns in used.values() for column in columns}
        if others := [c for c, name in enumerate(self.names) if name and c not in taken]:
            self.notes.say(f"Columns not used: {self.listed(others)}.")

    def listed(self, columns: Sequence[int]) -> str:
        return listed(self.names[column] for column in columns)

    # Rows

    def chunks(self) -> Iterator[RowChunk]:
        """The rows of data. Those that are left out go into the notes."""
        return self._chunks(self.notes)

    def scan(self) -> Iterator[RowChunk]:
        """The same rows and no notes, for a choice that needs the whole column."""
        return self._chunks(Notes())

    def convert(self, chunk: RowChunk, column: int, read: Callable[[str], T], blank: T) -> list[T]:
        """Read each distinct cell once. A `BadCell` rejects its rows, which then hold `blank`."""
        cells = chunk.columns[column]
        values, faults = {}, {}
        for cell in dict.fromkeys(cells):
            try:
                values[cell] = read(cell)
            except BadCell as fault:
                values[cell], faults[cell] = blank, str(fault)
        if faults:
            for row in np.flatnonzero(chunk.kept).tolist():
                if cells[row] in faults:
                    self.reject(chunk, row, column, faults[cells[row]])
        return list(map(values.__getitem__, cells))

    def reject(self, chunk: RowChunk, row: int, column: int, fault: str) -> None:
        line, name = chunk.lines[row], quoted(self.names[column])
        cell = chunk.columns[column][row].strip()
        self._allow_skipping(f"line {line} has {quoted(cell)} in column {name}, {fault}")
        self.notes.at([line], f"Left out, as column {name} cannot be read")
        chunk.kept[row] = False

    def leave_out(self, chunk: RowChunk, rows: Array, why: str) -> None:
        self.notes.at(chunk.lines[rows & chunk.kept], f"Left out, {why}")
        chunk.kept[rows] = False

    def _allow_skipping(self, cause: str) -> None:
        if not self.options.skip_bad_rows:
            raise self.refusal(f"{cause}. Mend it, or leave such rows out with --skip-bad-rows.")

    def _chunks(self, notes: Notes) -> Iterator[RowChunk]:
        width = len(self.names)
        # Most rows need no second look, and these few cheap tests find the ones that do.
        suspect = TOTALS | set([cell for cell in self._header if cell.strip()][-1:])
        lines: list[int] = []
        flat: list[str] = []  # a list for each row would keep the garbage collector busy
        size = 0
        for line, cells in self.source.rows():
            padded = "".join(cells)
            text = padded.strip()
            if line < self._first_line or not text:
                continue
            usual = len(cells) == width and len(text) > len(cells[0]) and suspect.isdisjoint(cells)
            if usual or self._admit(line, cells, notes):
                lines.append(line)
                flat += cells
                size += len(padded) + CELL_BYTES * width
            if size > CHUNK_BYTES:
                on_lines.get()(self.path, line)
                yield _chunk(lines, flat, width)
                lines, flat, size = [], [], 0
        if lines:
            yield _chunk(lines, flat, width)

    def _admit(self, line: int, cells: list[str], notes: Notes) -> bool:
        """Whether an unusual row is data. If it is, give it the header's width."""
        width = len(self.names)
        if self._header and list(map(clean, cells)) == list(map(clean, self._header)):
            why = "a repeat of the header"
        elif is_total(cells, self._top):
            why = "a row of totals"
        elif is_remark(cells):
            why = "a remark"
        elif "".join(cells[width:]).strip():
            self._allow_skipping(
                f"line {line} has {len(cells)} fields, but the table has {width} columns: "
                f"{quoted((self.source.separator or ',').join(cells))}. "
                "A field that holds the separator needs quotes"
            )
            why = "a row with too many fields"
        else:
            if len(cells) < width and self.source.separator:
                notes.at([line], "Took the last fields of a short row as missing")
            cells[:] = (cells + [""] * width)[:width]
            return True
        notes.at([line], f"Left out, as {why}")
        return False

    # Opening

    def _best_head(self) -> Head:
        roles = (*self._roles.values(), *self._given.values())
        usual = _keys_of(tuple(name for names in roles for name in names))
        line = self.options.header_line
        heads = [read_head(s, usual, line) for s in sources(self.path, self.options)]
        best = max(heads, key=lambda head: head.fit)
        if not best.rows:
            deque(best.source.rows(), maxlen=0)  # raises the fault that ended the head, if one did
        if not any(clean(cell) for _, cells in best.rows for cell in cells):
            raise self.refusal("it is empty. Export it again.")
        if line and best.header is None:
            raise self.refusal(f"--header-line {line} is blank, or not among the first rows.")
        rivals = [
            h.source.sheet for h in heads if h.source.sheet and h.rows and h.known == best.known
        ]
        if len(rivals) > 1:
            raise self.refusal(
                f"the sheets {listed(rivals)} each hold a table. Choose one with --sheet NAME."
            )
        return best

    def _note_head(self, head: Head) -> None:
        header = None if head.header is None else head.rows[head.header][0]
        where = {None: ", with no header (--header-line)", 0: ""}.get(
            header, f", with the header on line {header} (--header-line)"
        )
        self.notes.say(f"Read {self.source.description}{where}.")
        above = [line for line, _ in head.rows if line < self._first_line and line != header]
        self.notes.at(above, "Left out, as a title, a row of units or more of the header")

    def _given_columns(self) -> dict[str, list[str]]:
        given: dict[str, list[str]] = {}
        for choice in self.options.column:
            role, equals, name = choice.partition("=")
            if not equals or role.strip() not in self._roles:
                raise self.refusal(
                    f"--column takes ROLE=NAME, not {quoted(choice)}. "
                    f"The roles are {', '.join(self._roles)}."
                )
            given.setdefault(role.strip(), []).append(clean(name))
        return given

    def _locate(self, role: str, name: str) -> int:
        for spell in (str, key):
            found = [i for i, other in enumerate(self.names) if spell(other) == spell(name)]
            if len(found) == 1:
                return found[0]
        if re.fullmatch("[0-9]{1,5}", name) and 1 <= int(name) <= len(self.names):
            return int(name) - 1
        raise self.refusal(
            f"--column {role}={shlex.quote(name)} does not name one column. "
            f"They are {listed(self.names)}, "
            "and can be given by number too."
        )

    def is_filled(self, column: int) -> bool:
        return bool(self.sample(column)) or any(
            "".join(chunk.columns[column]).strip() for chunk in self.scan()
        )


@lru_cache(16)  # or it is most of what a live message costs
def _keys_of(names: tuple[str, ...]) -> frozenset[str]:
    return frozenset(key(name) for name in names if key(name) and not name.isdigit())


def _chunk(lines: list[int], flat: list[str], width: int) -> RowChunk:
    columns = [flat[column::width] for column in range(width)]
    return RowChunk(np.array(lines), columns, np.ones(len(lines), bool))
