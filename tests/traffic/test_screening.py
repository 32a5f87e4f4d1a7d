"""Which of one station's counts are believed. All counts here are synthetic."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nightfleet_tasks.traffic.records import screening
from nightfleet_tasks.traffic.records.clock import DAY, HOUR
from nightfleet_tasks.traffic.records.screening import Verdict, screen
from nightfleet_tasks.traffic.records.series import Series
from tests.traffic.builders import by_day_only, keeping, owner, scaled, seconds, with_counts

STATION = owner(["a"], range(40), channels=["in"])
START = "2025-03-24T08:00"


def verdicts(records, hindsight=True):
    found = screen(records.series["a"], hindsight=hindsight)
    return [Verdict(each) for each in found[found > 0]]


@pytest.mark.parametrize("hindsight", [True, False])
@pytest.mark.parametrize("minutes", [5, 60, 1440])
def test_a_sound_counter_is_believed_from_its_first_reading_on(minutes, hindsight):
    records = owner(["a"], range(30), minutes)
    assert not verdicts(records if minutes == 1440 else by_day_only(records), hindsight)


@pytest.mark.parametrize("hindsight", [True, False])
@pytest.mark.parametrize("count", [999, 2000, 65_535, 2**32 - 1, 1e30])
def test_a_spike_is_set_aside(count, hindsight):
    assert verdicts(with_counts(STATION, "a", START, count), hindsight) == [Verdict.SPIKE]


def test_an_overflow_is_set_aside_even_as_a_stations_only_reading():
    only = keeping(STATION, lambda times: times == seconds(START))
    assert verdicts(with_counts(only, "a", START, 65_535)) == [Verdict.SPIKE]


@pytest.mark.parametrize(
    ("count", "readings", "aside"),
    [(0, 72, 72), (0, 6 * 24, 6 * 24), (0, 8 * 24, 0), (151, 240, 239), (65_535, 72, 72)],
)
def test_one_number_again_and_again_is_set_aside_unless_it_is_a_closure(count, readings, aside):
    assert len(verdicts(with_counts(STATION, "a", START, count, readings))) == aside


@pytest.mark.parametrize("crowd", [[700, 1100], [1500, 300], [4000, 13_000, 21_000, 16_000, 5000]])
def test_a_crowd_that_lasts_and_varies_comes_through(crowd):
    assert not verdicts(with_counts(STATION, "a", START, crowd, len(crowd)))


@pytest.mark.parametrize("factor", [0.1, 5, 200])
def test_a_lasting_new_level_comes_through(factor):
    records = scaled(STATION, lambda times: np.where(times >= seconds(START), factor, 1))
    assert not verdicts(records)
    assert len(verdicts(records, hindsight=False)) <= 3


@pytest.mark.parametrize("closed", ["zeros", "silence"])
def test_a_reopened_station_comes_through(closed):
    def is_open(times):
        return (times < seconds("2025-03-10")) | (times >= seconds("2025-03-29T13:00"))

    records = scaled(STATION, is_open) if closed == "zeros" else keeping(STATION, is_open)
    assert not verdicts(records)
    series = records.series["a"]
    assert screen(series, hindsight=False)[series.times >= seconds("2025-03-29")].any(1).sum() <= 2


def test_zeros_before_a_counter_starts_and_in_a_lull_are_believed():
    assert not verdicts(with_counts(STATION, "a", "2025-03-03", 0, 96))
    daily = owner(["a"], range(40), minutes=1440)
    assert not verdicts(with_counts(daily, "a", "2025-03-24", [1, 0, 0, 0], 4))
    assert verdicts(with_counts(daily, "a", "2025-03-24", 0, 3))


def test_a_counter_that_is_set_to_a_far_longer_interval_is_believed():
    quick = owner(["a"], range(24), minutes=15)
    slowed = keeping(quick, lambda times: (times < seconds(START)) | (times % (3 * HOUR) == 0))
    assert not verdicts(slowed)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(0, 10**6))
def test_without_hindsight_no_later_reading_changes_a_verdict(seed):
    rng = np.random.default_rng(seed)
    series = by_day_only(STATION).series["a"]
    is_kept = np.repeat(rng.random(series.times.size // 3) > 0.15, 3)
    is_kept |= rng.random(is_kept.size) < 0.1
    times, counts = series.times[is_kept], series.counts[is_kept]
    for row in rng.integers(len(counts), size=12):
        counts[row : row + rng.integers(1, 9)] = rng.choice([0, 140, 3000, 65_535])
    cut = int(np.searchsorted(times, times[0] + rng.integers(2 * DAY, 39 * DAY)))

    whole = screen(Series(times, counts), hindsight=False)

    assert whole.any()
    assert (whole[:cut] == screen(Series(times[:cut], counts[:cut]), hindsight=False)).all()


@pytest.mark.parametrize("hindsight", [True, False])
def test_the_shortcut_for_sound_counts_changes_no_verdict(monkeypatch, hindsight):
    rng, stations = np.random.default_rng(0), []
    for _ in range(24):
        sound = STATION.series["a"]
        counts = rng.poisson(sound.counts * rng.choice([0.03, 0.3, 1, 10])).astype(np.float32)
        at = rng.integers(len(counts))
        fault = rng.choice([0, counts[at, 0], 3 * counts[at, 0] + 30, 1500, 9999])
        counts[at : at + rng.choice([1, 2, 5, 30])] = fault
        is_kept = rng.random(len(counts)) > rng.choice([0, 0.3])
        stations.append(Series(sound.times[is_kept], counts[is_kept]))
    screener = screening.Screener(hindsight=hindsight)
    quick = [screener.screen(each).tolist() for each in stations]
    monkeypatch.setattr(screening.counts.Channel, "may_doubt", lambda *_: True)
    assert quick == [screen(each, hindsight=hindsight).tolist() for each in stations]
    assert {verdict for each in quick for [verdict] in each} >= {*Verdict} - {Verdict.LONE}
