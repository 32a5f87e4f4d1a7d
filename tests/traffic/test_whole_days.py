"""Forecasts of whole days, on made-up counts."""

from dataclasses import replace

import numpy as np
import pytest
from pydantic import ValidationError

from nightfleet_core.errors import Refusal
from nightfleet_tasks.traffic.evaluation.days_ahead import DaysAhead
from nightfleet_tasks.traffic.records.clock import DAY, day_number
from nightfleet_tasks.traffic.serving.whole_days import DayForecaster, blocks_of
from nightfleet_tasks.traffic.training.terms import TrafficTerms
from nightfleet_tasks.traffic.training.tracks import tracks_of
from tests.traffic.builders import CALENDAR, day, device, ingest, owner, scaled, terms, traffic
from tests.traffic.test_serving import WEST, ask, fleet  # noqa: F401

TASK, _ = traffic()
FIRST = day_number(day(0))


def track_of(records):
    [track] = tracks_of(records, TrafficTerms.of(terms(TASK, west=owner())))
    return track


def test_busy_fridays_are_learned_and_the_interval_holds_at_every_distance():
    records = scaled(owner("abcd", range(49)), lambda t: 1 + 0.3 * ((t // DAY - FIRST) % 7 == 4))
    track = track_of(records)
    tested = DaysAhead([(track, track.flows)], CALENDAR)
    for its in tested.figures(range(FIRST + 42, FIRST + 49), [1, 4, 7]):
        assert its["mae"] < 0.9 * its["usual_mae"]
        assert 0.75 < its["coverage"] < 0.85


@pytest.mark.parametrize("distance", [1, 6])
def test_no_day_of_a_short_history_is_much_worse_than_the_usual_day(distance):
    track = track_of(owner("abcd", range(18)))
    tested = DaysAhead([(track, track.flows)], CALENDAR)
    for number in range(FIRST + distance, FIRST + 18):
        [its] = tested.figures(range(number, number + 1), [distance])
        assert its["mae"] < 1.2 * its["usual_mae"]


@pytest.mark.parametrize("distance", [1, 3])
def test_no_later_reading_changes_a_forecast(distance):
    records, wanted = owner(days=range(30)), FIRST + 25
    changed = scaled(records, lambda times: 1 + (times // DAY > wanted - distance))
    one, other = (
        DayForecaster(track_of(its), CALENDAR).forecast(wanted, distance)
        for its in (records, changed)
    )
    np.testing.assert_equal(one, other)


def test_blocks_hold_every_station_once():
    stations = [str(number) for number in range(130)]
    assert [len(block) for block in blocks_of(stations)] == [43, 43, 44]
    assert [name for block in blocks_of(stations) for name in block] == stations


def test_a_device_answers_for_each_open_step_of_a_day_next_week(fleet):  # noqa: F811
    answer = ask(fleet.west_db, fleet.west, date=day(26))
    assert len(answer.forecasts) == 2 * 18 * 2
    assert (answer.date, answer.cautions) == (day(26), [])
    for each in answer.forecasts:
        usual = 100 + 60 * np.sin(2 * np.pi * each.time.hour / 24)
        assert each.time.date() == day(26)
        assert each.low < each.prediction < each.high and abs(each.prediction - usual) < 30
    one = ask(fleet.west_db, fleet.west, date=day(26), station="b").forecasts
    assert one == [each for each in answer.forecasts if each.station == "b"]


def test_one_day_of_readings_gives_a_forecast_that_says_it_is_not_calibrated(fleet, tmp_path):  # noqa: F811
    db = device(replace(WEST, links=()).during(range(FIRST + 4, FIRST + 5)), tmp_path)
    answer = ask(db, fleet.west, date=day(5))
    assert len(answer.forecasts) == 72
    assert "not calibrated" in answer.cautions[0]


def test_a_closure_that_is_known_ahead_empties_its_day(fleet, tmp_path, file):  # noqa: F811
    db = device(WEST, tmp_path / "west")
    ingest(db, file("station_id,date,closure", f"a,{day(23)},yes", name="closures.csv"))
    answer = ask(db, fleet.west, date=day(23))
    assert {each.station for each in answer.forecasts if each.prediction} == {"b"}
    assert [each.station for each in answer.known_ahead] == ["a"]


@pytest.mark.parametrize(("number", "cause"), [(0, "begin on"), (34, "up to 2025-04-05")])
def test_a_day_out_of_reach_is_refused(fleet, number, cause):  # noqa: F811
    with pytest.raises(Refusal, match=cause):
        ask(fleet.west_db, fleet.west, date=day(number))


def test_a_question_has_a_time_or_a_date(fleet):  # noqa: F811
    with pytest.raises(ValidationError, match="either"):
        ask(fleet.west_db, fleet.west, date=day(21), time=f"{day(21)}T08:00")
