import sys
from datetime import timedelta

import pytest

from nightfleet_core.errors import Refusal
from nightfleet_tasks.routes.conditions import layered, outlooks_of
from tests.routes.builders import MONDAY, ask, forecasts, jam_at_b, links, stations, times


@pytest.fixture
def network(tmp_path):
    return links(tmp_path)


def rush(_, hour):
    return 400 if 7.75 <= hour < 9.5 else 100


def test_without_forecasts_it_is_the_plain_quickest_route_and_says_so(network):
    answer = ask(network, "a", "d", 8)
    assert (stations(answer.best), times(answer.best)) == ("abd", "08:00-08:10")
    assert not answer.uses_forecasts
    assert "this is the plain quickest route" in answer.in_words()
    [other] = answer.alternatives
    assert (other.merit, stations(other), other.minutes_saved) == ("other way", "acd", -2)


@pytest.mark.parametrize(
    ("channel", "value"),
    [("speed", jam_at_b), ("travel_time", lambda *at: 3600 / jam_at_b(*at))],
)
def test_a_jam_is_avoided_only_while_it_lasts(network, channel, value):
    answer = ask(network, "a", "d", 8, forecasts(channel, value))
    # Each half of the way by b has one end at a quarter of its speed: 2 x 5 x (1 + 4) / 2 minutes.
    assert (stations(answer.best), answer.best.minutes_saved) == ("acd", 13)
    assert (answer.alternatives[0].merit, answer.alternatives[0].minutes) == ("plain", 25)
    assert answer.advice.endswith("that saves 13 min.")
    later = ask(network, "a", "d", 12, forecasts(channel, value))
    assert (stations(later.best), times(later.best)) == ("abd", "12:00-12:10")


@pytest.mark.parametrize("channel", ["speed", "travel_time", "occupancy", "entries"])
def test_a_closure_is_avoided_while_it_lasts_and_named_if_it_cannot_be(network, channel):
    rows = forecasts(channel, lambda at, hour: None if at == "b" and 6 <= hour < 10 else 60)
    answer = ask(network, "a", "d", 8, rows)
    assert (stations(answer.best), answer.alternatives) == ("acd", [])
    assert answer.advice.endswith("The plain route is closed at b.")
    later = ask(network, "a", "d", 10, rows).best
    assert (stations(later), times(later)) == ("abd", "10:00-10:10")
    assert "closed at b, and no way is open" in ask(network, "a", "b", 8, rows).advice
    assert times(ask(network, "a", "b", 9.75, rows).best) == "10:00-10:05"


@pytest.mark.parametrize("channel", ["speed", "travel_time"])
def test_a_forecast_of_zero_is_no_fast_link(network, channel):
    def value(station, hour):
        if channel == "speed":
            return 60 * (station != "b")
        return 0 if 7.5 <= hour < 9 else 3600 / jam_at_b(station, hour)

    assert stations(ask(network, "a", "d", 8, forecasts(channel, value)).best) == "acd"


def test_a_link_is_as_slow_as_when_it_is_reached(tmp_path):
    network = links(tmp_path, "from,to,minutes\nx,a,60\na,b,5\nb,d,5\na,c,6\nc,d,6\n")
    answer = ask(network, "x", "d", 5.5, forecasts("speed", jam_at_b), shift=0)
    assert stations(answer.best) == "xacd"


def test_a_jam_that_fills_the_forecasts_needs_the_links_speed(tmp_path, network):
    hour = forecasts("speed", jam_at_b, hours=(8, 9))
    assert "a column named speed" in ask(network, "a", "d", 8, hour).cautions[0]
    text = "from,to,minutes,speed,sensor\na,b,5,60,b\nb,d,5,60,\na,c,6,60,\nc,d,6,60,\n"
    answer = ask(links(tmp_path, text), "a", "d", 8, hour)
    assert (answer.best.minutes, answer.best.minutes_saved, answer.cautions) == (12, 20.5, [])


def test_a_crowd_moves_the_trip_by_at_most_the_shift_and_never_into_the_past(network):
    rows = forecasts("entries", rush)
    answer = ask(network, "a", "d", 8, rows, language="zh")
    assert (times(answer.best), answer.best.minutes_saved) == ("07:30-07:40", 0)
    assert answer.best.crowding_saved == pytest.approx(0.75, abs=0.02)
    assert answer.advice.startswith("建议07:30出发，07:40到达。与08:00走常规路线相比，拥挤程度低7")
    assert times(ask(network, "a", "d", 8.5, rows).best) == "08:30-08:40"
    assert times(ask(network, "a", "d", 8, rows, MONDAY + timedelta(hours=8)).best) == "08:00-08:10"


def test_a_station_or_a_time_without_a_forecast_is_not_taken_for_a_quiet_one(network):
    answer = ask(network, "a", "d", 8, forecasts("entries", rush, "abd", hours=(8, 8.25)))
    assert (stations(answer.best), times(answer.best)) == ("abd", "08:00-08:10")
    assert answer.uses_forecasts


def test_forecasts_of_another_day_or_other_stations_are_not_used(network):
    old = forecasts("speed", jam_at_b, day=MONDAY - timedelta(7))
    assert not ask(network, "a", "d", 8, old).uses_forecasts
    assert "[routes.stations]" in ask(network, "a", "d", 8, forecasts("n", rush, "z")).cautions[0]


def test_the_next_steps_go_before_the_whole_day():
    near, whole = forecasts("n", lambda *_: 2, "a", (1, 1.5)), forecasts("n", lambda *_: 1, "a")
    [outlook] = layered(map(outlooks_of, (near, whole))).values()
    assert outlook.values.tolist() == [1] * 4 + [2] * 2 + [1] * 90


def test_a_change_of_line_costs_its_minutes(tmp_path):
    network = links(tmp_path, "from,to,minutes,line\na,b,5,1\nb,d,5,2\na,d,11,3\n")
    answer = ask(network, "a", "d", 23.9)
    assert (answer.best.legs[0].line, times(answer.best)) == ("3", "23:54-00:05")
    assert (stations(answer.alternatives[0]), answer.alternatives[0].minutes) == ("ab bd", 12)


def test_a_link_runs_both_ways_unless_it_is_told_otherwise(tmp_path):
    network = links(tmp_path, "From;To;Minutes;One way\na;b;1,5;\nb;a;4;\nb;c;1;yes\nc;d;2;no\n")
    minutes = [ask(network, *ends, 8).best.minutes for ends in ("ab", "ba", "dc")]
    assert minutes == [1.5, 4, 2]
    with pytest.raises(Refusal, match='no way from "c" to "b"'):
        ask(network, "c", "b", 8)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("from,to\na,b\n", "no column holds the minutes"),
        ("from,to,minutes\na,b,-1\n", "line 2 .* not from 0 to 600"),
        ("from,to,minutes\na,b,1\nb,c,\n", "line 3 .* not from 0 to 600"),
        ("from,to,minutes\na,b,1\na,b,2\n", "line 3 gives the link .* again"),
        ("from,to,minutes,speed\na,b,1,0\n", "not above 0"),
        ("from,to,minutes,oneway\na,b,1,-1\n", "neither yes nor no"),
    ],
)
def test_a_wrong_table_of_links_is_refused_with_its_cause(tmp_path, text, cause):
    with pytest.raises(Refusal, match=cause):
        links(tmp_path, text)


def test_without_networkx_the_refusal_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "networkx", None)
    with pytest.raises(Refusal, match=r"pip install .*\[routes\]"):
        links(tmp_path)
