import math
import shutil
from datetime import timedelta

import numpy as np
import pytest

from nightfleet_core.errors import Refusal
from nightfleet_tasks.routes.gtfs import files, trips
from nightfleet_tasks.routes.gtfs.timetable import Timetable
from tests.routes.builders import MONDAY, ask, forecasts, stations, times

CALLS = "trip_id,arrival_time,departure_time,stop_id,stop_sequence,pickup_type,drop_off_type\n"
TRANSFERS = "from_stop_id,to_stop_id,transfer_type,min_transfer_time,from_route_id\n"
# Red runs from a to the station b every ten minutes, and blue on to d. The owl runs after midnight.
FEED = {
    "stops": "\ufeffstop_id,stop_name,location_type,parent_station,stop_lat,stop_lon\r\n"
    'a,Alder,,,50,8\nb,"Birch, Main",1,,50.1,8\nb1,,0,b,,\nb2,,0,b,,\nc,Cedar,,,50.2,8\n'
    "d,Dock,,,50.3,8\ne,Dock east,,,50.3,8.003\n",
    "routes": "route_id,route_short_name,route_long_name\nr,red,\nl,,blue\no,owl,\n",
    "trips": "route_id,service_id,trip_id\nr,week,red\nl,week,b1\nl,week,b2\no,week,owl\n",
    "calendar": "service_id,monday,tuesday,wednesday,thursday,friday,saturday,sunday,"
    "start_date,end_date\nweek,1,1,1,1,1,0,0,20240101,20240630\n",
    "frequencies": "trip_id,start_time,end_time,headway_secs\nred,7:00:00,09:00:00,600\n",
    "stop_times": CALLS + "red,00:10:00,00:10:00,b1,7\nred,00:00:00,00:00:00,a,3\n"
    "b1,08:13:00,08:13:00,b2,1\nb1,,,c,2\nb1,08:23:00,08:23:00,d,3\n"
    "b2,08:43:00,08:43:00,b2,1\nb2,08:48:00,08:48:00,c,2,0,1\nb2,08:53:00,08:53:00,d,3\n"
    "owl,24:30:00,24:30:00,a,1\nowl,25:05:00,25:05:00,d,2\n",
}


@pytest.fixture
def feed(tmp_path):
    def of(**changed):
        shutil.rmtree(folder := tmp_path / "feed", ignore_errors=True)
        folder.mkdir()
        for name, text in (FEED | changed).items():
            if text is not None:
                (folder / f"{name}.txt").write_bytes(text.encode(errors="surrogateescape"))
        return Timetable(folder, 2)

    return of


@pytest.mark.parametrize(("station", "closed"), [("c", []), ("b", ["Birch, Main"])])
def test_a_vehicle_runs_through_a_closed_station_but_nobody_changes_there(feed, station, closed):
    rows = forecasts("entries", lambda at, hour: None if at == station else 10)
    best = ask(feed(), "a", "d", 8, rows, shift=0).best
    assert (stations(best), best.closed) == ("ab bcd", closed)


def test_a_journey_changes_within_a_station_and_walks_to_a_stop_nearby(feed):
    best = ask(feed(), "Alder", "Dock east", 7.9).best
    assert (stations(best), times(best)) == ("ab bcd de", "07:59-08:27")
    assert [leg.line for leg in best.legs] == ["red", "blue", None]
    assert best.legs[0].end == "Birch, Main"


@pytest.mark.parametrize("inside", ["feed", None])
def test_a_zip_reads_as_its_folder_does(feed, tmp_path, inside):
    expected = ask(feed(), "a", "d", 7.9)
    root = tmp_path if inside else tmp_path / "feed"
    shutil.make_archive(tmp_path / "packed", "zip", root, inside)
    assert ask(Timetable(tmp_path / "packed.zip", 2), "a", "d", 7.9) == expected


def test_a_stop_without_a_time_lies_between_its_neighbours_and_one_may_be_closed(feed):
    assert times(ask(feed(), "b", "c", 8.2).best) == "08:12-08:18"
    assert ask(feed(), "b", "c", 8.5).best.arrive == MONDAY + timedelta(1, hours=8.3)


def test_the_end_of_a_frequency_is_no_departure(feed):
    assert times(ask(feed(), "a", "b", 8.75).best) == "08:49-09:00"
    assert times(ask(feed(), "a", "b", 8.9).best) == "06:59-07:10"


def test_a_time_past_midnight_belongs_to_the_day_before(feed):
    tuesday, saturday, monday = (ask(feed(), "a", "d", 24 * n).best for n in (1, 5, 0))
    assert times(tuesday) == times(saturday) == "00:29-01:05"
    assert monday.arrive == MONDAY + timedelta(hours=8, minutes=23)


def test_the_calendar_and_its_exceptions_say_what_runs(feed):
    dates = "service_id,date,exception_type\nweek,20240129,2\nweek,20240203,1\n"
    with pytest.raises(Refusal, match="no way"):
        ask(feed(), "a", "b", 5 * 24 + 8)
    assert ask(feed(calendar_dates=dates), "a", "b", 8).best.leave.day == 30
    assert ask(feed(calendar=None, calendar_dates=dates), "a", "b", 5 * 24 + 8).best.minutes == 10
    with pytest.raises(Refusal, match="runs from 2024-01-01 to 2024-06-30"):
        ask(feed(), "a", "b", 24 * 200)


@pytest.mark.parametrize(
    ("rules", "arrival"),
    [
        ("", "08:23"),
        ("b,b,2,240\n", "08:53"),
        ("b1,b2,1\nb,b,2,240\n", "08:23"),
        ("b1,b2,3\n", "01:05"),
        ("b1,b2,3,,o\n", "08:23"),
    ],
)
def test_the_feeds_transfers_hold(feed, rules, arrival):
    answer = ask(feed(transfers=TRANSFERS + rules), "a", "d", 8)
    assert times(answer.best)[6:] == arrival
    assert bool(answer.cautions) == rules.endswith("o\n")


def test_a_crowd_at_a_named_station_moves_the_trip_to_another_train(feed):
    rows = forecasts("exits", lambda _, hour: 500 if 7.75 <= hour < 9.5 else 50, ["Alder", "b1"])
    assert times(ask(feed(), "a", "b", 8, rows).best) == "07:30-07:40"


def at(minute):
    return f"{minute // 60}:{minute % 60:02}:00"


@pytest.mark.parametrize("seed", range(12))
def test_the_arrival_is_the_earliest_that_any_chain_of_trips_allows(feed, seed):
    rng = np.random.default_rng(seed)
    lines = [rng.permutation(list("abcdef"))[:4].tolist() for _ in range(5)]
    runs = [
        (lines[rng.integers(5)], (rng.integers(480, 560) + rng.integers(0, 9, 8).cumsum()).tolist())
        for _ in range(30)
    ]
    network = feed(
        stops="stop_id\n" + "\n".join("abcdef"),
        trips="route_id,service_id,trip_id\n" + "".join(f"r,week,{n}\n" for n in range(30)),
        frequencies=None,
        stop_times=CALLS
        + "".join(
            f"{n},{at(clock[2 * i])},{at(clock[2 * i + 1])},{stop},{i}\n"
            for n, (stops, clock) in enumerate(runs)
            for i, stop in enumerate(stops)
        ),
    )
    start = lines[0][0]
    arrive = dict.fromkeys("abcdef", math.inf) | {start: 490 - 2}
    for stops, clock in runs * 6:
        for i, stop in enumerate(stops):
            if arrive[stop] + 2 <= clock[2 * i + 1]:
                for j in range(i + 1, 4):
                    arrive[stops[j]] = min(arrive[stops[j]], clock[2 * j])
    reached = {stop: its for stop, its in arrive.items() if stop != start and its < math.inf}
    assert reached
    for stop, minute in reached.items():
        assert ask(network, start, stop, 490 / 60).best.arrive == MONDAY + timedelta(minutes=minute)


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        ({"trips": None}, "it has no trips.txt"),
        ({"stops": FEED["stops"].replace(",", ";")}, "GTFS asks for commas"),
        ({"stops": "stop_id,stop_name\na,Z\udcfcrich\n"}, "not in UTF-8"),
        ({"stop_times": CALLS}, "has no rows"),
        ({"stop_times": CALLS + "owl,8 AM,8 AM,a,1\n"}, 'line 2: "8 AM" is no time'),
        ({"stop_times": CALLS + "owl,,,z,1\n"}, '"z" is not in stops.txt'),
        ({"calendar": FEED["calendar"].replace("20240630", "30.6.24")}, "is no date"),
        ({"frequencies": FEED["frequencies"].replace("600", "0")}, "headway_secs is 0"),
    ],
)
def test_a_wrong_feed_is_refused_with_its_cause(feed, changed, cause):
    with pytest.raises(Refusal, match=cause):
        feed(**changed)


def test_a_feed_past_a_limit_or_cut_short_is_refused(feed, tmp_path, monkeypatch):
    (tmp_path / "cut.zip").write_bytes(b"PK\x03\x04 and no more")
    with pytest.raises(Refusal, match="no whole zip"):
        Timetable(tmp_path / "cut.zip", 2)
    monkeypatch.setattr(trips, "MOST_ROWS", 20)
    with pytest.raises(Refusal, match="more than 20 stop times"):
        feed()
    monkeypatch.setattr(files, "MOST_FILE_BYTES", 100)
    with pytest.raises(Refusal, match=r"stops\.txt has more than"):
        feed()


def test_a_trip_that_runs_back_in_time_is_left_out_and_named(feed):
    network = feed(stop_times=FEED["stop_times"].replace("25:05", "01:05"))
    assert '"owl"' in ask(network, "a", "b", 8).cautions[0]
