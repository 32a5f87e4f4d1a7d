"""A small packed file cannot fill the memory."""

import gzip
import io
import tracemalloc
import zipfile

import openpyxl
import pytest

from nightfleet_core.tables import sources, table, workbook_limits
from nightfleet_tasks.traffic.records.reading import sheet
from tests.tables.builders import counters, door, refusal, write

TOP = "person,time,door\n" + "7,2024-03-04 08:00,East\n" * 3
SHEET = "xl/worksheets/sheet1.xml"
CELL = '<c t="inlineStr"><is><t>{}</t></is></c>'


def packed(folder, text):
    return write(folder, gzip.compress(text.encode(), 1))


def workbook_with(folder, part, before, added):
    """A good workbook, with some XML added to one of its parts."""
    book, good, changed = openpyxl.Workbook(), io.BytesIO(), io.BytesIO()
    for line in TOP.splitlines():
        book.active.append(line.split(","))
    book.save(good)
    with zipfile.ZipFile(good) as old, zipfile.ZipFile(changed, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            xml = old.read(name).decode()
            new.writestr(name, xml.replace(before, added + before) if name == part else xml)
    return write(folder, changed.getvalue())


def test_a_row_over_many_lines_has_a_limit(tmp_path):
    path = packed(tmp_path, TOP + f'"{"x" * 100}\n",' * 20_000)
    assert "the row on line 5 has more than 1,048,576 characters" in refusal(door, path)


def test_the_keys_of_json_lines_have_a_limit(tmp_path):
    path = packed(tmp_path, "".join(f'{{"{n}{"k" * 400_000}": 1}}\n' for n in range(5)))
    assert "by line 3 its keys have more than" in refusal(door, path)


def test_padding_counts_towards_a_chunk(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "CHUNK_BYTES", 1 << 18)
    row = "7,2024-03-04 08:00,x".ljust(40_000) + "\n"
    path = packed(tmp_path, "person,time,x\n" + row * 1000)
    tracemalloc.start()
    events, _ = door(path, encoding="utf-8")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(events) == 1000
    assert peak < 20e6, "half of the unpacked file"


def test_stations_have_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(sheet, "MOST_STATIONS", 10)
    rows = "".join(f"{n},2024-03-04 08:00,5\n" for n in range(11))
    assert "more than 10 stations" in refusal(counters, packed(tmp_path, "site,time,in\n" + rows))


@pytest.mark.parametrize(
    ("part", "before", "added", "cause"),
    [
        (SHEET, "</sheetData>", f"<row>{CELL.format('x' * 3_000_000)}</row>", "more than 2 MiB"),
        (SHEET, "</sheetData>", f"<row>{CELL.format('x' * 30_000) * 40}</row>", "row on line 5"),
        (SHEET, "</sheetData>", f"<row>{'<c/>' * 60_000}</row>", "more than 50,000 parts"),
        (SHEET, "</sheetData>", "<row/>" * 2000, "more than 1,000 rows"),
        (SHEET, "</sheetData>", '<row r="4000000000"/>', "rows past 1,000"),
        (SHEET, "</worksheet>", "<x/>" * 2000, "styles, links and the like"),
        ("xl/styles.xml", "</cellXfs>", "<xf/>" * 2000, "styles, links and the like"),
        (SHEET, "<worksheet ", '<!DOCTYPE w [<!ENTITY a "b">]>', "XML entities"),
    ],
    ids=["cell", "row", "cells", "rows", "row number", "beside the rows", "styles", "entities"],
)
def test_what_a_workbook_holds_has_limits(tmp_path, monkeypatch, part, before, added, cause):
    monkeypatch.setattr(sources, "MOST_ITEMS", 1000)
    monkeypatch.setattr(workbook_limits, "MOST_ITEMS", 1000)
    monkeypatch.setattr(workbook_limits, "MOST_HELD_ELEMENTS", 1000)
    assert len(door(workbook_with(tmp_path, part, before, ""))[0]) == 3
    assert cause in refusal(door, workbook_with(tmp_path, part, before, added))
