import csv
import gzip
import io
import json
import subprocess
import sys
import tracemalloc
import zipfile
from datetime import datetime, time

import openpyxl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from nightfleet_core.errors import Refusal
from nightfleet_core.tables import table, text, workbook_limits
from nightfleet_core.tables.options import ReadOptions
from nightfleet_tasks.travel.records.reading import DoorFile
from tests.tables.builders import counters, door, refusal, write

HEADER = "village_id,household_id,opened_time,opened_location\n"
ROWS = "1,007,2024-03-04 06:44:48,East\n2,12,2024-03-14 18:05:00,West\n"
CLEAN = HEADER + ROWS
EVENTS = [("1", "007", "2024-03-04 06:44:48", "East"), ("2", "12", "2024-03-14 18:05:00", "West")]


def workbook(folder, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(folder / "book.xlsx")
    return folder / "book.xlsx"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.encode("utf-16-le"),
        gzip.compress(CLEAN.encode(), mtime=0),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";") + ";;;\n;;;\n",
        CLEAN.replace(",", " | "),
        CLEAN.replace("\n", ",\n"),
        "".join(f'"{line}"\n' for line in CLEAN.splitlines()),
        "".join(f'"{line}",,\n' for line in CLEAN.replace(",", ";").splitlines()),
        HEADER + '"1,""007"",2024-03-04 06:44:48,East"\n' + ROWS.splitlines()[1],
        '"Doors: east, west, and so, on"\n' + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Door report\nExported,2024-04-01\nTime,12:00\n\n" + CLEAN + "Total,2,,\nSource: gate\n",
        "Village ID,HOUSEHOLD ID,Opened time (local),OpenedLocation\n" + ROWS,
        HEADER + "id,id,local,name\n" + ROWS,
        HEADER + ROWS.replace("East\n", "East\n\ufeff" + HEADER),
        "".join(
            json.dumps(dict(zip(HEADER.strip().split(","), event, strict=True))) + "\n"
            for event in EVENTS
        ),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, content):
    assert door(write(tmp_path, content))[0] == EVENTS


@pytest.mark.parametrize(
    ("place", "encoding"),
    [
        ("东门", "gbk"),
        ("车站", "gbk"),
        ("Süd", "cp1252"),
        ("Côte Ouest", "latin-1"),
        ("Größe", "cp1252"),
        ("Gate – North", "cp1252"),
        ("Süd", "utf-8"),
        ("𠮷野家", "gb18030"),
        ("东门", "utf-16-le"),
    ],
)
@pytest.mark.parametrize("line_end", ["\n", "\r", ""])
def test_an_encoding_is_known_by_its_letters_even_far_down_the_file(
    tmp_path, monkeypatch, place, encoding, line_end
):
    monkeypatch.setattr(text, "LONGEST_LINE", 1001)  # so that the file has many blocks
    content = (HEADER + ROWS * 400).replace("\n", line_end or "\n")
    content += f"1,7,2024-03-15 08:00,{place}{line_end}"
    assert door(write(tmp_path, content, encoding))[0][-1][3] == place


@pytest.mark.parametrize(("place", "encoding"), [("{}号门", "gbk"), ("东门{}", "utf-8")])
@pytest.mark.parametrize("separator", ",|")
def test_a_few_letters_among_many_digits_are_spelled_right(
    tmp_path, monkeypatch, place, encoding, separator
):
    monkeypatch.setattr(text, "LONGEST_LINE", 1001)  # blocks then end inside characters
    places = [place.format(n % 9) for n in range(300)]
    rows = "".join(f"1,{n},2024-03-15 08:00,{name}\n" for n, name in enumerate(places))
    path = write(tmp_path, (HEADER + rows).replace(",", separator), encoding)
    assert [event[3] for event in door(path)[0]] == places


@pytest.mark.parametrize(
    ("place", "encoding", "script"),
    [
        ("Ворота", "cp1251", "Cyrillic"),
        ("Главный вход", "cp1251", "Cyrillic"),
        ("にしもんまえ", "cp932", "Japanese"),
        ("정문", "cp949", "Korean"),
    ],
)
def test_other_scripts_are_asked_about_and_never_garbled(tmp_path, place, encoding, script):
    path = write(tmp_path, CLEAN.replace("West", place), encoding)
    assert f"look {script}. If they are, add --encoding {encoding}." in refusal(door, path)
    assert door(path, encoding=encoding)[0][1][3] == place


@pytest.mark.parametrize("place", ["Café", "José", "Thé", "Città", "Porte à gauche", "Marché"])
def test_one_western_word_that_ends_in_an_accent_is_enough(tmp_path, place):
    assert door(write(tmp_path, CLEAN.replace("West", place), "cp1252"))[0][1][3] == place


def test_a_file_that_changes_its_encoding_far_down_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "LONGEST_LINE", 1001)
    rows = ROWS.replace("West", "Süd") * 100
    path = write(tmp_path, (HEADER + rows).encode() + rows.encode("cp1252"))
    assert "line 203 is not utf-8" in refusal(door, path)


def test_the_detector_is_not_loaded_for_settings_or_for_a_given_encoding(tmp_path):
    (settings := tmp_path / "mapping.toml").write_text('encoding = "utf-8" # Süd', "utf-16")
    script = (
        "import sys; from pathlib import Path\n"
        "from nightfleet_core.tables import options, table\n"
        "table.Table(Path(sys.argv[1]), options.read_mapping(Path(sys.argv[2])), {})\n"
        "assert 'chardet' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, write(tmp_path, CLEAN), settings], check=True)


def test_a_workbook_gives_its_dates_and_numbers_as_they_are_shown(tmp_path):
    rows = [["Station", "Date", "Time", "Count"], [5.0, datetime(2024, 3, 4), time(7, 15), 1.234]]
    path = workbook(tmp_path, About=[["Made by the city"]], Counts=rows)
    assert counters(path)[0] == {("5", "2024-03-04 07:15:00", "count"): 1.234}


def test_a_workbook_with_two_tables_asks_which(tmp_path):
    march, april = ([["person", "time"], [7, datetime(2024, month, 4, 8)]] for month in (3, 4))
    path = workbook(tmp_path, March=march, April=april)
    assert '"March", "April" each hold a table' in refusal(door, path)
    assert door(path, sheet="April")[0] == [("", "7", "2024-04-04 08:00:00", "")]


def zipped(name, content):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as files:
        files.writestr(zipfile.ZipInfo(name), content)
    return archive.getvalue()


REFUSED = {
    "it is empty": " \n\n",
    "but no rows": HEADER + ",,,\n",
    "cut short": gzip.compress(CLEAN.encode())[:-9],
    "a web page": "<html><table><tr><td>1</td></tr></table></html>",
    "an old .xls": b"\xd0\xcf\x11\xe0\xa1\xb1",
    "a zip archive": zipped("doors.csv", CLEAN),
    "workbook is cut short or damaged": zipped("xl/workbook.xml", "<"),
    "binary data": bytes(range(1, 9)) * 20,
    "line 2 is not one JSON object": '{"person": 1}\n{"person": \n',
    "line 4 has a stray or unclosed quote": CLEAN + '1,7,2024-03-15 08:00,"East\n' + ROWS,
    "line 4 has 5 fields": CLEAN + "1,7,2024-03-15 08:00,East, upper\n",
    "line 4 has more than 1,048,576 characters": CLEAN + "x" * (text.LONGEST_LINE + 1),
    "more than 131,072 characters": CLEAN + "1,7,2024-03-15 08:00," + "x" * 200_000,
    "longer than 500 characters": CLEAN + "1,7,2024-03-15 08:00," + "x" * 501,
    "more than 5,000 columns": "person,time" + ",x" * 5000 + "\n7,2024-03-15 08:00\n",
    "--column household=NAME": CLEAN.replace("household_id", "Wohnung"),
    "--column time=NAME": "household_id,opened_location\n7,East\n",
    "--column household=NUMBER": "person,time,person\n1,2024-03-15 08:00,2\n",
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_refusal_names_its_cause(tmp_path, cause):
    assert cause in refusal(door, write(tmp_path, REFUSED[cause]))


def test_a_path_that_is_no_file_is_refused(tmp_path):
    assert "a folder" in refusal(door, tmp_path)
    assert "no such file" in refusal(door, tmp_path / "absent.csv")


def test_the_limits_hold_for_the_unpacked_size(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "MOST_BYTES", 10_000)
    monkeypatch.setattr(workbook_limits, "MOST_BYTES", 10_000)
    packed = write(tmp_path, gzip.compress((HEADER + ROWS * 500).encode()))
    assert "holds more than" in refusal(door, packed)
    assert "unpacks to" in refusal(door, workbook(tmp_path, Doors=[["person", "time"]] * 500))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"encoding": "rot13"}, "--encoding"),
        ({"separator": ";;"}, "--separator"),
        ({"timezone": "../Mars"}, "--timezone"),
        ({"header_line": 40}, "--header-line 40"),
        ({"column": ("colour=x",)}, "The roles are household"),
        ({"column": ("place=Tür",)}, "place='Tür' does not name one column"),
    ],
)
def test_a_wrong_option_is_refused_by_name(tmp_path, options, cause):
    assert cause in refusal(door, write(tmp_path, CLEAN), **options)


def test_options_overrule_the_guesses(tmp_path):
    path = write(tmp_path, "Wer~Wann~Ort~door\n7~2024-03-04 08:00~Nord~x\n")
    options = {"separator": "~", "header_line": 1, "column": ("household=wer", "place=3")}
    assert door(path, **options)[0] == [("", "7", "2024-03-04 08:00:00", "Nord")]


def test_line_numbers_count_blank_lines_and_breaks_inside_quotes(tmp_path):
    path = write(tmp_path, HEADER + '1,7,2024-03-04 08:00,"East\ngate"\n\n1,7,soon,East\n' + ROWS)
    assert 'line 5 has "soon" in column "opened_time"' in refusal(door, path)
    events, notes = door(path, skip_bad_rows=True)
    assert events[1:] == EVENTS
    assert 'column "opened_time" cannot be read: line 5.' in notes


def test_memory_does_not_grow_with_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "CHUNK_BYTES", 1 << 18)
    monkeypatch.setattr(text, "LONGEST_LINE", 1 << 14)

    def peak(rows):
        path = write(tmp_path, HEADER + ROWS * (rows // 2))
        tracemalloc.start()
        assert sum(len(e.time) for e in DoorFile(path, ReadOptions()).events()) == rows
        highest = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return highest

    assert peak(20_000) < 1.2 * peak(5_000)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    places=st.lists(st.from_regex(r'[A-Zé东][a-z,;|"东]{0,6}[0-9]', fullmatch=True), min_size=1),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_what_a_csv_writer_wrote_is_what_is_read(
    tmp_path_factory, places, separator, quoting, encoding
):
    events = [("1", str(n), "2024-03-04 08:00:00", place) for n, place in enumerate(places)]
    content = io.StringIO()
    writer = csv.writer(content, delimiter=separator, quoting=quoting)
    writer.writerows([HEADER.strip().split(","), *events])
    assert door(write(tmp_path_factory.getbasetemp(), content.getvalue(), encoding))[0] == events


COUNTS = (
    "Station,Date,Hour,In,Out\nA,13/03/2024,7,1.234,5\nA,13/03/2024,8,20,6\nB,14/03/2024,7,3,\n"
)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    case=st.sampled_from([(door, CLEAN), (counters, COUNTS)]),
    edits=st.lists(
        st.tuples(
            st.integers(0, 120), st.integers(0, 12), st.text('09,;:./-"\n eZ\0年', max_size=5)
        ),
        max_size=4,
    ),
    skip=st.booleans(),
)
@example(case=(door, CLEAN), edits=[(71, 12, "")], skip=True)
def test_a_damaged_file_is_read_or_refused_but_never_crashes(tmp_path_factory, case, edits, skip):
    read, content = case
    for start, length, new in edits:
        content = content[:start] + new + content[start + length :]
    try:
        assert read(write(tmp_path_factory.getbasetemp(), content), skip_bad_rows=skip)[0]
    except Refusal as error:
        assert str(error).startswith("Cannot read")
