"""Each format as numbered rows of text: delimited text, JSON Lines and workbooks."""

import csv
import json
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from nightfleet_core.errors import Refusal
from nightfleet_core.tables.notes import cannot_read, listed, quoted
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.tables.text import LONGEST_LINE, lines, settle_encoding, unpacked
from nightfleet_core.tables.workbook_limits import MOST_ITEMS, check_workbook

if TYPE_CHECKING:
    from openpyxl import Workbook

MOST_COLUMNS = 5_000
MOST_SHEETS = 100

SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
OTHER_FORMATS = {
    rb"\xd0\xcf\x11\xe0": "an old .xls workbook, or one with a password",
    rb"(\xef\xbb\xbf|\xff\xfe)?\s*<\x00?[!?A-Za-z]": "a web page or XML, whatever its name says",
    rb"(\xef\xbb\xbf)?\s*(\[\s*[\[{]|\{\s*\n)": "one JSON document, not JSON Lines",
    rb"%PDF": "a PDF",
    rb"PAR1": "a Parquet file",
    rb"SQLite format": "an SQLite database",
    rb"BZh\d|\xfd7zXZ|7z\xbc\xaf|Rar!|\x28\xb5\x2f\xfd|\x1f\x8b": "an archive other than one gzip",
    rb"\x89PNG|\xff\xd8\xff|GIF8": "a picture",
}

COMMENT = re.compile(r"\s*($|#|//|```)")  # or a blank line
QUOTED_LINE = re.compile(r'"((?:[^"]++|"")++)"[,;\t]*')
TOP_LINES = 50

Row = tuple[int, list[str]]  # the line on which a row starts, and its cells


@dataclass(frozen=True)
class Source:
    """One way to read a file. `rows` starts from the top each time it is called."""

    description: str
    rows: Callable[[], Iterator[Row]]
    separator: str | None = None  # None unless it is delimited text
    sheet: str | None = None
    header_line: int | None = None


def sources(path: Path, options: ReadOptions) -> list[Source]:
    """The ways in which the file might be read: one for each separator, or for each sheet."""
    with unpacked(path) as file:
        start = file.read(4096)
    if start.startswith(b"PK\x03\x04"):
        return _sheets(path, options.sheet)
    for pattern, what in OTHER_FORMATS.items():
        if re.match(pattern, start):
            raise cannot_read(path, f"it is {what}. Save the table as CSV or .xlsx.")
    if len(re.findall(rb"[\x01-\x08\x0e-\x19]", start)) > len(start) / 20 and b"\n\0" not in start:
        raise cannot_read(path, "it holds binary data, not text. Export the table as CSV.")

    encoding = settle_encoding(path, options.encoding)
    first = next((line.strip() for line in lines(path, encoding) if not COMMENT.match(line)), "")
    if re.match(r'\{\s*"', first):
        rows = partial(_json_rows, path, encoding, _json_keys(path, encoding))
        return [Source(f"JSON Lines in {encoding}", rows, header_line=0)]
    readers = {"": _delimited_rows}
    if _has_quoted_lines(path, encoding):
        readers[", inside quotes around whole lines"] = _unquoted_rows
    return [
        Source(
            f"{encoding} text (--encoding) with {SEPARATORS.get(mark, quoted(mark))} (--separator)"
            + how,
            partial(read, path, encoding, mark),
            separator=mark,
        )
        for how, read in readers.items()
        for mark in _separators(path, options.separator, first)
    ]


def _separators(path: Path, given: str | None, first_line: str) -> str:
    if given is None:
        hint = re.fullmatch('"?sep=([^"])"?', first_line)
        return hint[1] if hint else "".join(SEPARATORS)
    mark = {"tab": "\t", "\\t": "\t", "space": " "}.get(given, given)
    if len(mark) != 1 or mark in '"\r\n':
        raise cannot_read(path, f"--separator is one character or 'tab', not {quoted(given)}.")
    return mark


def _has_quoted_lines(path: Path, encoding: str) -> bool:
    """A spreadsheet that opens a file with the wrong separator saves each line as one cell."""
    top = [line.strip() for line in islice(lines(path, encoding), TOP_LINES) if line.strip()]
    whole = [line for line in top if QUOTED_LINE.fullmatch(line)]
    # It may quote only the lines that hold quotes. A title or two in quotes are not that.
    return 2 * len(whole) >= len(top) or any('""' in line for line in whole)


def _delimited_rows(path: Path, encoding: str, separator: str) -> Iterator[Row]:
    return _parsed(path, lines(path, encoding), separator)


def _unquoted_rows(path: Path, encoding: str, separator: str) -> Iterator[Row]:
    def unquoted(line: str) -> str:
        whole = QUOTED_LINE.fullmatch(line.strip())
        return whole[1].replace('""', '"') + "\n" if whole else line

    return _parsed(path, map(unquoted, lines(path, encoding)), separator)


def _parsed(path: Path, text: Iterator[str], separator: str) -> Iterator[Row]:
    line, length = 1, 0

    def limited() -> Iterator[str]:
        """Line breaks inside quotes let one row run over any number of lines."""
        nonlocal length
        for part in text:
            if length > LONGEST_LINE:
                raise _too_long(path, line)
            length += len(part)
            yield part

    # Without `strict`, a stray quote would swallow the rows after it and say nothing.
    reader = csv.reader(limited(), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            yield line, cells
            line, length = reader.line_num + 1, 0
    except csv.Error as error:
        raise cannot_read(
            path,
            f'line {line} has a stray or unclosed quote ("), or a field of more than '
            f"{csv.field_size_limit():,} characters ({error}). Mend that line.",
        ) from None


def _too_long(path: Path, line: int) -> Refusal:
    cause = f"the row on line {line} has more than {LONGEST_LINE:,} characters. Is it a table?"
    return cannot_read(path, cause)


def _json_records(path: Path, encoding: str) -> Iterator[tuple[int, dict[str, object]]]:
    # Numbers stay as they were written, or a long id would be rounded.
    decoder = json.JSONDecoder(parse_int=str, parse_float=_with_point, parse_constant=str)
    for line, text in enumerate(lines(path, encoding), start=1):
        if COMMENT.match(text):
            continue
        try:
            record = decoder.decode(text)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            cause = f"line {line} is not one JSON object: {quoted(text.strip())}. Mend that line."
            raise cannot_read(path, cause)
        yield line, record


def _json_keys(path: Path, encoding: str) -> list[str]:
    keys: dict[str, object] = {}
    for line, record in _json_records(path, encoding):
        if record.keys() <= keys.keys():
            continue
        keys |= dict.fromkeys(record)
        if sum(map(len, keys)) > LONGEST_LINE:
            cause = f"by line {line} its keys have more than {LONGEST_LINE:,} characters."
            raise cannot_read(path, cause)
        if len(keys) > MOST_COLUMNS:
            raise cannot_read(path, f"by line {line} it has more than {MOST_COLUMNS:,} keys.")
    return list(keys)


def _json_rows(path: Path, encoding: str, keys: list[str]) -> Iterator[Row]:
    yield 0, list(keys)
    for line, record in _json_records(path, encoding):
        yield line, [_as_text(record.get(key)) for key in keys]


@contextmanager
def _workbook(path: Path, *, is_checked: bool = True) -> Iterator["Workbook"]:
    import openpyxl  # here, so that a device that reads only CSV never pays its memory

    warnings.filterwarnings("ignore", module="openpyxl")  # of styles, which are not read
    try:
        with path.open("rb") as file:
            if not is_checked:
                check_workbook(path, zipfile.ZipFile(file))
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
            with closing(book):
                yield book
    except Refusal:
        raise
    except Exception as error:  # openpyxl lets through whatever its parsers raise
        cause = f"the workbook is cut short or damaged ({error}). Save it again, or as CSV."
        raise cannot_read(path, cause) from None


def _sheets(path: Path, given: str | None) -> list[Source]:
    with _workbook(path, is_checked=False) as book:
        names = [sheet.title for sheet in book.worksheets]
    if given is not None and given not in names:
        raise cannot_read(path, f"it has no sheet {quoted(given)}, only {listed(names)}.")
    if given is None and not 0 < len(names) <= MOST_SHEETS:
        raise cannot_read(path, f"it has {len(names)} sheets. Choose one with --sheet NAME.")
    return [
        Source(f"the sheet {quoted(name)} (--sheet)", partial(_sheet_rows, path, name), sheet=name)
        for name in names
        if given in (None, name)
    ]


def _sheet_rows(path: Path, name: str) -> Iterator[Row]:
    with _workbook(path) as book:
        sheet = book[name]
        sheet.reset_dimensions()  # some writers state too few rows, and the rest would be lost
        for line, values in enumerate(sheet.iter_rows(values_only=True), start=1):
            cells = [_as_text(value) for value in values]
            # Many cells may share one long text, and a row may state any number as its own.
            if sum(map(len, cells)) > LONGEST_LINE:
                raise _too_long(path, line)
            if line > MOST_ITEMS:
                raise cannot_read(path, f"it has rows past {MOST_ITEMS:,}. Save it as CSV.")
            while cells and not cells[-1]:
                cells.pop()
            yield line, cells


def _as_text(value: object) -> str:
    match value:
        case None:
            return ""
        case datetime():
            rounded = value + timedelta(milliseconds=500)
            return rounded.isoformat(" ", "seconds").removesuffix(" 00:00:00")
        case time():
            return _as_text(datetime.combine(datetime.min, value) - datetime.min)
        case timedelta():
            minutes, seconds = divmod(round(value.total_seconds()), 60)
            return f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
        case float():
            return _with_point(f"{value:.15g}")
        case _:
            return str(value)


def _with_point(number: str) -> str:
    """A stored 1.234 is no thousand, and as 1.2340 it cannot be taken for one."""
    return number + "0" if re.fullmatch(r"-?\d+\.\d{3}", number) else number
