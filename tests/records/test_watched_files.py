"""What was taken back stays out when a watched file grows, and a new reading replaces the old."""

import os
from typing import NamedTuple

import pytest

from edge_agent.records.watched_folder import WatchedFolder
from nightfleet_core.plugins import find_task
from nightfleet_core.records import imports
from nightfleet_core.tables.options import ReadOptions


class Log(NamedTuple):
    task: str
    header: str
    line: str
    table: str


DOORS = Log("travel", "household_id,opened_time", "{n},2025-03-01T08:{n:02}:00", "events")
COUNTS = Log("traffic", "station_id,time,in", "s{odd},2025-03-01T{n:02}:00,1{n}", "readings")
ROWS = Log("logged", "time,flow,head,power", "2025-03-01T{n:02}:00,2{n},30,{n}.5", "rows")
KEYLESS = Log("logged", "flow,head,power", "2{n},30,{n}.5", "rows")
DAILY = Log("logged", "date,flow,head,power", "2025-03-01,2{n},30,{n}.5", "rows")
UTC_DOORS = DOORS._replace(line=f"{DOORS.line}Z")
UTC_COUNTS = COUNTS._replace(line=COUNTS.line.replace(":00,", ":00Z,"))
EVERY_LOG = pytest.mark.parametrize("log", [DOORS, COUNTS, ROWS, KEYLESS, DAILY])


@pytest.fixture(autouse=True)
def table_task(tmp_path, monkeypatch):
    (info := tmp_path / "site/logged-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: logged\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[nightfleet.tasks]\nlogged = tests.own_task.tables:Logged\n"
    )
    monkeypatch.syspath_prepend(info.parent)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "inbox").mkdir()
    return tmp_path / "inbox/log.csv"


def write(path, log, count):
    lines = [log.line.format(n=n, odd=n % 2) for n in range(count)]
    path.write_text("\n".join([log.header, *lines]) + "\n")
    return path


def watch(home, log, path, count, **options):
    """Let the file have that many lines, and return how many records the device then holds."""
    folder = WatchedFolder(home, log.task, write(path, log, count).parent)
    assert [folder.look(ReadOptions(**options)) for _ in range(2)] == [[], []]
    return held(home, log)


def held(home, log):
    with home.records(find_task(log.task)) as db:
        return db[log.table].count


def next_day(monkeypatch):
    monkeypatch.setattr(imports, "_now", lambda: "2099-01-01T12:00:00+00:00")


@EVERY_LOG
@pytest.mark.parametrize("how", ["undo", "remove"])
def test_only_an_import_by_hand_restores_what_was_taken_back(
    agent, home, path, monkeypatch, log, how
):
    watch(home, log, path, 1)
    agent(how, *([1] if how == "undo" else [log.task]), "--yes")
    assert [watch(home, log, path, count) for count in (8, 9)] == [7, 8]
    next_day(monkeypatch)
    assert watch(home, log, path.with_name("rotated.csv"), 10) == 9

    agent("ingest", log.task, path)
    assert held(home, log) == 10


def test_a_removed_station_gets_only_its_new_readings(agent, home, path):
    watch(home, COUNTS, path, 10)
    agent("remove", "traffic", "--station", "s1", "--yes")
    assert watch(home, COUNTS, path, 11) == 6
    assert agent("status")["records"]["traffic"]["counts"]["stations"] == 1
    assert watch(home, COUNTS, path, 12) == 7


def test_the_undone_lines_of_a_later_day_stay_out(agent, home, path, monkeypatch):
    watch(home, DOORS, path, 5)
    next_day(monkeypatch)
    watch(home, DOORS, path, 8)
    agent("undo", 2)
    assert watch(home, DOORS, path, 9) == 6


@pytest.mark.parametrize("counts", [(20, 24), (24,)])
@pytest.mark.parametrize("log", [UTC_DOORS, UTC_COUNTS])
def test_a_file_read_in_the_right_zone_may_grow(agent, home, path, log, counts):
    watch(home, log, path, 20, timezone="UTC")
    for count in counts:
        assert watch(home, log, path, count, timezone="Asia/Shanghai") == count
    listed = agent("imports")["imports"]
    assert [(each["read_again_in"], each["overlaps"]) for each in listed] == [
        (2, None),
        (None, None),
    ]
    assert "hours later" not in str(agent("status")["notices"])

    agent("undo", 2)
    assert held(home, log) == 20


OUTCOMES = Log("travel", f"{DOORS.header},Result", f"{DOORS.line},{{odd}}", "events")


@pytest.mark.parametrize(
    ("log", "wrong", "right", "count"),
    [
        (
            OUTCOMES,
            "--outcome-code 1=opened --outcome-code 0=refused",
            "--outcome-code 0=opened --outcome-code 1=refused",
            11,
        ),
        (KEYLESS, "", "--scale power=0.001", 21),
        (ROWS, "--scale power=10", "--scale power=0.001 --scale flow=2", 21),
        (ROWS, "--station east", "--station west", 21),
        (UTC_COUNTS, "--timezone UTC", "--timezone Asia/Tokyo --channel in=out", 21),
    ],
)
def test_a_reading_with_other_options_counts_in_place_of_the_old(
    agent, home, path, log, wrong, right, count
):
    before = agent("ingest", log.task, write(path, log, 21), *wrong.split())["added"]
    agent("ingest", log.task, path, *right.split())
    assert (held(home, log), agent("imports")["imports"][0]["read_again_in"]) == (count, 2)
    agent("undo", 2)
    assert held(home, log) == before


def test_another_column_for_another_station_is_other_records(agent, home, path):
    write(path, Log("traffic", "time,a,b", "2025-03-01T{n:02}:00,1{n},2{n}", "readings"), 9)
    for name in "ab":
        agent("ingest", "traffic", path, "--column", f"count={name}", "--station", name)
    assert held(home, COUNTS) == 18


@pytest.mark.parametrize("count", [20, 21])
def test_a_touched_or_grown_table_does_not_revert_a_correction(agent, home, path, tmp_path, count):
    watch(home, ROWS, path, 20)
    mended = ROWS._replace(line=ROWS.line.replace("{n}.5", "7"))
    agent("ingest", "logged", write(tmp_path / "new.csv", mended, 20), "--column", "key=time")
    os.utime(path, (1e9, 1e9))

    assert watch(home, ROWS, path, count) == count
    task = find_task("logged")
    with home.records(task) as db:
        assert task(task.settings_type()).load(db).targets.tolist().count(7) == 20


def test_an_unattended_undo_says_what_will_go(agent, path):
    agent("ingest", "travel", write(path, DOORS, 9), write(path.with_name("b.csv"), DOORS, 7))
    assert agent("undo", 1)["removed"] == 2
    assert "removes 2 records" in agent.said
