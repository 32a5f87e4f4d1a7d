"""Imports are listed and taken back, and a file that has not changed changes nothing."""

import gzip
import io
import json
import os
import shutil
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_agent.records import backup, changes
from edge_agent.records.changes import find_import
from edge_agent.records.ingesting import ingest
from edge_agent.records.payloads import MAX_PAYLOAD_BYTES, ingest_payloads
from edge_agent.records.watched_folder import WatchedFolder
from nightfleet_core.errors import Refusal
from nightfleet_core.tables.options import ReadOptions
from nightfleet_tasks.travel.task import Travel
from tests.records.homes import new_home
from tests.travel.builders import HEADER, day, random_trips, trip, write

REGISTER = ("village_id", "household_id", "age")


def held(home):
    with home.records(Travel) as db:
        return [
            sorted(db.execute(query).fetchall(), key=str)
            for query in (
                """SELECT village, household, time, name, leaving
                FROM events JOIN residents ON resident = residents.id
                JOIN names ON place = names.id""",
                "SELECT village, household, age FROM register",
                "SELECT * FROM days",
                "SELECT village, household FROM residents",
            )
        ]


def age(home):
    return held(home)[1][0][2]


def look(home, folder):
    watched = WatchedFolder(home, "travel", folder)
    assert [watched.look(ReadOptions()) for _ in range(2)] == [[], []]


def test_undo_takes_out_what_only_that_import_brought(agent, home, tmp_path):
    rows = [trip("ann", offset, 7) for offset in range(6)]
    first, second = write(tmp_path / "a.csv", rows[:4]), write(tmp_path / "b.csv", rows[2:])
    agent("ingest", "travel", first, second)
    listed = agent("imports")["imports"]
    assert [[each[key] for key in ("number", "task", "source", "added")] for each in listed] == [
        [1, "travel", str(first), 4],
        [2, "travel", str(second), 2],
    ]

    assert agent("undo", 1)["removed"] == 2
    assert "a.csv" in agent.said
    assert agent("status")["records"]["travel"]["counts"]["events"] == 4
    assert [each["number"] for each in agent("imports")["imports"]] == [2]
    for number, cause in ((1, "undone already"), (9, "no import 9")):
        with pytest.raises(Refusal, match=cause):
            agent("undo", number)
    assert agent("ingest", "travel", first)["files"][0]["number"] == 3


def test_undo_brings_back_what_a_correction_replaced(agent, home, tmp_path):
    for name, years in (("a.csv", 59), ("b.csv", 95)):
        agent("ingest", "travel", write(tmp_path / name, [("east", "ann", years)], REGISTER))
    assert (age(home), agent("undo", 2)["returned"], age(home)) == (95, 1, 59)


_EVENTS = st.tuples(st.sampled_from("ab"), st.integers(0, 2), st.sampled_from(["in", "out", ""]))
_ENTRIES = st.tuples(st.sampled_from("ab"), st.integers(30, 32))
_FILES = st.lists(_EVENTS, min_size=1, max_size=4) | st.lists(_ENTRIES, min_size=1, max_size=1)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(_FILES | st.integers(0, 9), min_size=2, max_size=9))
def test_any_imports_and_undos_equal_importing_what_is_left(tmp_path_factory, steps):
    folder = tmp_path_factory.mktemp("sequence")
    home, fresh, left = new_home(folder / "home"), new_home(folder / "fresh"), {}
    for place, step in enumerate(steps):
        if isinstance(step, list):
            path = folder / f"{place}.csv"
            if len(step[0]) == 2:
                write(path, [("east", *entry) for entry in step], REGISTER)
            else:
                rows = [(*trip(who, offset, 7), way) for who, offset, way in step]
                write(path, [*rows, (*trip("c", 0, 9), "out")], (*HEADER, "direction"))
            left[ingest(home, "travel", [path], ReadOptions())[0].number] = path
        elif left:
            del left[number := list(left)[step % len(left)]]
            changes.undoing(home, find_import(home, number)).make()
    ingest(fresh, "travel", list(left.values()), ReadOptions())
    assert held(home) == held(fresh)


def test_a_file_read_again_in_the_right_zone_counts_once(agent, home, tmp_path):
    rows = [(*row[:2], f"{row[2]}Z", row[3]) for row in random_trips(0)]
    file, right = write(tmp_path / "a.csv", rows), new_home(tmp_path / "right")
    ingest(right, "travel", [file], ReadOptions(timezone="Asia/Shanghai"))
    agent("ingest", "travel", file, "--timezone", "Europe/Berlin")
    wrong = held(home)

    [second] = agent("ingest", "travel", file, "--timezone", "Asia/Shanghai")["files"]
    assert "imported before" in second["notes"][-1]
    assert held(home) == held(right) != wrong
    assert agent("imports")["imports"][0]["read_again_in"] == 2

    agent("undo", 2)
    assert held(home) == wrong
    agent("ingest", "travel", file, "--timezone", "Asia/Shanghai")
    agent("undo", 1)
    assert held(home) == held(right)


def test_another_export_of_the_same_records_in_another_zone_is_noticed(agent, tmp_path):
    def export(name, hours):
        rows = [trip(f"home-{n}", n % 20, 5 + n / 13 + hours) for n in range(100)]
        return agent("ingest", "travel", write(tmp_path / name, rows))["cautions"]

    assert export("a.csv", 0) == []
    [caution] = export("b.csv", 8)
    assert "8 hours later" in caution
    assert caution in agent("status")["notices"]
    agent("undo", 1)
    assert agent("status")["notices"] == []


@pytest.mark.parametrize("event", ["touch", "copy", "restore", "grow", "by hand"])
def test_an_old_file_does_not_revert_a_later_correction(home, tmp_path, event):
    (inbox := tmp_path / "inbox").mkdir()
    old = write(inbox / "old.csv", [("east", "ann", 59)], REGISTER)
    look(home, inbox)
    correction = write(tmp_path / "new.csv", [("east", "ann", 60)], REGISTER)
    ingest(home, "travel", [correction], ReadOptions())

    if event == "restore":
        backup.back_up(home, tmp_path / "backup.tar.gz")
        home = backup.restore(tmp_path / "backup.tar.gz", tmp_path / "restored").home
    elif event == "copy":
        shutil.copy(old, inbox / "copy.csv")
    elif event == "grow":
        old.write_bytes(old.read_bytes() + b"east,bo,30\r\n")
    elif event == "by hand":
        ingest(home, "travel", [old, shutil.copy(old, tmp_path / "copy.csv")], ReadOptions())
    os.utime(old, (2e9, 2e9))
    look(home, inbox)

    assert (age(home), len(held(home)[1])) == (60, 1 + (event == "grow"))


def test_a_watched_folder_goes_by_age_and_leaves_out_what_was_undone(agent, home, tmp_path):
    (inbox := tmp_path / "inbox").mkdir()
    os.utime(write(inbox / "z.csv", [("east", "ann", 59)], REGISTER), (1e9, 1e9))
    later = write(inbox / "a.csv", [("east", "ann", 60)], REGISTER)
    look(home, inbox)
    assert age(home) == 60

    agent("undo", 2)
    os.utime(later, (2e9, 2e9))
    look(home, inbox)
    assert age(home) == 59


def test_a_live_feed_is_one_import_a_day(agent, home):
    for hour, feed in ((7, "the topic a"), (8, "the topic a"), (9, "the local API")):
        message = json.dumps(dict(zip(HEADER, trip("ann", 0, hour), strict=True)))
        ingest_payloads(home, "travel", [message.encode()], ReadOptions(), feed)
    listed = agent("imports")["imports"]
    assert [(each["source"], each["added"]) for each in listed] == [
        ("the topic a", 2),
        ("the local API", 1),
    ]
    assert agent("undo", 1)["removed"] == 2


def zipped(content):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", content)
    return packed.getvalue()


@pytest.mark.parametrize("task", ["travel", "traffic", "vision"])
@pytest.mark.parametrize("pack", [gzip.compress, zipped, lambda text: gzip.compress(zipped(text))])
def test_a_payloads_limit_counts_unpacked_bytes(home, task, pack):
    payload = pack(b"a,b\n" * (MAX_PAYLOAD_BYTES // 4 + 1))
    assert len(payload) < 10_000
    with pytest.raises(Refusal, match="Unpacked, it is over the limit of 4 MiB"):
        ingest_payloads(home, task, [payload], ReadOptions(), "the local API")


def test_a_small_packed_payload_goes_in(home, tmp_path):
    payload = gzip.compress(write(tmp_path / "a.csv", [trip("ann", 0, 7)]).read_bytes())
    assert ingest_payloads(home, "travel", [payload], ReadOptions(), "a feed")[0].added == 1
    with pytest.raises(Refusal, match="cut short"):
        ingest_payloads(home, "travel", [payload[:-9]], ReadOptions(), "a feed")


def test_remove_says_what_would_go_and_waits_for_a_yes(agent, home, tmp_path):
    rows = [trip("1", offset, 7, village=name) for offset in range(9) for name in ("east", "west")]
    agent("ingest", "travel", write(tmp_path / "a.csv", rows))
    period = ("remove", "travel", "--village", "west", "--from", day(2), "--to", day(4))

    with pytest.raises(Refusal, match="Nothing changed"):
        agent(*period)
    assert len(held(home)[0]) == 18
    assert agent(*period, "--yes")["removed"] == 3
    assert agent("remove", "travel", "--village", "west", "--yes")["removed"] == 6
    assert {row[0] for part in held(home) for row in part} == {"east"}
    for wrong, cause in ((("--village", "wets"), "no village"), (("--station", "a"), "no station")):
        with pytest.raises(Refusal, match=cause):
            agent("remove", "travel", *wrong, "--yes")
