"""`--station` and `--channel`."""

import pytest

from nightfleet_core.tables.options import ReadOptions
from nightfleet_tasks.traffic.records.reading import CounterFile
from tests.tables.builders import counters, refusal, write

AT = "2024-03-04 07:00:00"
ONE = f"Datum,Anzahl\n{AT},5\n"
TWO = f"Datum,In,Out\n{AT},5,6\n"
LONG = f"station_id,time,Entries (people),Exits\nA,{AT},5,6\nB,{AT},,\n"
DAYS = "date,07:00,08:00\n2024-03-04,5,\n"


@pytest.mark.parametrize(
    ("table", "counts"),
    [(ONE, {"count": 5}), (DAYS, {"count": 5}), (TWO, {"in": 5, "out": 6})],
)
def test_a_station_can_be_named_and_its_columns_are_its_channels(tmp_path, table, counts):
    found, _ = counters(write(tmp_path, table), station=" Mill  Road ")
    assert found == {("Mill Road", AT, channel): count for channel, count in counts.items()}


@pytest.mark.parametrize(
    ("table", "station", "stations", "by_header"),
    [
        (ONE, None, ["Anzahl"], True),
        (TWO, None, ["In", "Out"], True),
        (DAYS, None, ["count"], True),
        (TWO, "'007", ["007"], False),
        (LONG, None, ["A"], False),
    ],
)
def test_a_file_tells_its_stations_and_whether_headers_name_them(
    tmp_path, table, station, stations, by_header
):
    file = CounterFile(write(tmp_path, table), ReadOptions(station=station))
    assert (file.stations, file.named_by_header) == (stations, by_header)


@pytest.mark.parametrize(
    ("table", "options", "channels"),
    [
        (LONG, {"channel": ("ENTRIES=Inflow",)}, {"inflow": 5, "exits": 6}),
        (TWO, {"station": "A", "channel": ("in=out", "out=in")}, {"out": 5, "in": 6}),
        (ONE, {"station": "A", "channel": ("Anzahl=bikes",)}, {"bikes": 5}),
        (ONE, {"channel": ("count=bikes",)}, {"bikes": 5}),
    ],
)
def test_channels_can_be_renamed(tmp_path, table, options, channels):
    found, _ = counters(write(tmp_path, table), **options)
    assert {channel: count for (_, _, channel), count in found.items()} == channels


@pytest.mark.parametrize(
    ("table", "options", "cause"),
    [
        (LONG, {"station": "C"}, '"station_id" names this file\'s stations'),
        (ONE, {"station": " "}, "may not be blank"),
        (ONE, {"station": "x" * 501}, "longer than 500"),
        (LONG, {"channel": ("bikes=in",)}, 'They are "entries (people)", "exits"'),
        (LONG, {"channel": ("entries=Exits",)}, 'would all be "exits"'),
        (LONG, {"channel": ("exits=a", "exits=b")}, "two names"),
        (LONG, {"channel": ("exits",)}, "takes OLD=NEW"),
    ],
)
def test_a_name_that_cannot_be_given_is_refused(tmp_path, table, options, cause):
    assert cause in refusal(counters, write(tmp_path, table), **options)
