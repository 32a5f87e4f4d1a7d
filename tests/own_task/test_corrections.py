"""A table's rows are corrected, asked about and taken back."""

import hashlib
import re
import shlex
from datetime import date

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nightfleet_core.errors import Refusal
from nightfleet_core.records import imports
from nightfleet_core.records.upkeep import Selection
from nightfleet_tasks.table.records import store
from nightfleet_tasks.table.task import TableSettings
from tests.arrivals import Device, in_format_1
from tests.own_task.tables import HEADER, PUMPS, Pumps, csv, powers, powers_of, readings


@pytest.fixture
def device():
    return Device(PUMPS)


def corrected(row, power=7.777):
    return [*row[:-1], power]


@pytest.mark.parametrize(
    ("header", "before", "after"),
    [
        ("time", "2024-03-01T{:02}:00", "2024-03-01T03:00"),
        ("Zeit", "2024-03-01T{:02}:00", "2024/3/1 3:00:00"),
        ("time", "2024-03-01 10:00:00.{:02}", "2024-03-01 10:00:00.030"),
        ("Device,Hour", "east,{}", "east,3.0"),
        ("Sample ID", "s-{}", "s-3"),
        ("taken,Remarks", "2024-03-01 {}:00,", "2024-03-01 3:00,mended"),
        ("id,what", "{},", "3,read again after the repair"),
        (",time,voltage (V)", "{0},2024-03-01 {0}:00,230", "0,2024-03-01 3:00,231"),
        ("time,current", "2024-03-01 {0}:00,2{0}.5", "2024-03-01 3:00,199.9"),
        ("time,rpm", "2024-03-01 {0}:00,14{0}", "2024-03-01 3:00,"),
    ],
)
def test_a_corrected_row_replaces_the_old_until_it_is_undone(
    device, tmp_path, header, before, after
):
    header += ",flow,head,power"
    rows = [[before.format(hour), *row[1:]] for hour, row in enumerate(readings(20))]
    device.ingest(csv(tmp_path, rows, header))

    result = device.ingest(csv(tmp_path, [fixed := corrected([after, *rows[3][1:]])], header))

    assert (result.added, result.known, result.replaced) == (0, 1, 1)
    assert powers(device) == powers_of([*rows[:3], fixed, *rows[4:]])
    assert device.undo(device.last) == (1, 1)
    assert powers(device) == powers_of(rows)


def test_a_whole_export_may_change_every_number_of_a_row(device, tmp_path):
    device.ingest(old := csv(tmp_path, rows := readings()))
    rows[5][1:] = 50, 30, 9
    assert device.ingest(csv(tmp_path, rows)).replaced == 1
    device.ingest(old)  # as a restored backup would bring it
    assert powers(device) == powers_of(rows)


@pytest.mark.parametrize(
    ("name", "cell"), [("date", "2024-03-01"), ("sensor_id", "s-{}"), ("row", "{}"), ("", "{}")]
)
def test_what_does_not_tell_readings_apart_is_no_key(device, tmp_path, name, cell):
    for power in (5, 6):
        rows = [[cell.format(place), 20 + place, 30, power] for place in range(20)]
        assert device.ingest(csv(tmp_path, rows, f"{name},flow,head,power")).added == 20


def test_an_hour_that_comes_twice_keeps_both_rows_and_the_others_their_key(device, tmp_path):
    rows = readings()
    device.ingest(csv(tmp_path, rows[:51]))
    rows[51][0] = rows[50][0]
    device.ingest(csv(tmp_path, rows))
    rows[70] = corrected(rows[70])
    device.ingest(csv(tmp_path, rows[70:71]))
    assert powers(device) == powers_of(rows)


@pytest.mark.parametrize("count", [1, 100])
def test_another_machines_file_is_asked_about_and_each_answer_works(device, tmp_path, count):
    device.ingest(csv(tmp_path, ours := readings(count)))
    other = csv(tmp_path, theirs := readings(count, seed=1))
    with pytest.raises(Refusal, match="--station NAME") as question:
        device.ingest(other)
    assert powers(device) == powers_of(ours)

    replace, keep = re.findall(r"--column (key=\w*)", str(question.value))
    for answer, expected in (
        ({"station": "west"}, ours + theirs),
        ({"column": (keep,)}, ours + theirs),
        ({"column": (replace,)}, theirs),
    ):
        device.ingest(other, **answer)
        assert powers(device) == powers_of(expected)
        device.undo(device.last)


def test_the_answer_that_a_question_offers_names_the_whole_key(device, tmp_path):
    header = f"device,Pump line,{HEADER}"
    ours, theirs = ([["east", "a", *row] for row in readings(seed=seed)] for seed in (0, 1))
    device.ingest(csv(tmp_path, ours, header))
    with pytest.raises(Refusal) as question:
        device.ingest(other := csv(tmp_path, theirs, header))
    offered = shlex.split(re.search(r"rows with (--.*?)\. ", str(question.value))[1])[1::2]
    for key in (offered, [*offered, "key=device"]):
        assert device.ingest(other, column=key).replaced == 100
        device.undo(device.last)


def test_machines_that_share_the_weather_and_idle_hours_are_still_told_apart(device, tmp_path):
    def of(seed):
        rows = [[time, flow, 30, power] for time, flow, _, power in readings(seed=seed)]
        return csv(tmp_path, rows[:30] + [[row[0], 0, 0, 0] for row in rows[30:]])

    device.ingest(of(0))
    with pytest.raises(Refusal, match="30 of its rows, from line 2 on"):
        device.ingest(of(1))


def test_a_spare_measurement_may_come_and_go(device, tmp_path):
    device.ingest(csv(tmp_path, rows := readings()))
    wider = [[*row, 220 + place / 10] for place, row in enumerate(rows)]
    result = device.ingest(csv(tmp_path, wider, f"{HEADER},current"))
    assert (result.added, result.replaced) == (0, 0)
    rows[5] = corrected(rows[5])
    device.ingest(csv(tmp_path, rows[5:6]))
    assert powers(device) == powers_of(rows)


@pytest.mark.parametrize(
    ("name", "is_asked"), [("pump", True), ("Pump no", False), ("sensor", False)]
)
def test_numbers_that_tell_machines_apart_are_asked_about_once(device, tmp_path, name, is_asked):
    header = f"{name},{HEADER}"
    rows = [[pump, *row] for pump in (1, 2) for row in readings(20, seed=pump)]
    path, key = csv(tmp_path, rows, header), ()
    if is_asked:
        with pytest.raises(Refusal, match="--column key=time --column key=pump"):
            device.ingest(path)
        key = ("key=time", "key=pump")
    device.ingest(path, column=key)
    rows[25] = corrected(rows[25])
    device.ingest(csv(tmp_path, rows[25:26], header))
    assert powers(device) == powers_of(rows)


@pytest.mark.parametrize(("count", "factor"), [(100, 1.1), (100, 1), (1, 1.1)])
def test_a_machine_that_shares_some_numbers_is_asked_about(device, tmp_path, count, factor):
    device.ingest(csv(tmp_path, ours := readings(count)))
    theirs = [[time, flow * factor, head, power + 1] for time, flow, head, power in ours]
    with pytest.raises(Refusal, match="Are they corrections"):
        device.ingest(csv(tmp_path, theirs))


@pytest.mark.parametrize("day", ["2025-03-01", "20250301"])
def test_the_evenings_row_does_not_replace_the_mornings(device, tmp_path, day):
    header = "date,flow,head,power"
    device.ingest(csv(tmp_path, [[day, 20, 30, 5]], header))
    with pytest.raises(Refusal, match="Are they corrections"):
        device.ingest(evening := csv(tmp_path, [[day, 20, 30, 8]], header))
    device.ingest(evening, is_live=True)
    assert powers(device) == [5, 8]


def test_the_same_rows_in_another_zone_are_not_merged_silently(device, tmp_path):
    device.ingest(csv(tmp_path, readings()))
    with pytest.raises(Refusal, match="other numbers"):
        device.ingest(csv(tmp_path, readings(start=8)))


def test_a_named_key_reaches_rows_that_came_without_it(device, tmp_path):
    header, rows = "Charge,flow,head,power", [[f"c{n}", *r[1:]] for n, r in enumerate(readings())]
    device.ingest(path := csv(tmp_path, rows, header))
    assert device.ingest(path, column=("key=Charge",)).added == 0
    device.ingest(csv(tmp_path, [["c0", 1, 2, 3], ["c0", 4, 5, 6]], header), column=("key=Charge",))
    assert powers(device) == powers_of([[6], *rows[1:]])
    with pytest.raises(Refusal, match="99 of its 100 rows"):
        same = [["c", *row[1:]] for row in rows]
        device.ingest(csv(tmp_path, same, header), column=("key=Charge",))


def test_a_message_corrects_a_moment_and_loses_no_reading(device, tmp_path):
    for row in (
        ["2024-03-01T10:00", 50, 30, 1],
        ["2024-03-01T10:00", 50, 30, 2],  # a correction
        ["2024-03-01T10:00", 70, 40, 3],  # another machine
        ["2024-03-02", 50, 30, 4],
        ["2024-03-02", 50, 30, 5],  # a later reading of that day
    ):
        device.ingest(csv(tmp_path, [row]), is_live=True)
    assert powers(device) == [2, 3, 4, 5]


def test_retention_and_remove_go_by_arrival_so_a_mistyped_year_deletes_nothing(device, tmp_path):
    rows = readings(40)
    rows[35][0] = "2062-03-01T00:00"
    for day in range(4):
        device.ingest(csv(tmp_path, rows[10 * day : 10 * day + 10]), day=day + 1)
    assert device.drop_old(3) == 10
    assert device.remove(Selection(first=date(2026, 3, 3), last=date(2026, 3, 3))) == 10
    assert powers(device) == powers_of(rows[10:20] + rows[30:])
    assert str(PUMPS.holdings(device.db).newest) == "2026-03-04"


FILES = st.dictionaries(st.integers(0, 5), st.sampled_from([1, 2, 3]), min_size=1)
FORMS = st.sampled_from(["time", "id", "label"])


@settings(max_examples=80, derandomize=True, deadline=None)
@given(steps=st.lists(st.tuples(FORMS, FILES) | st.integers(0, 5), max_size=9))
def test_imports_and_undos_equal_importing_what_is_left(steps, tmp_path_factory):
    folder, device, left = tmp_path_factory.mktemp("files"), Device(PUMPS), {}
    cells = {"time": "2024-03-01 {}:00", "id": "{}", "label": "l{}"}
    for day, step in enumerate(steps, 1):
        if isinstance(step, tuple):
            rows = [[cells[step[0]].format(n), 20 + n, 30, power] for n, power in step[1].items()]
            device.ingest(path := csv(folder, rows, f"{step[0]},flow,head,power"), day)
            left[device.last] = path, day
        elif left:
            device.undo(id_ := list(left)[step % len(left)])
            del left[id_]

    fresh = Device(PUMPS)
    for path, day in left.values():
        fresh.ingest(path, day)
    for _ in range(2):
        np.testing.assert_equal(vars(PUMPS.load(device.db)), vars(PUMPS.load(fresh.db)))
        assert PUMPS.holdings(device.db) == PUMPS.holdings(fresh.db)
        assert device.drop_old(2) == fresh.drop_old(2)


def test_rows_of_format_1_keep_their_order_and_get_their_key_from_a_file(tmp_path):
    def hashed(data):
        return int.from_bytes(hashlib.sha256(data).digest()[:7])

    mark = hashed(b"Columns(features=('flow', 'head'), target='power', classes=())")
    old = in_format_1(tmp_path / "pumps.db", "table", store.create_tables)
    rows, hashes = readings(90), []
    with old.conn:
        for place, (time, *numbers) in enumerate(rows):
            packed, day = np.array(numbers, "<f8").tobytes(), f"2026-01-0{(5, 9, 6)[place // 30]}"
            hashes.append(hashed(packed + repr((mark, time)).encode()))
            old.conn.execute(
                "INSERT INTO rows VALUES (?,?,?,'',?)", (hashes[-1], mark, day, packed)
            )
    old.close()

    device = Device(Pumps(TableSettings(window=40)), tmp_path / "pumps.db")

    assert [each.added for each in imports.all_imports(device.db)] == [90]
    assert device.ingest(csv(tmp_path, rows)).added == 0
    assert device.task.load(device.db).keys.tolist() == sorted(hashes[-40:])
    assert device.ingest(csv(tmp_path, [corrected(rows[-1])])).replaced == 1
    device.undo(device.last)
    assert powers(device) == powers_of(rows[-40:])
    assert device.drop_old(1) == 60
    assert powers(device) == powers_of(rows[-30:])
