from dataclasses import replace
from datetime import datetime
from types import SimpleNamespace

import numpy as np
import pytest
from pydantic import ValidationError

from nightfleet_core.errors import Refusal
from nightfleet_core.models.private import PrivateState
from nightfleet_core.reports.html import render
from nightfleet_core.task import PeerSum
from nightfleet_tasks.traffic.serving.questions import TrafficQuestion
from tests.traffic.builders import (
    by_day_only,
    database,
    device,
    keeping,
    owner,
    scaled,
    seconds,
    simulate,
    together,
    traffic,
)

TASK, _ = traffic()
NOON = "2025-03-21T12:00:00"
WEST = replace(by_day_only(owner(["a", "b"], range(20))), links=(("a", "b"),))
EAST = by_day_only(owner(["c", "d"], range(20), minutes=15, seed=1))


def no_peers(key):
    return PeerSum(None, 0, "the broker cannot be reached")


def ask(db, served, ask_peers=no_peers, **question):
    return TASK.predict(db, served, TrafficQuestion(**question), ask_peers)


def night(folder, **settings):
    records = replace(together(WEST, EAST), links=WEST.links)
    trained, tested = simulate(records, devices=2, rounds=2, **settings)
    west, east = trained.served.values()
    dbs = {"west_db": device(WEST, folder / "west"), "east_db": device(EAST, folder / "east")}
    return SimpleNamespace(west=west, east=east, tested=tested, **dbs)


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    return night(tmp_path_factory.mktemp("fleet"), interval_minutes=60)


@pytest.fixture(scope="module")
def last_hour_fleet(tmp_path_factory):
    return night(tmp_path_factory.mktemp("fleet"), last_hour_only=True)


@pytest.mark.parametrize(
    "which", ["fleet", pytest.param("last_hour_fleet", marks=pytest.mark.slow)]
)
def test_a_device_forecasts_by_day_what_the_simulation_tested(request, which):
    fleet = request.getfixturevalue(which)

    def ask_west(key):
        return PeerSum(TASK.summary(fleet.west_db, fleet.west, key), devices=1)

    answer = ask(fleet.east_db, fleet.east, ask_west, time=NOON)
    alone = ask(fleet.east_db, fleet.east, time=NOON)

    tested = {tuple(row[:4]): row[4] for row in fleet.tested.predictions()}
    assert len(answer.forecasts) == 2 * 4 * 2
    for each in answer.forecasts:
        key = each.station, each.time.isoformat(), each.step, each.channel
        assert each.prediction == pytest.approx(tested[key], abs=0.01)
        assert 0 <= each.low < each.prediction < each.high
    assert (answer.alone, answer.peers, answer.cautions) == (False, 1, [])
    assert answer.in_words().endswith("forecast with 1 other device.")
    assert alone.forecasts != answer.forecasts


def test_a_device_without_peers_forecasts_alone_and_says_why(fleet):
    answer = ask(fleet.west_db, fleet.west, station="b", time=NOON)
    assert (answer.alone, answer.peers) == (True, 0)
    assert {each.station for each in answer.forecasts} == {"b"}
    assert answer.in_words().endswith("alone: the broker cannot be reached.")


@pytest.mark.parametrize("total", [np.full((1, 16, 10), np.nan), np.ones(3), -np.ones((1, 16, 10))])
def test_a_sum_that_cannot_be_right_is_set_aside(fleet, total):
    answer = ask(fleet.west_db, fleet.west, lambda key: PeerSum(total, 1), time=NOON)
    assert answer.alone
    assert answer.forecasts == ask(fleet.west_db, fleet.west, time=NOON).forecasts


def test_readings_from_the_origin_on_never_change_a_forecast(fleet, tmp_path):
    changed = device(scaled(WEST, lambda times: 1 + 9 * (times >= seconds(NOON))), tmp_path)
    assert ask(changed, fleet.west, time=NOON) == ask(fleet.west_db, fleet.west, time=NOON)


@pytest.mark.slow
def test_the_last_hour_model_needs_nothing_but_its_steps_in(last_hour_fleet, tmp_path):
    fleet, noon = last_hour_fleet, seconds(NOON)
    latest = keeping(WEST, lambda times: (times >= noon - 4 * 3600) & (times < noon))
    expected = ask(fleet.west_db, fleet.west, time=NOON)
    assert ask(device(latest, tmp_path), fleet.west) == expected


@pytest.mark.parametrize(("newest", "origin"), [("11:45", 12), ("12:15", 12), ("12:45", 13)])
def test_a_forecast_starts_after_the_newest_whole_step(fleet, tmp_path, newest, origin):
    so_far = keeping(EAST, lambda times: times <= seconds(f"2025-03-21T{newest}"))
    answer = ask(device(so_far, tmp_path), fleet.east)
    assert answer.forecasts[0].time == datetime(2025, 3, 21, origin)


def test_steps_in_the_closed_night_get_no_forecast(fleet):
    answer = ask(fleet.west_db, fleet.west, station="a", time="2025-03-21T22:00")
    assert {each.time.hour for each in answer.forecasts} == {22, 23}


def test_after_closing_time_the_forecast_is_for_the_next_opening(fleet):
    answer = ask(fleet.west_db, fleet.west)
    assert answer.forecasts[0].time == datetime(2025, 3, 23, 6)


def test_stations_may_open_and_close_between_nights(fleet, tmp_path):
    closed = keeping(WEST.of(["b"]), lambda times: times < seconds("2025-03-19"))
    opened = scaled(owner(["new"], range(18, 19)), lambda times: np.full(times.size, 10))
    db = device(together(WEST.of(["a"]), closed, opened), tmp_path)

    answer = ask(db, fleet.west, time=NOON)

    newcomer = [each.prediction for each in answer.forecasts if each.station == "new"]
    assert len(newcomer) == 8
    assert 1000 < min(newcomer) <= max(newcomer) < 1700  # its last four steps average 1,340
    assert answer.cautions == [
        'The latest steps have no readings, so the forecast rests on earlier days, for "b".',
        'This release was not trained on "new".',
    ]


def test_a_device_that_missed_the_night_still_forecasts(fleet):
    answer = ask(fleet.west_db, replace(fleet.west, private=PrivateState()), time=NOON)
    assert answer.forecasts[0].prediction == pytest.approx(100, abs=15)
    assert "not calibrated" in answer.cautions[-1]


def test_questions_that_have_no_answer_are_refused_with_the_cause(fleet):
    with pytest.raises(Refusal, match=r'no station "c"\. It has "a", "b"'):
        ask(fleet.west_db, fleet.west, station="c")
    with pytest.raises(Refusal, match="no forecast from 2031-01-01T12:00"):
        ask(fleet.west_db, fleet.west, time="2031-01-01T12:30")
    with pytest.raises(Refusal, match="no readings yet"):
        ask(database(), fleet.west)
    with pytest.raises(ValidationError, match="without a zone"):
        TrafficQuestion(time="2025-03-21T12:00Z")


@pytest.mark.parametrize("key", ["", "noon", "2025-03-21T12:07:00", NOON + "Z", "0001-01-01"])
def test_a_key_that_names_no_step_is_refused(fleet, key):
    with pytest.raises(Refusal, match="not the start of a step"):
        TASK.summary(fleet.west_db, fleet.west, key)


def test_a_device_without_readings_for_the_moment_gives_no_summary(fleet):
    assert TASK.summary(fleet.west_db, fleet.west, "2025-03-25T12:00:00") is None
    assert TASK.summary(database(), fleet.west, NOON) is None
    assert TASK.summary(fleet.west_db, fleet.west, NOON).shape == (1, 16, 10)


def test_the_device_page_works_before_and_after_the_first_release(fleet):
    def page(db, served):
        return render("", "", TASK.device_report(db, served))

    assert "no readings yet" in page(database(), None)
    assert "no release yet" in page(fleet.west_db, None)
    assert "Station a, " in page(fleet.west_db, fleet.west)
