"""A device answers on faulty readings as on sound ones. All counts here are synthetic."""

from dataclasses import replace
from datetime import date, datetime

import numpy as np
import pytest

from nightfleet_core.errors import Refusal
from nightfleet_core.records.upkeep import Selection
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.task import PeerSum
from nightfleet_tasks.traffic.evaluation import sifting
from nightfleet_tasks.traffic.records import store
from nightfleet_tasks.traffic.records.clock import DAY, HOUR, as_time
from nightfleet_tasks.traffic.records.series import Series
from nightfleet_tasks.traffic.serving.questions import TrafficQuestion
from nightfleet_tasks.traffic.task import Traffic
from tests.traffic.builders import (
    assert_same,
    change,
    counts_file,
    day,
    device,
    ingest,
    keeping,
    owner,
    scaled,
    seconds,
    simulate,
    traffic,
    with_counts,
)

TASK, STUDY = traffic()
NOW, YESTERDAY = "2025-03-27T08:00", "2025-03-26T08:00"
WHOLE = owner("abc", range(25))
SO_FAR = keeping(WHOLE, lambda times: times < seconds(NOW))
HEADER = "station_id,time,in,out"


@pytest.fixture(scope="module")
def served():
    return simulate(WHOLE, devices=1, rounds=2)[0].served["owner-1"]


@pytest.fixture
def db(tmp_path):
    return device(SO_FAR, tmp_path / "sound")


@pytest.fixture
def ask(served):
    def ask(db, **question):
        return TASK.predict(db, served, TrafficQuestion(**question), lambda key: PeerSum(None, 0))

    return ask


def predictions(answer):
    return [each.prediction for each in answer.forecasts]


def row(time, count=100, station="a"):
    return f"{station},{as_time(time).isoformat()},{count},{count}"


@pytest.mark.parametrize("count", [65_535, 4_294_967_295])
def test_an_overflow_barely_moves_the_forecast_and_is_named(db, ask, file, count):
    before, wrong = ask(db), file(HEADER, f"a,{YESTERDAY},{count},")
    ingest(db, wrong)
    after = ask(db)

    assert predictions(after) == pytest.approx(predictions(before), rel=0.04)
    [caution] = after.cautions
    assert f'station "a" counted {count} (in) at 2025-03-26 08:00' in caution
    assert not ask(db, station="b").cautions


def test_a_spike_that_is_accepted_in_error_does_little_harm(db, ask, file):
    before = ask(db)
    ingest(db, file(HEADER, row(seconds(YESTERDAY), 65_535)))

    assert change(db, "accept", Selection("a", first=date(2025, 3, 26))) == 1

    assert 65_535 in TASK.load(db).series["a"].counts
    assert not Traffic.upkeep.doubts(db)
    assert predictions(ask(db)) == pytest.approx(predictions(before), rel=0.08)
    ingest(db, file(HEADER, row(seconds(YESTERDAY), 99_999)))
    assert Traffic.upkeep.doubts(db), "another count than the accepted one is judged anew"


def test_three_days_of_zeros_count_as_missing_and_two_weeks_are_the_new_normal(db, ask, tmp_path):
    dead = ask(device(with_counts(SO_FAR, "a", "2025-03-24T08:00", 0, 72), tmp_path / "dead"))
    closed = ask(device(with_counts(SO_FAR, "a", "2025-03-13", 0, 999), tmp_path / "closed"))

    assert predictions(dead) == pytest.approx(predictions(ask(db)), rel=0.1)
    assert "0 (in) and 0 (out) 72 times from 2025-03-24 08:00" in dead.cautions[0]
    assert max(each.prediction for each in closed.forecasts if each.station == "a") < 15
    assert not closed.cautions


@pytest.mark.parametrize("stations", ["a", "abc"])
@pytest.mark.parametrize("ahead", [8 * HOUR, 21 * DAY, 50 * DAY, 37 * 365 * DAY, -55 * 365 * DAY])
def test_a_count_with_a_wrong_date_moves_nothing(db, ask, file, ahead, stations):
    before, holdings, loaded = ask(db), Traffic.holdings(db), TASK.load(db)
    ingest(db, file(HEADER, *(row(seconds(NOW) + ahead, station=name) for name in stations)))

    assert ask(db).forecasts == before.forecasts
    assert Traffic.holdings(db).newest == holdings.newest
    assert_same(TASK.load(db), loaded)
    assert sum(each.records for each in Traffic.upkeep.doubts(db)) == len(stations)
    assert ahead < 0 or f"{as_time(seconds(NOW) + ahead):%Y-%m-%d %H:%M}" in ask(db).cautions[0]
    assert Traffic.drop_old(db, 25) == 0


@pytest.mark.parametrize(
    ("station", "hours"), [("a", [2]), ("newcomer", [8]), ("a", range(8, 18)), ("a", range(24, 28))]
)
def test_counts_that_are_believed_but_early_move_no_origin(db, ask, file, station, hours):
    ingest(db, file(HEADER, *(row(seconds(NOW) + n * HOUR, 100 + n, station) for n in hours)))
    assert ask(db).forecasts[0].time == datetime.fromisoformat(NOW)


def test_one_station_that_goes_on_while_the_rest_are_silent_moves_the_origin(db, ask, tmp_path):
    ingest(db, counts_file(WHOLE.of("a"), tmp_path))
    assert ask(db).forecasts[0].time == datetime(2025, 3, 28)


def test_a_month_in_another_past_year_costs_no_real_day_and_is_named(db, tmp_path):
    ingest(db, counts_file(owner("abc", range(365, 393)), tmp_path))
    assert Traffic.drop_old(db, 25) == 0
    [caution] = Traffic.upkeep.cautions(db)
    assert "go on from 2026-03" in caution


def test_a_month_mistyped_as_2062_costs_no_real_day_and_cannot_be_accepted(db, tmp_path):
    loaded = TASK.load(db)
    ingest(db, counts_file(owner("abc", range(13_514, 13_544)), tmp_path))

    assert Traffic.drop_old(db, 25) == 0
    assert_same(TASK.load(db), loaded)
    [doubt] = Traffic.upkeep.doubts(db)
    assert (doubt.records, doubt.first[:4]) == (30 * 24 * 3, "2062")
    assert Traffic.drop_old(db, 24) == 24 * 3

    assert change(db, "accept", Selection("b")) == 0
    assert Traffic.upkeep.doubts(db) == [doubt]


def test_a_live_feed_is_taken_in_as_it_bears_a_reading_out_and_may_correct_it(db, ask, file):
    def send(hours, count):
        for name in "abc":
            message = file(HEADER, row(seconds(NOW) + hours * HOUR, count, name))
            ingest(db, message, Traffic.ingest_live)

    send(0, 65_535)
    send(0, 150)
    with pytest.raises(Refusal, match="another count"):
        send(0, 151)
    send(8, 70)
    for hours in range(1, 9):
        send(hours, 150 - 11 * hours)
    assert not Traffic.upkeep.doubts(db)

    for hours in range(40, 43):
        assert ask(db).forecasts[0].time == datetime(2025, 3, 27, 17)
        send(hours, 100 + hours)
    assert ask(db).forecasts[0].time == datetime(2025, 3, 29, 3)


def test_inspect_names_what_a_device_would_set_aside(tmp_path):
    found = Traffic.inspect(
        counts_file(with_counts(SO_FAR, "b", YESTERDAY, 65_535), tmp_path), ReadOptions()
    )
    assert [(each.subject, each.first, each.records) for each in found.doubts] == [
        ("b", f"{YESTERDAY}:00", 1)
    ]


def faulty(records):
    records = with_counts(records, "a", "2025-03-12T08:00", 2**32)
    records = with_counts(records, "a", "2025-03-25T08:00", 65_535)
    records = with_counts(records, "b", "2025-03-13T08:00", 0, 60)
    c = records.series["c"]
    times = np.append(c.times, c.times[-1] + np.array([9 * HOUR, 21 * DAY, 13_000 * DAY]))
    misdated = Series(times, np.concatenate([c.counts, c.counts[:3]]))
    return replace(records, series={**records.series, "c": misdated})


def test_a_simulation_sets_aside_what_a_device_does(tmp_path):
    records = faulty(WHOLE)
    assert_same(TASK.load(device(records, tmp_path)), STUDY.before(records, day(20_000)))


def test_a_simulation_of_faulty_readings_keeps_its_split_and_its_accuracy(tmp_path):
    _, study = traffic()
    records = study.read(counts_file(faulty(WHOLE), tmp_path), ReadOptions())
    assert "65 of 1,803 readings" in study.notes[0]
    assert study.default_test_from(records) == study.default_test_from(WHOLE)

    sound, spoiled = (simulate(each, devices=1)[1] for each in (WHOLE, records))

    assert spoiled.days == sound.days
    maes = [np.nanmean(np.abs(each.forecast - spoiled.truth)) for each in (sound, spoiled)]
    assert maes[1] == pytest.approx(maes[0], rel=0.02)


def test_a_test_period_is_not_screened_with_hindsight():
    crowd = scaled(WHOLE, lambda times: 1 + 5 * (times >= seconds(YESTERDAY)))
    seen = sifting.as_first_seen(crowd, seconds(YESTERDAY) // DAY).series["a"].times
    assert set(sifting.believed(crowd).series["a"].times) - set(seen) == {seconds(YESTERDAY)}


def test_channels_under_other_names_are_named_as_the_cause_and_can_be_renamed(db, ask, tmp_path):
    theirs = device(replace(SO_FAR, channels=("entries", "exits")), tmp_path)
    with pytest.raises(Refusal, match=r"counts entries, exits instead.*rename traffic --channel"):
        ask(theirs)

    change(theirs, "rename", "channel", "Entries", "in")
    assert "rename traffic --channel exits --to out" in ask(theirs).cautions[0]
    change(theirs, "rename", "channel", "exits", "out")

    assert ask(theirs) == ask(db)
    ingest(theirs, tmp_path / "counts.csv")
    assert list(store.channels(theirs)) == ["in", "out"]


def test_a_release_goes_on_serving_what_was_renamed(db, ask):
    before = ask(db, station="a")
    change(db, "rename", "station", "a", "harbour")
    change(db, "rename", "channel", "in", "entries")
    after = ask(db, station="harbour")
    assert (predictions(after), after.cautions) == (
        pytest.approx(predictions(before), abs=0.011),
        [],
    )
