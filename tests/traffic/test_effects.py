"""What conditions do to forecasts, on synthetic counts whose effects are known."""

from dataclasses import replace

import numpy as np
import pytest

from nightfleet_core.day.alarms import Watching, open_alarms
from nightfleet_core.task import PeerSum
from nightfleet_tasks.traffic.records.clock import DAY, HOUR, as_time, day_number
from nightfleet_tasks.traffic.records.conditions import Conditions, gather_conditions
from nightfleet_tasks.traffic.records.reading.condition_rows import Condition, Lasts
from nightfleet_tasks.traffic.serving.questions import TrafficQuestion
from nightfleet_tasks.traffic.training.effect_fitting import with_fitted_effects
from nightfleet_tasks.traffic.training.factors import factors
from nightfleet_tasks.traffic.training.terms import TrafficTerms
from nightfleet_tasks.traffic.training.tracks import tracks_of
from nightfleet_tasks.traffic.training.usual import usual_counts
from tests.traffic.builders import (
    CALENDAR,
    MONDAY,
    counts_file,
    day,
    device,
    ingest,
    keeping,
    owner,
    scaled,
    simulate,
    terms,
    traffic,
)

START = day_number(MONDAY) * DAY


def on(number, name, value, station="", hours=range(24)):
    since, until = (START + number * DAY + hour * HOUR for hour in (hours.start, hours.stop))
    return Condition(since, station, name, until, Lasts.AS_GIVEN, value)


def knowing(records, conditions):
    return replace(records, conditions=gather_conditions(conditions))


def times(records, factor, conditions):
    """With the counts multiplied while these conditions hold."""
    for each in conditions:
        stations = [each.station] if each.station else list(records.series)
        changed = scaled(
            records.of(stations),
            lambda at, c=each: np.where((at >= c.time) & (at < c.until), factor, 1),
        )
        records = replace(records, series={**records.series, **changed.series})
    return records


def fitted(records):
    [track] = tracks_of(records, TrafficTerms.of(terms(traffic()[0], only=records)))
    return with_fitted_effects(track, records, CALENDAR)


def factors_at(track, number, hour=12):
    step = track.terms.grid.step_at(np.array([START + number * DAY + hour * HOUR]))
    return factors(track.flows, track.terms.grid, CALENDAR, step)[0, :, 0]


def test_rain_is_learned_despite_a_wild_value_and_noise_is_not():
    rng = np.random.default_rng(0)
    rain = [on(n, "rain", float(rng.choice([0, 0, 4]))) for n in range(60)]
    noise = [
        on(n, "wind", rng.normal(), hours=range(h, h + 1)) for n in range(60) for h in range(24)
    ]
    records = times(owner(days=range(60)), 0.7, [each for each in rain if each.value])
    ahead = [on(5, "rain", 9831.0), on(70, "rain", 0.0), on(71, "rain", 4.0), on(72, "rain", 1e9)]
    track = fitted(knowing(records, [*rain, *noise, *ahead]))
    assert list(track.flows.effects.by_name) == ["rain"]
    assert factors_at(track, 71) / factors_at(track, 70) == pytest.approx(0.7, abs=0.05)
    assert (factors_at(track, 72) > 0.5).all()
    assert factors_at(track, 73).tolist() == [1, 1]


def test_an_event_moves_only_the_station_that_it_moved_before():
    matches = [on(n, "event", "match", hours=range(18, 21)) for n in (9, 15, 24, 30, 70)]
    crowds = [each._replace(station="b") for each in matches]
    track = fitted(knowing(times(owner(("a", "b", "c"), range(42)), 2, crowds), matches))
    assert factors_at(track, 70, 19) == pytest.approx([1, 2, 1], abs=0.25)
    assert factors_at(track, 70, 12).tolist() == [1, 1, 1]


def test_the_held_out_days_teach_nothing():
    fairs = [on(n, "event", "fair") for n in (36, 37, 38, 39)]
    track = fitted(knowing(times(owner(days=range(42)), 2, fairs), fairs))
    assert not track.flows.effects.by_name


def test_a_holiday_is_a_rest_day_unless_last_years_was_none(tmp_path):
    records = scaled(
        owner(("a",), range(140)), lambda at: np.where((at - START) // DAY % 7 > 4, 0.5, 1)
    )
    named = [
        on(16, "holiday", "founders"),
        on(142, "holiday", "founders"),
        on(143, "holiday", "new"),
    ]
    records, (task, study) = knowing(records, named), traffic(window_days=30)
    for loaded in (task.load(device(records, tmp_path)), study.before(records, day(140))):
        assert min(loaded.tallies()) == day_number(day(110))
        track = fitted(loaded)
        assert factors_at(track, 143) < 0.7
        assert factors_at(track, 142) > 0.85


def test_a_closure_does_not_spoil_later_usual_days():
    closures = [on(n, "closed", "yes", "a") for n in range(14, 26)]
    track = fitted(knowing(times(owner(days=range(29)), 0, closures), closures))
    steps = track.terms.grid.steps_of(range(day_number(day(28)), day_number(day(29))))
    means = [
        usual_counts(flows, track.terms, CALENDAR, steps).counts[:, 0].mean()
        for flows in (track.flows, replace(track.flows, conditions=Conditions()))
    ]
    assert means[0] == pytest.approx(100, rel=0.03)
    assert means[1] < 50


@pytest.fixture(scope="module")
def night():
    fairs = [on(n, "event", "secret fair", "b") for n in (8, 11, 15, 17, 28)]
    records = knowing(times(owner(days=range(30)), 1.8, fairs), fairs)
    trained, _ = simulate(records, "local", devices=1, test_from=day(28))
    return records, trained.served["owner-1"]


def until(records, number):
    return keeping(records, lambda at: at < START + number * DAY)


def test_an_answer_says_what_moved_it_and_is_zero_for_a_closure(night, tmp_path):
    records, served = night
    db = device(until(records, 28), tmp_path)
    (tmp_path / "closed.csv").write_text(
        f"station,from,to,closed\na,{day(28)} 02:00,{day(28)},works\n"
    )
    (tmp_path / "new.csv").write_text(f"station,date,strike\nb,{day(28)},yes\n")
    ingest(db, tmp_path / "closed.csv")
    ingest(db, tmp_path / "new.csv")
    answer = traffic()[0].predict(db, served, TrafficQuestion(), lambda _: PeerSum(None, 0, "test"))
    ins = [each for each in answer.forecasts if each.channel == "in"]
    assert [each.high == 0 for each in ins if each.station == "a"] == [False, False, True, True]
    assert min(each.prediction for each in ins if each.station == "b") > 150
    closure, fair, strike = sorted(answer.known_ahead, key=lambda each: each.name)
    assert (closure.factor, fair.value, strike.factor) == (0, "secret fair", 1)
    assert fair.factor == pytest.approx(1.8, abs=0.2)
    assert '"event" is "secret fair", so +' in answer.in_words()


def test_no_condition_shows_in_what_a_device_sends(night):
    records, served = night
    task, bare = traffic()[0], replace(records, conditions=Conditions())
    assert task.offer(records) == task.offer(bare)
    assert "secret" in str(served.private.notes)
    assert "secret" not in served.terms.model_dump_json()


@pytest.mark.parametrize("counted", ["zeros", "nothing"])
@pytest.mark.parametrize("is_told", [True, False])
def test_a_closure_raises_no_alarm(night, tmp_path, counted, is_told):
    records, served = night
    task, closure = traffic()[0], on(28, "closed", "yes", "a")
    known = [each for each in [closure] if is_told]
    db = device(knowing(until(records, 28), known), tmp_path)
    today = keeping(times(owner(days=range(28, 29)), 0, [closure]), lambda at: at % DAY < 12 * HOUR)
    for arriving in (None, today if counted == "zeros" else today.of(["b"])):
        if arriving:
            ingest(db, counts_file(arriving, tmp_path / "today"))
        with db.atomic():
            while task.keep_score(db, served, []):
                pass
            task.watch(db, served, Watching(sensitivity=1.0, clock=as_time(START).timestamp()))
    assert [each.subject for each in open_alarms(db)] == ([] if is_told else ["a"])
    assert bool(task.upkeep.doubts(db)) == (counted == "zeros" and not is_told)
