"""What differs for a channel that is no count, by night and by day. All roads here are made up."""

from dataclasses import replace

import numpy as np
import pytest

from firmware_profiles.needs import Workload, needs_of
from firmware_profiles.profile import find_profile
from nightfleet_core.day.alarms import Watching, open_alarms
from nightfleet_core.day.scores import recent_scores
from nightfleet_core.errors import Refusal
from nightfleet_core.models.graphs import PEERS, Layout, Port
from nightfleet_core.plugins import make_method
from nightfleet_core.reports.html import render
from nightfleet_tasks.traffic.records.clock import DAY, HOUR, MINUTE
from nightfleet_tasks.traffic.records.series import Records, Series
from nightfleet_tasks.traffic.serving import day_answers
from nightfleet_tasks.traffic.serving.history import History
from nightfleet_tasks.traffic.training.factors import factors
from nightfleet_tasks.traffic.training.grid import Grid, on_grid
from nightfleet_tasks.traffic.training.terms import TrafficTerms
from nightfleet_tasks.traffic.training.tracks import are_open
from tests.traffic.builders import (
    CALENDAR,
    counts_file,
    database,
    day,
    device,
    ingest,
    keeping,
    owner,
    simulate,
    terms,
    traffic,
)
from tests.traffic.test_effects import START, fitted, knowing, on, times, until
from tests.traffic.test_serving import ask

TASK, _ = traffic()
NOON = f"{day(14)}T12:00:00"


def steady(channel, level, days=range(15)):
    records = owner(days=days, channels=(channel,))
    rng = np.random.default_rng(0)
    for series in records.series.values():
        series.counts[:] = (level * rng.normal(1, 0.02, series.counts.shape)).round(4)
    return records


def released(records):
    trained, _ = simulate(records, "local", devices=1, test_from=day(14), round_steps=2)
    return trained.served["owner-1"]


TIMES, OCCUPANCIES = steady("travel_time", 300), steady("occupancy", 0.1)


@pytest.fixture(scope="module")
def of_times():
    return released(TIMES)


@pytest.fixture(scope="module")
def of_occupancies():
    return released(OCCUPANCIES)


def followed(served, records, folder):
    """The database of a device that has scored and watched the last day."""
    db = device(until(records, 14), folder)
    for arriving in (None, keeping(records, lambda at: at >= START + 14 * DAY)):
        if arriving:
            ingest(db, counts_file(arriving, folder / "today"))
        with db.atomic():
            while TASK.keep_score(db, served, []):
                pass
            TASK.watch(db, served, Watching(sensitivity=1.0, clock=0.0))
    return db


def predictions(answer):
    return [each.prediction for each in answer.forecasts]


@pytest.mark.parametrize("read", [0, 0.1])
def test_what_is_read_during_a_closure_is_neither_a_last_value_nor_learned(
    of_times, tmp_path, read
):
    closures = [on(number, "closed", "yes", "a", range(6, 12)) for number in (9, 14)]
    records = knowing(times(TIMES, read, closures), closures)
    answer = ask(device(records, tmp_path), of_times, station="a", time=NOON)
    assert predictions(answer) == pytest.approx([300] * 4, rel=0.05)
    for batch in TASK.dataset(records, terms(TASK, west=records)).batches(
        *[np.random.default_rng(0)] * 2
    ):
        assert batch["counts"][batch["share"] > 0].min() > 250
        assert batch["last"][batch["share"] > 0].min() > 250


def test_a_closed_step_says_so_and_half_of_one_is_no_quicker(of_times, tmp_path, file):
    db = device(until(TIMES, 14), tmp_path)
    ingest(db, file("station,from,to,closed", f"a,{day(14)} 00:00,{day(14)} 02:30,yes"))
    for question in ({}, {"date": day(14)}):
        answer = ask(db, of_times, station="a", **question)
        assert predictions(answer)[:4] == pytest.approx([0, 0, 300, 300], rel=0.05)
        assert [each.closed for each in answer.forecasts[:4]] == [True, True, False, False]
        assert "00:00  travel_time closed" in answer.in_words()
    shown = TASK.sensors(db, lambda _: ask(db, of_times))
    assert [each.state for each in shown] == [None, pytest.approx(300, rel=0.05)]


def test_a_closed_step_is_not_scored(of_times, tmp_path):
    closures = [on(14, "closed", "yes", "a", range(6, 12))]
    records = knowing(times(TIMES, 0.1, closures), closures)
    [score] = recent_scores(followed(of_times, records, tmp_path), 1)
    assert score.score.figures()["baseline_mae"] < 10


def test_a_gap_costs_a_mean_only_if_it_is_most_of_the_step_and_a_time_of_zero_is_one():
    counts = np.tile(np.float32([10, 60, 300]), (16, 1))
    counts[1, 1:], counts[8:11, 1] = (np.nan, 0), np.nan
    is_read = ~np.isin(np.arange(16), [5, 15])
    series = Series(START + 15 * MINUTE * np.flatnonzero(is_read), counts[is_read])
    channels = "flow", "speed", "travel_time"
    flows = on_grid(Records(channels, {"a": series}), Grid(interval=HOUR, offset=0), channels)
    unfinished = [np.nan] * 3
    np.testing.assert_allclose(
        flows.counts[:-1, 0], [[40, 60, 300], [np.nan, 60, 300], [40, np.nan, 300], unfinished]
    )


def test_an_event_moves_each_kind_of_channel_by_its_own_factor():
    records = owner(days=range(42), channels=("flow", "occupancy", "speed"))
    matches = [on(n, "event", "match", hours=range(15, 21)) for n in (9, 15, 24, 30, 70)]
    for series in records.series.values():
        series.counts[:, 1] /= 1000
        series.counts[:, 2] = 60 + (series.counts[:, 2] % 5)
        for each in matches:
            series.counts[(series.times >= each.time) & (series.times < each.until), :2] *= 2
    track = fitted(knowing(records, matches))
    step = track.terms.grid.step_at(np.array([START + 70 * DAY + 18 * HOUR]))
    found = factors(track.flows, track.terms.grid, CALENDAR, step)[0, 0]
    assert found[:2] == pytest.approx([2, 2], abs=0.25)
    assert found[2] == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("factor", [1, 6])
def test_an_occupancy_raises_an_alarm_though_it_is_a_fraction(of_occupancies, tmp_path, factor):
    records = times(OCCUPANCIES, factor, [on(14, "", "", "a", range(20, 24))])
    texts = [each.text for each in open_alarms(followed(of_occupancies, records, tmp_path))]
    assert len(texts) == (factor > 1)
    assert all("occupancy: 0." in text and "above the 0." in text for text in texts)


def test_travel_times_of_zero_still_raise_an_alarm(of_times, tmp_path):
    records = times(TIMES, 0, [on(14, "", "", "a", range(20, 24))])
    [alarm] = open_alarms(followed(of_times, records, tmp_path))
    assert "stuck at 0," in alarm.text


def test_a_devices_page_neither_adds_up_nor_counts_what_is_measured(of_times, tmp_path):
    sections = TASK.device_report(device(TIMES, tmp_path), of_times)
    [table] = sections[-1].parts
    assert float(table.rows[0][table.header.index("Mean travel_time")]) == pytest.approx(300, 0.01)
    assert "Total" not in table.header and "counted" not in render("", "", sections)


def test_a_speed_is_not_taken_for_a_running_total(file):
    rows = [f"a,2025-03-03T0{n}:00,{100 * n},{50 + n}" for n in range(4)]
    with pytest.raises(Refusal, match='"speed" is no count'):
        ingest(database(), file("station_id,time,flow,speed", *rows), counts="cumulative")


def test_a_whole_day_has_a_limit(of_times, tmp_path, monkeypatch):
    db = device(until(TIMES, 14), tmp_path)
    monkeypatch.setattr(day_answers, "MOST_FORECASTS", 47)
    assert len(ask(db, of_times, date=day(14), station="a").forecasts) == 24
    with pytest.raises(Refusal, match="48 forecasts"):
        ask(db, of_times, date=day(14))


def test_a_closure_is_known_as_far_ahead_as_a_forecast_reaches(tmp_path):
    task, closure = traffic(steps_out=14)[0], on(84, "closed", "yes", "a")
    records = knowing(owner(days=range(71), minutes=1440), [closure])
    history = History(device(records, tmp_path), TrafficTerms.of(terms(task, west=records)))
    origins = np.array([[history.next_origin(history.groups[0])]])
    is_open = are_open([history.track(history.groups[0], origins[0])], origins)
    assert is_open[0, 0, :, 0].tolist() == [True] * 13 + [False]


def test_the_footprint_knows_a_roads_windows_and_summaries():
    def needs(records, rows=16):
        peers = Port(shape=("batch", rows, 10), meaning="")
        layout = Layout.model_construct(inputs={PEERS: peers})
        work = Workload(TASK, make_method("fedstgd", {}), 50, 240, 600, 200, layout=layout)
        whole = replace(work, details=TASK.offer(records).details).footprint(0)
        return needs_of(find_profile("generic"), work, whole, whole)

    counts = steady("flow", 300)
    assert needs(TIMES).compute_seconds > needs(counts).compute_seconds
    assert needs(TIMES, rows=60).data_mb > 3 * needs(TIMES).data_mb
