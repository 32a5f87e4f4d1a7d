"""Refuses a workbook that would fill the memory once unpacked, before it is loaded.

openpyxl streams a sheet's rows and the shared texts, but it holds each of them whole while it
reads it, keeps a trace of each, and holds all the rest of the workbook.
"""

import zipfile
from contextlib import suppress
from pathlib import Path
from typing import IO
from xml.parsers import expat

from nightfleet_core.errors import Refusal
from nightfleet_core.tables.notes import cannot_read

MOST_BYTES = 1 << 30  # once unpacked
MOST_HELD_BYTES = 64 << 20  # outside the rows of sheets
MOST_HELD_ELEMENTS = 500_000  # styles, merged cells, links and the like
MOST_ITEMS = 1 << 20  # rows of a sheet, which is Excel's own limit; twice as many shared texts
LARGEST_ITEM = 2 << 20  # bytes of XML
MOST_ITEM_ELEMENTS = 50_000  # ten for each column that a table may have
BLOCK = 1 << 16

SHEETS = "xl/worksheets/"
NEVER_LOADED = ("xl/calcChain.xml", "xl/pivotCache/pivotCacheRecords")


def check_workbook(path: Path, archive: zipfile.ZipFile) -> None:
    parts = archive.infolist()
    if not any(part.filename.startswith("xl/") for part in parts):
        raise cannot_read(path, "it is a zip archive, not an .xlsx. Unpack it, or save it as CSV.")
    size = sum(part.file_size for part in parts)
    held = sum(part.file_size for part in parts if not part.filename.startswith(SHEETS))
    if size > MOST_BYTES or held > MOST_HELD_BYTES:
        raise cannot_read(
            path,
            f"the workbook unpacks to {size >> 20} MiB, {held >> 20} of them outside its sheets. "
            f"The limits are {MOST_BYTES >> 20} and {MOST_HELD_BYTES >> 20}. Save it as CSV.",
        )
    meter = _Meter(path)
    for part in parts:
        if not part.filename.startswith(NEVER_LOADED):
            # A picture is no XML. Damaged XML stops openpyxl at the same place.
            with archive.open(part) as file, suppress(expat.ExpatError):
                meter.read(file, part.filename)


class _Meter:
    """Counts what openpyxl would hold. An item is a row or a shared text."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._held_bytes = self._held_elements = 0

    def read(self, file: IO[bytes], part: str) -> None:
        is_sheet, is_texts = part.startswith(SHEETS), "sharedstrings" in part.lower()
        self._item = "row" if is_sheet else "si" if is_texts else None
        self._most_items = MOST_ITEMS if is_sheet else 2 * MOST_ITEMS
        self._items = self._depth = self._item_bytes = self._item_elements = 0
        parser = expat.ParserCreate()
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.EntityDeclHandler = self._entity
        while block := file.read(BLOCK):
            items = self._items
            parser.Parse(block)
            self._item_bytes = self._item_bytes + len(block) if items == self._items else 0
            if items == self._items and not self._depth:
                self._held_bytes, self._item_bytes = self._held_bytes + len(block), 0
            self._check()

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        if self._depth:
            self._depth += 1
            self._item_elements += 1
            if self._item_elements > MOST_ITEM_ELEMENTS:
                raise self._refusal(f"a row or a text of more than {MOST_ITEM_ELEMENTS:,} parts")
        elif name.rpartition(":")[2] == self._item:
            self._depth, self._item_elements = 1, 0
            self._items += 1
        else:
            self._held_elements += 1

    def _end(self, name: str) -> None:
        if self._depth:
            self._depth -= 1

    def _entity(self, *declaration: object) -> None:
        raise self._refusal("XML entities, which can unpack to any size")

    def _check(self) -> None:
        if self._item_bytes > LARGEST_ITEM:
            raise self._refusal(f"a row or a text of more than {LARGEST_ITEM >> 20} MiB")
        if self._items > self._most_items:
            kind = "rows in a sheet" if self._item == "row" else "different texts"
            raise self._refusal(f"more than {self._most_items:,} {kind}")
        if self._held_elements > MOST_HELD_ELEMENTS or self._held_bytes > MOST_HELD_BYTES:
            raise self._refusal(
                f"more than {MOST_HELD_ELEMENTS:,} styles, links and the like, or more than "
                f"{MOST_HELD_BYTES >> 20} MiB of them"
            )

    def _refusal(self, what: str) -> Refusal:
        return cannot_read(self._path, f"the workbook has {what}. Save it as CSV.")
