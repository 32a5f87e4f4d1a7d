"""Counters that change their interval, and what a simulation says it did to its file."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.task import PeerSum
from nightfleet_tasks.traffic.records.clock import DAY, HOUR, MINUTE
from nightfleet_tasks.traffic.records.rhythm import durations
from nightfleet_tasks.traffic.records.series import Records, Series
from nightfleet_tasks.traffic.serving.questions import TrafficQuestion
from nightfleet_tasks.traffic.training.grid import Grid, on_grid, station_grids
from tests.traffic.builders import by_day_only, device, keeping, owner, simulate, together, traffic

TASK, STUDY = traffic()


def counter(*spells):
    """One passer-by a minute, read every so many minutes for so many days."""
    times, counts, start = [], [], 0
    for minutes, days in spells:
        [its] = owner(["a"], range(start, start + days), minutes).series.values()
        times.append(its.times)
        counts.append(np.full(its.counts.shape, minutes, np.float32))
        start += days
    return Records(("in", "out"), {"a": Series(np.concatenate(times), np.concatenate(counts))})


def forecast(db, served, time):
    question = TrafficQuestion(station="a", time=time)
    return TASK.predict(db, served, question, lambda key: PeerSum(None, 0)).forecasts


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(
        st.tuples(st.sampled_from([5, 10, 15, 60]), st.integers(2, 9)), min_size=1, max_size=4
    ),
    st.sampled_from([15, 60]),
)
def test_a_reading_is_never_taken_for_one_of_another_length(spells, step):
    flows = on_grid(counter(*spells), Grid(interval=step * MINUTE, offset=0), ["in"])
    fitting_days = sum(days for minutes, days in spells if step % minutes == 0)
    assert flows.counts[~np.isnan(flows.counts)].tolist() == [step] * (fitting_days * 1440 // step)


@pytest.mark.parametrize("lost", [0.1, 0.3, 0.5])
@pytest.mark.parametrize("minutes", [15, 60])
def test_lost_readings_and_closed_nights_are_no_change_of_interval(minutes, lost):
    [series] = by_day_only(owner(["a"], range(63), minutes)).series.values()
    times = series.times[np.random.default_rng(0).random(series.times.size) > lost]
    assert set(durations(times, minutes * MINUTE)) == {minutes * MINUTE}


def test_a_counter_that_slowed_down_offers_the_steps_that_it_can_still_fill():
    assert station_grids(counter((15, 20), (60, 2)))["a"].interval == HOUR


def test_older_hourly_readings_do_not_inflate_a_quarter_hours_forecast(tmp_path):
    records = counter((60, 10), (15, 8))
    trained, tested = simulate(records, round_steps=1)
    [served] = trained.served.values()

    by_day = forecast(device(records, tmp_path), served, "2025-03-20T12:00")

    assert [each.prediction for each in by_day] == pytest.approx([15] * 8, abs=0.5)
    assert np.nanmax(tested.forecast) == pytest.approx(15, abs=0.5)
    assert "240 readings were taken as missing" in STUDY.report(tested, []).summary[-1]


def test_a_window_that_ends_on_the_first_open_step_gets_its_forecast(tmp_path):
    records = keeping(owner(["a"], range(20)), lambda times: times % DAY // HOUR // 8 == 1)
    [served] = simulate(records, round_steps=1)[0].served.values()
    made = forecast(device(records, tmp_path), served, "2025-03-21T05:00")
    assert {(each.time.hour, each.step) for each in made} == {(8, 4)}


def test_a_simulation_says_that_it_summed_readings():
    records = together(owner(["a"], minutes=30), owner(["b"]))
    _, tested = simulate(records, round_steps=1, interval_minutes=60)
    summary = STUDY.report(tested, []).summary
    assert "672 shorter readings were summed into steps of 60 minutes" in summary[-1]


def test_predictions_spell_channels_as_the_file_does_and_unused_columns_are_named(tmp_path):
    _, study = traffic()
    [file] = study.write(owner(channels=["In", "OUT", "speed"]), tmp_path)
    file.write_text(file.read_text().replace("station_id", "station"))

    _, tested = simulate(study.read(file, ReadOptions()), round_steps=1)

    assert {channel for *_, channel, _ in study.predictions(tested)} == {"In", "OUT"}
    assert study.report(tested, []).summary[-1] == 'Columns not used: "speed".'
