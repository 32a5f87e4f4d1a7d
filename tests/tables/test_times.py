from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nightfleet_core.tables.dates import read_stamp
from tests.tables.builders import clock, counters, door, refusal, write


def stamps(folder, *cells):
    return write(folder, "person;time\n" + "".join(f"7;{cell}\n" for cell in cells))


def times(path, **options):
    return [event[2] for event in door(path, **options)[0]]


@pytest.mark.parametrize(
    "cell",
    [
        "2024-03-14T18:05",
        "2024/3/14 18:05:00.250",
        "14.03.2024 18:05 Uhr",
        "14.03.2024 18.05",
        "3/14/2024 6:05 PM",
        "03-14-24 06:05:00 p.m.",
        "14-Mar-2024 18:05",
        "Thursday, March 14th, 2024 at 6:05pm",
        "Thu Mar 14 18:05:00 2024",
        "14. März 2024, 18:05",
        "14 de marzo de 2024 18h05",
        "18:05 14/03/2024",
        "2024年3月14日 下午6:05",
        "2024年03月14日18时05分00秒",
        "２０２４－０３－１４ １８：０５",
        "2024-03-14 18:05:00 +0800",
        "2024-03-14T18:05:00-05:00",
        "2024-03-14T18:05-05:00",
        "2024-03-14 18:05-18:20",
        "202403141805",
        "20240314180500",
        "45365,753472",
    ],
)
def test_one_moment_reads_the_same_in_every_form(tmp_path, cell):
    assert times(stamps(tmp_path, cell)) == ["2024-03-14 18:05:00"]


@settings(derandomize=True)
@given(
    moment=st.datetimes(datetime(1970, 1, 1), datetime(2068, 12, 31)),
    form=st.sampled_from(
        [
            ("%d/%m/%Y %H:%M:%S", "day-first"),
            ("%m/%d/%y %I:%M:%S %p", "month-first"),
            ("%y.%m.%d %H:%M:%S", "year-first"),
            ("%Y-%m-%d %H:%M:%S", "day-first"),
            ("%a, %d %B %Y %H:%M:%S", "month-first"),
            ("%Y%m%d%H%M%S", None),
        ]
    ),
)
def test_a_written_time_reads_back(moment, form):
    pattern, order = form
    seconds = read_stamp(moment.strftime(pattern), order).seconds
    assert clock(seconds) == moment.isoformat(" ", "seconds")


def test_midnight_starts_the_day_as_12_am_and_ends_it_as_24(tmp_path):
    path = stamps(tmp_path, "2024-03-14 12:00:00 AM", "2024-03-14 24:00", "2024-03-14 12:00 PM")
    assert times(path) == ["2024-03-14 00:00:00", "2024-03-15 00:00:00", "2024-03-14 12:00:00"]


def test_the_last_row_of_a_long_file_settles_the_order_for_the_first(tmp_path):
    path = stamps(tmp_path, "2016-06-01 08:00", *["03/04/2023 08:00"] * 40_000, "13/04/2023 8:00")
    assert times(path)[:2] == ["2016-06-01 08:00:00", "2023-04-03 08:00:00"]


@pytest.mark.parametrize(
    ("cells", "order", "first"),
    [
        (["03/04/2023 08:00", "03/05/2023 08:00"], "month-first", "2023-03-04 08:00:00"),
        (["24/03/04 08:00", "24/03/05 08:00"], "year-first", "2024-03-04 08:00:00"),
    ],
)
def test_an_order_that_nothing_settles_is_asked_for(tmp_path, cells, order, first):
    path = stamps(tmp_path, *cells)
    assert "on line 2" in refusal(door, path) and order in refusal(door, path)
    assert times(path, date_order=order)[0] == first


@pytest.mark.parametrize(
    "cell",
    [
        *("", "2023-02-30 08:00", "2023-04-13 25:00", "04/13/2023 08:00", "13 Foo 2023 08:00"),
        *("2023-04-13 08:00 PST", "2023-04", "NaT", "today", "17"),
    ],
)
def test_a_bad_time_refuses_the_file_at_its_line(tmp_path, cell):
    path = stamps(tmp_path, "13/04/2023 08:00", "2023-04-14 08:00", cell)
    assert f'line 4 has "{cell}"' in refusal(door, path)


@pytest.mark.parametrize(
    "cell", ["2024-07-01T06:00:00Z", "2024-07-01 06:00:00+00:00", "1719813600", "1719813600123"]
)
def test_utc_moves_to_the_sites_zone_and_asks_when_there_is_none(tmp_path, cell):
    path = stamps(tmp_path, cell)
    assert "--timezone" in refusal(door, path)
    assert times(path, timezone="Europe/Berlin") == ["2024-07-01 08:00:00"]


def test_a_header_can_say_that_its_times_are_in_utc(tmp_path):
    path = write(tmp_path, "person,Time (UTC)\n7,2024-01-01 23:30\n")
    assert times(path, timezone="Asia/Shanghai") == ["2024-01-02 07:30:00"]


def test_rows_of_a_clock_that_lost_power_are_left_out(tmp_path):
    path = stamps(tmp_path, "1970-01-01 08:00", "2024-03-04 08:00", "2000-01-01 00:03")
    events, notes = door(path)
    assert [event[2] for event in events] == ["2024-03-04 08:00:00"]
    assert "lost power gave 1970: line 2." in notes and "gave 2000: line 4." in notes


def test_a_series_that_began_in_2000_keeps_that_year(tmp_path):
    path = stamps(tmp_path, *(f"{year}-03-04 08:00" for year in range(2000, 2010)))
    assert len(times(path)) == 10


@pytest.mark.parametrize(
    "table",
    [
        "Date,Hour,Gate\n2024-03-04,0,5\n2024-03-04,23,6",
        "Date,Hour,Gate\n2024-03-04,1,5\n2024-03-04,24,6",
        "Date,Time,Gate\n2024-03-04 00:00:00,00:00-01:00,5\n2024-03-04 00:00:00,23:00-00:00,6",
        "Date,Hour ending,Gate\n2024-03-04,00:59,5\n2024-03-04,23:59,6",
        "Date,Time,Gate\n20240304,0000,5\n20240304,2300,6",
        "Date,Time,Gate\n45355,0,5\n45355,0.958333,6",
        "Year,Month,Day,Hour,Minute,Gate\n2024,March,4,0,0,5\n2024,March,4,23,0,6",
        "to,from,Gate\n2024-03-04 01:00,2024-03-04 00:00,5\n2024-03-05 00:00,2024-03-04 23:00,6",
        "from,to,Gate\n45355,45355.04167,5\n45355.95833,45356,6",
    ],
)
def test_the_columns_of_a_time_join_to_the_start_of_the_interval(tmp_path, table):
    assert counters(write(tmp_path, table))[0] == {
        ("Gate", "2024-03-04 00:00:00", "count"): 5,
        ("Gate", "2024-03-04 23:00:00", "count"): 6,
    }


def test_door_records_need_a_time_of_day(tmp_path):
    assert "no times of day" in refusal(door, stamps(tmp_path, "2024-03-04", "2024-03-05"))
    path = write(tmp_path, "Person,Date,Time\n7,2024-03-04,9:05\n")
    assert times(path) == ["2024-03-04 09:05:00"]


@pytest.mark.parametrize(
    ("cell", "time"),
    [
        ("晚上12:30", "2024-03-05 00:30:00"),
        ("晚上1:30", "2024-03-05 01:30:00"),
        ("晚上11:30", "2024-03-04 23:30:00"),
        ("凌晨12:30", "2024-03-04 00:30:00"),
        ("中午11:30", "2024-03-04 11:30:00"),
        ("中午12:30", "2024-03-04 12:30:00"),
        ("中午1:30", "2024-03-04 13:30:00"),
        ("下午12:30", "2024-03-04 12:30:00"),
        ("午後0:30", "2024-03-04 12:30:00"),
        ("오후 6:05", "2024-03-04 18:05:00"),
    ],
)
def test_a_part_of_the_day_places_its_hour(tmp_path, cell, time):
    assert times(stamps(tmp_path, f"2024年3月4日 {cell}")) == [time]


@pytest.mark.parametrize("form", ["{}-03-14 08:00", "14/03/{} 08:00"])
def test_a_few_impossible_years_are_left_out_and_possible_ones_pass(tmp_path, form):
    years = ["2205", "2024", "0202", "2024", "2062", "9999", "1985"]
    events, notes = door(stamps(tmp_path, *map(form.format, years)))
    assert [event[2][:4] for event in events] == ["2024", "2024", "2062", "1985"]
    assert "Left out, as the year is not between 1969 and 2099: lines 2, 4, 7." in notes


def test_a_date_that_was_never_set_is_left_out(tmp_path):
    path = stamps(tmp_path, "2024-03-04 08:00", "0000-00-00 00:00:00", "2099-12-31 08:00")
    events, notes = door(path)
    assert [event[2][:4] for event in events] == ["2024", "2099"]
    assert "Left out, as the year is not between 1969 and 2099: line 3." in notes


def test_a_file_in_another_calendar_is_refused(tmp_path):
    path = stamps(tmp_path, "2567-03-04 08:00", "2567-03-05 08:00")
    assert "not between 1969 and 2099" in refusal(door, path)


@pytest.mark.parametrize("slip", ["2062", "9999"])
def test_a_mistyped_year_does_not_make_a_log_of_2000_a_lost_clock(tmp_path, slip):
    path = stamps(tmp_path, *["2000-03-04 08:00"] * 100, f"{slip}-03-04 08:00")
    assert times(path).count("2000-03-04 08:00:00") == 100
