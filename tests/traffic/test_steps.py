"""Each station keeps its own step. All counts here are synthetic."""

from dataclasses import replace
from datetime import datetime

import numpy as np
import pytest

from nightfleet_core.seeds import rng_for
from nightfleet_core.task import PeerSum
from nightfleet_tasks.traffic.serving.questions import TrafficQuestion
from tests.traffic.builders import (
    by_day_only,
    day,
    device,
    keeping,
    owner,
    scaled,
    seconds,
    simulate,
    terms,
    together,
    traffic,
)

TASK, STUDY = traffic()
QUARTERLY = by_day_only(owner("abc", range(16), minutes=15))
HOURLY = scaled(owner(["d"], range(16), seed=1), lambda times: np.full(times.size, 4))
OWN = together(QUARTERLY.of(["c"]), HOURLY)  # of the second owner


@pytest.fixture(scope="module")
def night():
    return simulate(together(QUARTERLY, HOURLY), devices=2, rounds=2)


def ask(db, served, peers=lambda key: PeerSum(None, 0), **question):
    return TASK.predict(db, served, TrafficQuestion(**question), peers)


def starts(answer):
    firsts = (each for each in answer.forecasts if each.step == 1)
    return {(each.station, f"{each.time:%d %H:%M}", each.minutes) for each in firsts}


def test_an_hourly_station_leaves_the_others_forecasts_as_they_were(night):
    _, without = simulate(QUARTERLY, devices=2, rounds=2)
    np.testing.assert_array_equal(np.isnan(night[1].forecast), np.isnan(without.forecast))
    assert np.nanmean(np.abs(night[1].forecast / without.forecast - 1)) < 0.01

    report = STUDY.report(night[1], [])
    [hourly] = report.figures["other_steps"]
    assert (hourly["stations"], hourly["interval_minutes"]) == (["d"], 60)
    assert hourly["methods"]["fedstgd"]["mape"] < 12
    assert 'Steps of 60 minutes are kept by "d"' in report.summary[-1]


def test_a_device_with_two_steps_forecasts_what_the_simulation_tested(night, tmp_path):
    (first, second), tested = night[0].served.values(), night[1]
    peer, db = device(QUARTERLY.of("ab"), tmp_path / "peer"), device(OWN, tmp_path / "own")

    def peers(key):
        return PeerSum(TASK.summary(peer, first, key), 1)

    answer = ask(db, second, peers, time="2025-03-17T12:00")

    rows = {tuple(row[:4]): row[4] for row in tested.predictions()}
    assert len(answer.forecasts) == 2 * 4 * 2
    for each in answer.forecasts:
        key = each.station, each.time.isoformat(), each.step, each.channel
        assert each.prediction == pytest.approx(rows[key], abs=0.01)
    assert (answer.interval_minutes, answer.cautions) == (15, [])
    assert "Station d, per 60 minutes" in answer.in_words()
    assert ask(db, second, station="d").interval_minutes == 60


@pytest.mark.parametrize(
    ("quarterly", "hourly", "expected"),
    [
        ("17T12:15", "17T11:00", ("17 12:30", "17 12:00")),
        ("17T12:00", "17T12:00", ("17 12:15", "17 13:00")),
        ("17T12:15", "16T20:00", ("17 12:30", "17 12:00")),
        ("17T23:45", "18T01:00", ("18 06:00", "18 02:00")),
    ],
)
def test_each_step_starts_after_its_own_newest_reading(
    night, tmp_path, quarterly, hourly, expected
):
    so_far = together(
        keeping(OWN.of(["c"]), lambda times: times <= seconds(f"2025-03-{quarterly}")),
        keeping(HOURLY, lambda times: times <= seconds(f"2025-03-{hourly}")),
    )
    answer = ask(device(so_far, tmp_path), night[0].served["owner-2"])
    assert starts(answer) == {("c", expected[0], 15), ("d", expected[1], 60)}


@pytest.mark.parametrize("minutes", [5, 60, 1440])
def test_a_station_of_any_step_may_open_between_nights(night, tmp_path, minutes):
    db = device(together(OWN, owner(["new"], range(6, 16), minutes)), tmp_path)
    made = ask(db, night[0].served["owner-2"], station="new").forecasts
    assert {(each.minutes, each.time) for each in made if each.step == 1} == {
        (minutes, datetime(2025, 3, 19))
    }
    assert made[0].prediction == pytest.approx(100, rel=0.15)


def test_a_release_from_before_stations_kept_their_steps_keeps_its_one_step(night, tmp_path):
    served = night[0].served["owner-2"]
    details = {key: its for key, its in served.terms.details.items() if key != "own_steps"}
    old = replace(served, terms=served.terms.with_(details=details))
    answer = ask(device(OWN, tmp_path), old, time="2025-03-17T12:00")
    assert starts(answer) == {("c", "17 12:00", 15)}


def test_a_longer_step_never_trains_on_the_held_out_days():
    task, _ = traffic(held_out_from=day(12), round_steps=60)
    records = together(QUARTERLY, owner(["daily"], range(16), minutes=1440))
    agreed = terms(task, a=records)

    def targets(records):
        batches = task.dataset(records, agreed).batches(rng_for("own"), rng_for("shared"))
        return np.array([batch["counts"] * batch["share"] for batch in batches])

    changed = scaled(records, lambda times: 1 + 9 * (times >= seconds("2025-03-15")))
    assert targets(records)[:, :, -1].any()
    np.testing.assert_array_equal(targets(records), targets(changed))
