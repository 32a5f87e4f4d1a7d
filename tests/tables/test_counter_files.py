import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nightfleet_core.tables.cells import number_readings
from nightfleet_core.tables.options import ReadOptions
from nightfleet_tasks.traffic.records.reading import CounterFile
from tests.tables.builders import clock, counters, refusal, write

MONDAY = 1_709_510_400  # 2024-03-04


def hourly(folder, columns, separator=","):
    """A wide table from each column's name and cells."""
    rows = [
        [clock(MONDAY + 3600 * n), *row]
        for n, row in enumerate(zip(*columns.values(), strict=True))
    ]
    lines = (separator.join(map(str, row)) for row in [["time", *columns], *rows])
    return write(folder, "\n".join(lines))


def values(path, **options):
    return list(counters(path, **options)[0].values())


def stations(path, **options):
    return {station for station, _, _ in counters(path, **options)[0]}


def noise(columns, rows=60):
    return np.random.default_rng(0).integers(1, 90, (columns, rows))


def test_a_long_table_has_stations_by_id_and_a_channel_for_each_count(tmp_path):
    table = "Sensor_Name,Sensor_ID,Date_Time,Latitude,In,Out\nPier,4,2024-03-04 07:00,-37.8,5,\n"
    path = write(tmp_path, table + "The Pier,4,2024-03-04 08:00,-37.8,0,6\n")
    assert counters(path)[0] == {
        ("4", "2024-03-04 07:00:00", "in"): 5,
        ("4", "2024-03-04 08:00:00", "in"): 0,
        ("4", "2024-03-04 08:00:00", "out"): 6,
    }


def test_a_wide_table_keeps_zeros_and_streets_but_not_blanks_or_weather(tmp_path):
    columns = {"Snow Hill": [1, 2], "Park Row": [0, 0], "Shut": ["", ""], "Total Snow (cm)": [3, 4]}
    path = hourly(tmp_path, columns | {"Mean Temp": [1, 2], "7-status": [0, 0], "week_no": [9, 9]})
    assert stations(path) == {"Snow Hill", "Park Row"}


def test_ids_coordinates_and_weather_are_no_channels_whatever_else_their_names_hold(tmp_path):
    header = "countid,FK_STANDORT,site de comptage,OST,DATUM,temperature in ºc,VELO_IN\n"
    rows = [f"{90 + n},3,100003096,2682400,{clock(MONDAY + 900 * n)},{n},{n}\n" for n in range(12)]
    counts, _ = counters(write(tmp_path, header + "".join(rows)))
    assert counts == {("3", clock(MONDAY + 900 * n), "velo_in"): n for n in range(12)}


def test_a_header_of_bare_ids_names_the_stations(tmp_path):
    assert stations(write(tmp_path, ",773869,767541\n2024-03-04 07:00,1.0,2.0\n")) == {
        "773869",
        "767541",
    }


def test_merged_cells_above_the_header_tell_its_names_apart(tmp_path):
    path = write(tmp_path, ",Pier,,Mall,\nTime,In,Out,In,Out\n2024-03-04 07:00,1,2,4,8\n")
    assert stations(path) == {"Pier In", "Pier Out", "Mall In", "Mall Out"}


def test_a_missing_count_is_never_zero(tmp_path):
    assert values(hourly(tmp_path, {"A": [4, "", "-", "NA", -1, "#DIV/0!", 0]})) == [4, 0]


@pytest.mark.parametrize(
    ("table", "name"),
    [
        ("site,date,count,battery\nA,2024-03-04,5,98\n", "count"),
        ("date,volume,battery\n2024-03-04,5,98\n", "volume"),
        ("date,Pier,dew\n2024-03-04,5,2.5\n", "Pier"),
    ],
)
def test_numbers_that_may_not_be_counts_are_asked_about(tmp_path, table, name):
    path = write(tmp_path, table)
    assert "--column count=NAME" in refusal(counters, path)
    assert values(path, column=(f"count={name}",)) == [5]


@pytest.mark.parametrize(
    ("separator", "cells", "expected"),
    [
        (";", ["1.234", "987"], [1234, 987]),
        (";", ["1.234", "1234,5"], [1234, 1234.5]),
        (";", ["1 234", "1.234.567"], [1234, 1234567]),
        (",", ['"1,234"', "987"], [1234, 987]),
        (",", ["1.234", "2.5", "1e3"], [1.234, 2.5, 1000]),
    ],
)
def test_the_whole_column_settles_what_a_mark_means(tmp_path, separator, cells, expected):
    assert values(hourly(tmp_path, {"A": cells}, separator)) == expected


def test_a_mark_that_can_be_either_is_asked_about(tmp_path):
    path = hourly(tmp_path, {"A": ["1.234", "2.345"]}, ";")
    assert "--decimal" in refusal(counters, path) and "line 2" in refusal(counters, path)
    assert values(path, decimal="comma") == [1234, 2345]


@settings(derandomize=True)
@given(cents=st.integers(0, 10**12), marks=st.sampled_from([",.", ".,", "\xa0,", "'."]))
def test_a_written_number_reads_back(cents, marks):
    written = f"{cents / 100:,.2f}".translate(str.maketrans(",.", marks))
    assert number_readings(written) == {marks[1]: cents / 100}


def test_totals_are_left_out_however_they_nest_and_whatever_their_names(tmp_path):
    a, b, c, d = noise(4)
    columns = {"P": a + b + c + d, "Q": a + b, "R": a + c, "A": a, "B": b, "C": c, "D": d}
    assert stations(hourly(tmp_path, columns)) == set("ABCD")


@pytest.mark.parametrize("blank", ["P", "A"])
def test_a_blank_cell_does_not_hide_a_total(tmp_path, blank):
    a, b = noise(2, rows=12)
    columns = {"P": list(a + b), "A": list(a), "B": list(b)}
    columns[blank][3] = ""
    assert stations(hourly(tmp_path, columns)) == set("AB")


def test_the_total_of_a_one_way_street_is_counted_once(tmp_path):
    [a] = noise(1)
    assert sum(values(hourly(tmp_path, {"P": a, "A": a, "B": 0 * a}))) == a.sum()


def test_a_total_is_known_by_its_name_in_a_file_too_short_to_tell(tmp_path):
    path = hourly(tmp_path, {"Pier": [3], "Pier east": [1], "Pier west": [2], "Total": [3]})
    assert stations(path) == {"Pier east", "Pier west"}


def test_a_total_that_is_sometimes_off_is_asked_about(tmp_path):
    a, b = noise(2)
    total = a + b + (np.arange(len(a)) == 7)
    assert '"P" seems a total' in refusal(counters, hourly(tmp_path, {"P": total, "A": a, "B": b}))


def test_a_repeat_is_read_once_and_a_contradiction_is_asked_about(tmp_path):
    table = "time,weather,volume\n2024-03-04 07:00,rain,5\n2024-03-04 07:00,mist,{}\n"
    assert values(write(tmp_path, table.format(5))) == [5]
    assert "lines 2 and 3" in refusal(counters, write(tmp_path, table.format(6)))


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (["02:00", "02:30", "02:00", "02:30"], {}),
        (["02:00:00+02:00", "02:30:00+02:00", "02:00:00+01:00", "02:30:00+01:00"], {}),
        (["00:00Z", "00:30Z", "01:00Z", "01:30Z"], {"timezone": "Europe/Berlin"}),
    ],
)
@pytest.mark.parametrize("downloads", [1, 2])
def test_the_hour_that_comes_twice_is_added_up(tmp_path, cells, options, downloads):
    rows = [f"2023-10-29 {cell},{n}\n" for cell, n in zip(cells, [5, 4, 7, 4], strict=True)]
    path = write(tmp_path, "time,A\n" + "".join(rows * downloads))
    assert counters(path, **options)[0] == {
        ("A", "2023-10-29 02:00:00", "count"): 12,
        ("A", "2023-10-29 02:30:00", "count"): 8,
    }


def test_no_hour_comes_twice_in_a_zone_without_summer_time(tmp_path):
    path = write(tmp_path, "time,A\n2023-10-29 02:00,5\n2023-10-29 02:00,7\n")
    assert "lines 2 and 3" in refusal(counters, path, timezone="Asia/Shanghai")


@pytest.mark.parametrize("way", [1, -1])
def test_running_totals_are_asked_about_and_then_give_their_differences(tmp_path, way):
    [counts] = noise(1)
    path = hourly(tmp_path, {"A": 900_000 + way * np.cumsum([0, *counts])})
    assert "--counts cumulative" in refusal(counters, path)
    assert values(path, counts="cumulative") == counts.tolist()


def test_running_totals_that_give_no_count_are_refused(tmp_path):
    path = hourly(tmp_path, {"A": [90, "", 95]})
    assert "no two successive readings" in refusal(counters, path, counts="cumulative")


def test_resets_jumps_and_skipped_readings_are_missing_and_odd_ones_join_their_interval(tmp_path):
    readings = {"00:00": 100, "01:00": 110, "01:20": 113, "02:00": 130, "03:00": 2, "04:00": 9}
    readings |= {"05:00": 9_000_000, "06:00": 9_000_004, "08:00": 9_000_050}
    table = "time,A\n" + "".join(f"2024-03-04 {at},{total}\n" for at, total in readings.items())
    counts, notes = counters(write(tmp_path, table), counts="cumulative")
    by_hour = {time[11:13]: count for (_, time, _), count in counts.items()}
    assert by_hour == {"00": 10, "01": 20, "03": 7, "05": 4}
    assert "reset: lines 6, 8." in notes


@pytest.mark.parametrize(
    "hours",
    [
        [f"{hour:02}:00" for hour in range(24)],
        [f"h{hour}" for hour in range(1, 25)],
        [str(hour) for hour in range(24)],
        [f"{h % 12 or 12}:00-{h % 12 + 1}:00{'AP'[11 <= h < 23]}M" for h in range(24)],
    ],
)
def test_a_row_for_each_day_is_unfolded(tmp_path, hours):
    row = ",".join(map(str, range(24)))
    path = write(tmp_path, f"site,date,{','.join(hours)},Total\nA,2024-03-04,{row},276\n")
    assert counters(path)[0] == {("A", clock(MONDAY + 3600 * h), "count"): h for h in range(24)}


def test_several_readings_on_a_line_are_refused(tmp_path):
    table = "unit,date1,n1,date2,n2\nA,2024-03-04 07:00,5,2024-03-04 08:00,6\n"
    assert "one to a line" in refusal(counters, write(tmp_path, table))


@pytest.mark.parametrize(
    "table",
    ["from_station,to_station\n1,2\n2,07\n", "To;From;km\nid;id;km\n2;1;1,5\n07;2;0,8\n"],
)
def test_links_are_pairs_of_stations(tmp_path, table):
    file = CounterFile(write(tmp_path, table), ReadOptions())
    assert (file.kind, list(file.links())) == ("links", [("1", "2"), ("2", "07")])


@pytest.mark.parametrize(
    "name",
    [
        *(
            "# Lane Points",
            "Samples",
            "RSSI",
            "Battery level",
            "电压",
            "Error Count",
            "Packets Lost",
        ),
        *("Battery (V)", "Signal (dBm)", "Batteriespannung", "Température", "Vitesse moyenne"),
    ],
)
def test_what_a_detector_says_of_itself_is_no_station(tmp_path, name):
    a, b = noise(2)
    assert stations(hourly(tmp_path, {"Five Points": a, name: b})) == {"Five Points"}


@pytest.mark.parametrize("name", ["Hauptbahnhof (DB)", "Gate (V)", "Steam Packet", "Battery Park"])
def test_a_station_may_sound_like_a_diagnostic(tmp_path, name):
    a, b = noise(2)
    assert stations(hourly(tmp_path, {"Pier": a, name: b})) == {"Pier", name}


def test_a_column_that_never_changes_beside_counts_is_no_station(tmp_path):
    [a] = noise(1)
    path = hourly(tmp_path, {"Pier bikes": a, "Loops": 0 * a + 3, "Mall": 0 * a})
    assert stations(path) == {"Pier bikes", "Mall"}
    assert 'Left out "Loops", for never changing' in counters(path)[1]
    assert stations(hourly(tmp_path, {"Pier": a, "Mall": 0 * a + 3})) == {"Pier", "Mall"}


@pytest.mark.parametrize("names", [("Lane 1 Flow (Veh/Hour)", "Polls"), ("Pier", "Battery")])
def test_a_column_that_may_be_no_station_is_asked_about(tmp_path, names):
    path = hourly(tmp_path, dict(zip(names, noise(2), strict=True)))
    assert "--column count=NAME" in refusal(counters, path)


@pytest.mark.parametrize("name", ["Total", "Everything"])
@pytest.mark.parametrize("rows", [2, 60])
def test_a_total_may_count_the_subtotals_too(tmp_path, name, rows):
    a, b, c = noise(3, rows)
    columns = {"Pier": a + b, "Pier in": a, "Pier out": b, "Mall": c, name: 2 * (a + b) + c}
    assert stations(hourly(tmp_path, columns)) == {"Pier in", "Pier out", "Mall"}


def test_totals_for_each_mode_and_copies_of_columns_are_counted_once(tmp_path):
    a, b, c, d = noise(4)
    columns = {"Installation ID": 0 * a + 77, "Van Total": a + b, "Bus Total": c + d}
    columns |= {"Van up": a, "Van down": b, "Bus up": c, "Bus down": d, "Class bus up": c}
    counts, _ = counters(hourly(tmp_path, columns))
    channels = {"van up", "van down", "bus up", "bus down"}
    assert {(station, channel) for station, _, channel in counts} == {("77", c) for c in channels}


def test_each_mode_keeps_its_total_where_its_directions_miss_a_few(tmp_path):
    a, b, c, d = noise(4)
    vans = a + b + (np.arange(len(a)) == 7)
    columns = {"Site": 0 * a + 77, "Van Total": vans, "Bus Total": c + d, "Total": vans + c + d}
    columns |= {"Van up": a, "Van down": b, "Bus up": c, "Bus down": d, "Class bus up": c}
    counts, _ = counters(hourly(tmp_path, columns))
    assert {channel for _, _, channel in counts} == {"van total", "bus total"}
    assert sum(counts.values()) == (vans + c + d).sum()


def test_the_total_of_one_lane_is_counted_once(tmp_path):
    [a] = noise(1)
    assert stations(hourly(tmp_path, {"Lane 1 Flow": a, "Flow": a})) == {"Lane 1 Flow"}


@pytest.mark.parametrize(("count", "found"), [(11, {"A", "B"}), (2, {"A", "B", "Total"})])
def test_a_station_may_be_named_total(tmp_path, count, found):
    rows = (f"{name},2024-03-04 07:00,{n}\n" for name, n in [("A", 5), ("B", 6), ("Total", count)])
    assert stations(write(tmp_path, "site,time,count\n" + "".join(rows))) == found


@pytest.mark.parametrize(
    ("header", "channels"),
    [
        ("speed", ["speed"]),
        ("Occupancy (%)", ["occupancy (%)"]),
        ("temperature", ["temperature"]),
        ("flow,speed_mph,occupancy,samples", ["flow", "speed_mph", "occupancy", "samples"]),
        ("flow,latitude,wind_speed,speed_status", ["flow"]),
    ],
)
def test_beside_station_id_and_time_a_measure_is_a_channel(tmp_path, header, channels):
    cells = ",".join(f"{60 + n}.5" for n in range(header.count(",") + 1))
    path = write(tmp_path, f"station_id,time,{header}\nA,2024-03-04 07:00,{cells}\n")
    assert [channel for _, _, channel in counters(path)[0]] == channels
