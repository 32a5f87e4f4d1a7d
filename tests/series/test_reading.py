"""Sensor files as loggers write them."""

import numpy as np
import pytest

from nightfleet_core.errors import Refusal
from nightfleet_tasks.series.records import reading
from tests.series.builders import read, times


@pytest.mark.parametrize(
    "text",
    [
        "time,Flow\n2025-03-03 08:00:00.25,1.5\n2025-03-03 08:00:00.75,2.5\n",
        "time,Flow\n2025-03-03T09:00:00.750+01:00,2.5\n2025-03-03T08:00:00.250Z,1.5\n",
        "ts,flow\n1740988800250,1.5\n1740988800750,2.5\n",
        "Datum;Zeit;FLOW\n2025-03-03;08:00:00,25;1,5\n2025-03-03;08:00:00,75;2,5\n",
        '{"time": 1740988800.25, "flow": 1.5}\n{"time": 1740988800.75, "flow": 2.5}\n',
        "time,sensor,value\n1740988800750,Flow,2.5\n1740988800250,Flow,1.5\n",
    ],
)
def test_every_form_gives_the_same_rows_to_a_fraction_of_a_second(tmp_path, text):
    [machine] = read(tmp_path, text)
    assert machine.ticks.tolist() == [1740988800.25, 1740988800.75]
    assert {name: cells.tolist() for name, cells in machine.columns.items()} == {"flow": [1.5, 2.5]}


def test_the_hour_that_comes_twice_keeps_its_order_and_is_no_gap(tmp_path):
    stamps = ["02:00+02:00", "02:30+02:00", "02:00+01:00", "02:30+01:00"]
    lines = [f"2025-10-26T{t[:5]}:00{t[5:]},{row}\n" for row, t in enumerate(stamps)]
    [machine] = read(tmp_path, "time,flow\n" + "".join(lines))
    assert machine.columns["flow"].tolist() == machine.since_gap(1).tolist() == [0, 1, 2, 3]
    assert machine.time_of(2) == "2025-10-26T02:00:00"


def test_rows_count_within_their_device_in_the_order_of_the_file(tmp_path):
    lines = ["a,p,08:02,3", "b,p,08:00,9", "a,q,08:00,7", "a,p,08:01,bad", "a,p,08:00,1"]
    text = "device,machine,time,flow\n" + "\n".join(lines).replace(",08", ",2025-03-03 08")
    found = {each.name: each.rows.tolist() for each in read(tmp_path, text, skip_bad_rows=True)}
    assert found == {"a/p": [3, 0], "b/p": [0], "a/q": [1]}
    with pytest.raises(Refusal, match='line 5 has "bad" in column "flow"'):
        read(tmp_path, text)


def test_an_order_is_no_sensor_and_shows_gaps_and_new_starts(tmp_path):
    steps = [0, 0.5, 1, 9, 9.5, 0, 0.5]
    text = ",time,flow\n" + "".join(f"{row},{step},1\n" for row, step in enumerate(steps))
    [machine] = read(tmp_path, text)
    assert (list(machine.columns), machine.is_dated) == (["flow"], False)
    assert machine.since_gap(5).tolist() == [0, 1, 2, 0, 1, 0, 1]


def test_blanks_and_overflows_are_missing_and_switches_are_numbers(tmp_path):
    [machine] = read(tmp_path, "flow,valve,fault\n1.5,on,none\nNA,OFF,leak\n3.4e38,,\ninf,on,-\n")
    np.testing.assert_equal(machine.numbers("flow"), [1.5, np.nan, np.nan, np.nan])
    np.testing.assert_equal(machine.numbers("valve"), [1, 0, np.nan, 1])
    assert machine.labels("fault").tolist() == ["none", "leak", "", ""]
    assert not machine.has_numbers("fault")


@pytest.mark.parametrize(
    ("header", "names"), [("x,y,doing\n", "x y doing"), ("x,y,\n", "x y"), ("", "1 2 3")]
)
def test_a_row_with_a_class_is_not_taken_for_the_header(tmp_path, header, names):
    lines = [f"{row}.5,2,{'walk' if row < 30 else 'run'}\n" for row in range(80)]
    [machine] = read(tmp_path, header + "".join(lines))
    assert (len(machine), list(machine.columns)) == (80, names.split())


def test_names_that_only_sound_like_roles_stay_sensors(tmp_path):
    lines = [f"{row // 5},{20 + row % 2},0.{row}1,{row}.5,3\n" for row in range(10)]
    first, _ = read(tmp_path, "id,T,NO,signal,value\n" + "".join(lines))
    assert (first.name, list(first.columns)) == ("0", ["t", "no", "signal", "value"])


def test_a_file_of_one_sensor_is_read(tmp_path):
    assert read(tmp_path, "flow\n1.5\n2\n")[0].columns["flow"].tolist() == [1.5, 2]


def test_machines_under_an_unknown_header_are_asked_about(tmp_path):
    lines = [f"{t},{pump},{row + pump / 2}\n" for row, t in enumerate(times(20)) for pump in (1, 2)]
    text = "time,Pumpe,flow\n" + "".join(lines)
    with pytest.raises(Refusal, match="--column machine=Pumpe"):
        read(tmp_path, text)
    assert [len(each) for each in read(tmp_path, text, column=["machine=Pumpe"])] == [20, 20]
    assert [len(each) for each in read(tmp_path, text, column=["machine="])] == [40]


@pytest.mark.parametrize(
    ("header", "cells", "step", "sign"),
    [("flow", "1", 0.01, "its rows take turns"), ("sensor,value", "flow,1", 0, "one time differ")],
)
def test_machines_in_turn_or_with_a_row_for_each_reading_are_asked_about_too(
    tmp_path, header, cells, step, sign
):
    lines = [
        f"{1740988800 + row // 2 + row % 2 * step},{'pq'[row % 2]},{cells}\n" for row in range(40)
    ]
    text = f"time,Pumpe,{header}\n" + "".join(lines)
    with pytest.raises(Refusal, match=f'{sign} in "Pumpe"'):
        read(tmp_path, text)
    assert [len(each) for each in read(tmp_path, text, column=["machine=Pumpe"])] == [20, 20]


def test_weekdays_a_switch_called_run_and_a_current_called_id_name_no_machines(tmp_path):
    lines = [f"{t},{t:%a},{t.day % 2},{t.day % 3}.5\n" for t in times(80, step=86_400)]
    [machine] = read(tmp_path, "time,name,run,Id\n" + "".join(lines))
    assert list(machine.columns) == ["name", "run", "id"]
    assert len(read(tmp_path, "run,flow\n0,5\n1,5\n2,5\n")) == 3


def test_the_fields_of_an_influx_export_are_its_sensors(tmp_path):
    lines = [f"{t},1.5,{field},pump\n" for field in ("flow", "heat") for t in times(3)]
    [machine] = read(tmp_path, "_time,_value,_field,_measurement\n" + "".join(lines))
    assert list(filter(machine.has_numbers, machine.columns)) == ["flow", "heat"]


def test_a_fast_sensor_keeps_all_its_rows_and_an_overlap_counts_once(tmp_path):
    lines = [f"{t},{flow}\n" for t in times(3, step=1) for flow in (5, 5, 6)]
    [machine] = read(tmp_path, "time,flow\n" + "".join(lines + lines[3:]))
    assert machine.columns["flow"].tolist() == [5, 5, 6] * 3


def test_a_column_is_renamed_and_converted(tmp_path):
    options = {"channel": ["Power (W)=power"], "scale": ["power=0.001"]}
    [machine] = read(tmp_path, "Power (W),flow\n1500,1\n2500,1\n", **options)
    assert machine.columns["power"].tolist() == [1.5, 2.5]


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("time,device\n2025-03-03,a\n", {}, "no column holds readings"),
        ("time,flow,Flow\n2025-03-03,1,2\n", {}, 'two columns are named "flow"'),
        ("time,flow\nsoon,1\nlater,2\n", {}, '"soon"'),
        ("device,flow\na,1\n,2\n", {}, "may not be blank"),
        ("device,flow\na,1\n", {"station": "b"}, "Leave out --station"),
        ("a,b\n1,2\n", {"counts": "cumulative"}, "take no --counts"),
        ("a,b\n1,2\n", {"scale": ["c=2"]}, "--scale takes NAME=FACTOR"),
        ("a,b\n1,2\n", {"channel": ["c=d"]}, '--channel names "c"'),
        ("a,b\n" + "1,2\n" * 60, {}, "over 100 cells"),
        (",".join(f"s{n}" for n in range(257)) + "\n" + "1," * 256 + "1\n", {}, "limit is 256"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_rightly_is_refused(tmp_path, monkeypatch, text, options, cause):
    monkeypatch.setattr(reading, "MOST_CELLS", 100)
    with pytest.raises(Refusal, match=cause):
        read(tmp_path, text, **options)
