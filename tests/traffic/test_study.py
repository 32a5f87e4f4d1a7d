from collections import Counter

import numpy as np
import pytest

import nightfleet
from nightfleet_core.errors import Refusal
from nightfleet_core.reports.elements import Heatmap
from nightfleet_core.reports.html import render
from nightfleet_core.study import Study
from nightfleet_core.tables.options import ReadOptions
from nightfleet_tasks.traffic.evaluation.scores import errors
from nightfleet_tasks.traffic.evaluation.study import TrafficStudy
from nightfleet_tasks.traffic.records.clock import DAY, day_number
from nightfleet_tasks.traffic.task import Traffic
from tests.traffic.builders import (
    by_day_only,
    day,
    keeping,
    owner,
    scaled,
    simulate,
    together,
    traffic,
)

_, STUDY = traffic()
RECORDS = by_day_only(owner(["a", "b", "c"], range(16)))


@pytest.fixture(scope="module")
def runs():
    methods = ("fedstgd", "fedavg", "central")
    return [simulate(RECORDS, name, devices=2, test_from=day(14))[1] for name in methods]


def test_stations_are_dealt_in_runs_of_their_natural_order():
    records = owner([str(number) for number in (10, 9, 1, 2, 3)], range(1))
    dealt = {name: list(its.series) for name, its in STUDY.partition(records, 2).items()}
    assert dealt == {"owner-1": ["1", "2", "3"], "owner-2": ["9", "10"]}
    assert len(STUDY.partition(records, None)) == 4
    assert len(STUDY.partition(records.of(["1"]), None)) == 1
    with pytest.raises(Refusal, match="--devices from 1 to 5"):
        STUDY.partition(records, 6)


def test_the_synthetic_files_are_named_so_and_bring_their_links(tmp_path):
    file = STUDY.synthesise(tmp_path, seed=0)
    records = STUDY.read(file, ReadOptions())
    assert all("synthetic" in name for name in (file.name, *records.series))
    assert len(records.links) == len(records.series) // 2


def test_predictions_hold_each_open_time_of_the_test_period_once_for_each_step(runs):
    rows = list(STUDY.predictions(runs[0]))
    steps = Counter((station, time, channel) for station, time, _, channel, _ in rows)
    assert len({row[:4] for row in rows}) == len(rows) == 3 * 2 * 18 * 4 * 2
    assert set(steps.values()) == {4}
    assert min(row[1] for row in rows) == "2025-03-17T06:00:00"


def test_the_figures_count_the_windows_that_do_not_cross_a_night(runs):
    figures = STUDY.report(runs[0], runs[1:]).figures
    truth = {
        (station, f"{np.datetime64(int(time), 's')}", channel): count
        for station, series in RECORDS.series.items()
        for time, counts in zip(series.times, series.counts, strict=True)
        for channel, count in zip(RECORDS.channels, counts, strict=True)
    }
    misses = [
        abs(count - truth[station, time, channel])
        for station, time, step, channel, count in STUDY.predictions(runs[0])
        if 10 <= int(time[11:13]) - (step - 1) <= 20
    ]
    assert (figures["test_windows"], figures["test_values"]) == (2 * 11, len(misses))
    assert figures["methods"]["fedstgd"]["mae"] == pytest.approx(np.mean(misses), abs=1e-3)
    assert list(figures["methods"]["central"]["by_owner"]) == ["owner-1", "owner-2"]


def test_errors_skip_missing_values_and_mape_skips_zeros():
    found = errors(np.array([12.0, 4, 7]), np.array([10, 0, np.nan]))
    assert found == pytest.approx({"mae": 3, "rmse": 10**0.5, "mape": 20})


def test_the_report_says_when_the_exchange_gained_nothing(runs):
    report = STUDY.report(runs[0], runs[1:])
    assert "The exchange gained nothing" in render("", "", report.sections)
    assert "gain is unknown" in " ".join(STUDY.report(runs[0], []).summary)


def test_the_dependence_is_drawn_for_three_moments_and_averages_an_even_share(runs):
    parts = [part for each in STUDY.report(runs[1], runs[:1]).sections for part in each.parts]
    maps = [part for part in parts if isinstance(part, Heatmap)]
    assert [each.title.split()[1] for each in maps] == ["morning", "evening", "afternoon"]
    for each in maps:
        np.testing.assert_allclose(np.mean(each.values, axis=1), 1, rtol=1e-4)
        assert list(each.dividers) == [2]


def gaps(records):
    rng = np.random.default_rng(0)
    for series in records.series.values():
        series.counts[rng.random(series.counts.shape) < 0.2] = np.nan
    return keeping(records, lambda times: times // DAY % 5 > 0)


ODD_FLEETS = {
    "one station": lambda: owner(["a"]),
    "four days and one to test": lambda: owner(days=range(5)),
    "a step a minute": lambda: owner(days=range(5), minutes=1),
    "a step a day": lambda: owner(days=range(60), minutes=1440),
    "steps that do not divide a day": lambda: owner(minutes=50),
    "steps off the hour": lambda: together(owner(late=420), owner(["c"], late=1800)),
    "finer and coarser owners": lambda: together(owner(minutes=10), owner(["c"], minutes=15)),
    "gaps": lambda: gaps(owner(days=range(20))),
    "a late and a closed station": lambda: together(
        owner(["a"]), owner(["late"], range(8, 14)), owner(["closed"], range(6))
    ),
    "a station that counts zero": lambda: together(owner(), scaled(owner(["z"]), np.zeros_like)),
    "a year's silence": lambda: together(owner(), owner(["old"], range(-400, -390))),
}


@pytest.mark.parametrize("fleet", ODD_FLEETS)
def test_an_odd_fleet_gets_sound_forecasts_and_a_report(fleet):
    records = ODD_FLEETS[fleet]()
    _, tested = simulate(records, round_steps=5)
    report = STUDY.report(tested, [])

    # These counts have the noise of chance alone: about 8%, and 11% against one earlier day.
    assert report.figures["methods"]["fedstgd"]["mape"] < 12
    assert tested.days[-1] == max(records.tallies())
    assert "Forecast against truth" in render("", "", report.sections)


def test_a_forecast_is_stamped_with_its_stations_own_minute():
    _, tested = simulate(together(owner(late=420), owner(["c"], late=1800)), round_steps=1)
    minutes = {(station, time[14:16]) for station, time, *_ in STUDY.predictions(tested)}
    assert minutes == {("a", "07"), ("b", "07"), ("c", "30")}


@pytest.mark.slow
def test_other_numbers_of_steps_and_channels_work():
    records = owner(channels=["cars", "vans", "bikes"])
    _, tested = simulate(records, round_steps=5, steps_in=1, steps_out=6)
    assert tested.forecast.shape[1:] == (2, 6, 3)
    assert STUDY.report(tested, []).figures["methods"]["fedstgd"]["mape"] < 12


def test_a_test_period_after_the_readings_is_refused():
    assert max(RECORDS.tallies()) == day_number(day(15))
    with pytest.raises(Refusal, match="readings end on 2025-03-18"):
        simulate(RECORDS, test_from=day(16), round_steps=1)


class BareStudy(Study):
    partition, before = TrafficStudy.partition, TrafficStudy.before
    synthesise, write = TrafficStudy.synthesise, TrafficStudy.write


def test_the_default_study_tests_a_dated_task_on_its_last_days(monkeypatch):
    monkeypatch.setattr(Traffic, "study", f"{__name__}:BareStudy")
    night = nightfleet.simulate("traffic", rounds=1, compare=[], settings={"round_steps": 1})

    assert night.report["test_from"] is not None
    assert all(0 < mae < np.inf for mae in night.report["mae"].values())
    assert "fedstgd" in night.report["mae"]
