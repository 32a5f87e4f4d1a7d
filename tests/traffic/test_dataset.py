from dataclasses import replace

import numpy as np
import pytest

from export.cache import compiled
from nightfleet_core.seeds import rng_for
from nightfleet_tasks.traffic.records.clock import DAY, HOUR, day_number
from nightfleet_tasks.traffic.training.grid import on_grid
from nightfleet_tasks.traffic.training.terms import TrafficTerms
from nightfleet_tasks.traffic.training.tracks import windows_type
from nightfleet_tasks.traffic.training.usual import HistoricalAverage, usual_counts
from nightfleet_tasks.traffic.training.windows import margin_factor
from tests.traffic.builders import (
    CALENDAR,
    by_day_only,
    day,
    keeping,
    owner,
    scaled,
    terms,
    together,
    traffic,
)


def midnight(number):
    return day_number(day(number)) * DAY


def batches(dataset, device="a"):
    return list(dataset.batches(rng_for(device), rng_for("shared")))


def flat_days(counts):
    """One station whose readings of day n are all `counts[n]`."""
    records = owner(["a"], range(len(counts)), channels=["in"])
    series = records.series["a"]
    series.counts[:, 0] = np.repeat(counts, 24)
    return keeping(records, lambda times: ~np.isnan(np.repeat(counts, 24)))


def usual_at_noon(counts):
    """On the day after the last of `counts`."""
    records = flat_days(counts)
    agreed = TrafficTerms.of(terms(traffic()[0], a=owner(channels=["in"])))
    noon = agreed.grid.step_at(np.array([midnight(len(counts)) + 12 * HOUR]))
    usual = usual_counts(on_grid(records, agreed.grid, ["in"]), agreed, CALENDAR, noon)
    return [float(table[0, 0, 0]) for table in usual]


def test_the_usual_count_follows_recent_days_of_the_same_kind_and_skips_missing_ones():
    usual, weekly, trust = usual_at_noon([100, 104, np.nan, 98, 102, 7, 7])
    weights = [0.8**4, 0.8**3, 0.8, 1]
    assert usual == pytest.approx(np.average([100, 104, 98, 102], weights=weights), abs=0.01)
    assert (weekly, trust) == (pytest.approx(100), 1)


def test_a_holiday_that_the_calendar_lacks_weighs_less_in_the_usual_count():
    usual, _, _ = usual_at_noon([100, 100, 100, 100, 100, 7, 7, 100, 300])
    assert 100 < usual < 130  # the plain mean is 151


def test_one_freak_day_does_not_sway_the_usual_count_but_a_first_day_in_service_counts():
    assert usual_at_noon([100] * 10 + [65_535])[0] == pytest.approx(100)
    assert usual_at_noon([0, 0, 0, 700])[0] > 100


def test_one_freak_count_barely_moves_a_stations_level():
    records = flat_days([100] * 9)
    records.series["a"].counts[30] = 2**32
    agreed = TrafficTerms.of(terms(traffic()[0], a=records))
    assert HistoricalAverage(on_grid(records, agreed.grid, ["in"]), agreed, CALENDAR).levels < 110


def test_the_first_rest_day_borrows_the_workdays_counts_but_is_not_trained_on():
    assert usual_at_noon([100] * 5) == [pytest.approx(100), pytest.approx(100), 0]


def test_the_historical_average_knows_only_the_training_days():
    records = flat_days([10, 20, 30, 40, 50, 1, 3, 999, 999])
    agreed = TrafficTerms.of(terms(traffic(held_out_from=day(7))[0], a=records))
    average = HistoricalAverage(on_grid(records, agreed.grid, ["in"]), agreed, CALENDAR)
    monday, saturday = average.at(agreed.grid.step_at(np.array([midnight(7), midnight(12)])))
    assert (monday.item(), saturday.item(), average.levels.item()) == (30, 2, 22)


@pytest.mark.parametrize("last_hour_only", [False, True])
@pytest.mark.parametrize("minutes", [15, 50, 720, 1440])
def test_a_window_holds_no_reading_from_its_origin_on(minutes, last_hour_only):
    records = owner(days=range(40), minutes=minutes)
    agreed = TrafficTerms.of(terms(traffic(last_hour_only=last_hour_only)[0], a=records))
    origins = agreed.grid.step_at(np.array([midnight(31) + 13 * HOUR]))

    def inputs(changed_from):
        changed = scaled(records, lambda times: 1 + 4 * (times >= agreed.grid.start(changed_from)))
        flows = on_grid(changed, agreed.grid, agreed.channels)
        windows = windows_type(agreed)(flows, agreed, CALENDAR, np.full((2, 2), 100.0), origins)
        return np.concatenate([array.ravel() for array in windows.batch(origins).inputs.values()])

    assert np.array_equal(inputs(origins[0]), inputs(origins[0] + 1000))
    assert not np.array_equal(inputs(origins[0] - 1), inputs(origins[0] + 1000))


def test_held_out_days_never_reach_training():
    task, _ = traffic(held_out_from=day(5), round_steps=60)
    records = owner(days=range(8))
    changed = scaled(records, lambda times: 1 + 9 * (times >= midnight(5)))
    agreed = terms(task, a=records)
    np.testing.assert_equal(
        batches(task.dataset(records, agreed)), batches(task.dataset(changed, agreed))
    )


def test_closed_nights_and_missing_days_are_masked_and_true_zeros_are_not():
    task, _ = traffic()
    gappy = by_day_only(keeping(owner(["gappy"]), lambda times: times // DAY % 3 > 0))
    silent = scaled(owner(["silent"]), np.zeros_like)
    records = together(gappy, silent)

    made = batches(task.dataset(records, terms(task, a=records)))

    assert all(np.isfinite(array).all() for batch in made for array in batch.values())
    counts, share = (
        np.concatenate([batch[name] for batch in made]) for name in ("counts", "share")
    )
    assert counts[:, 0][share[:, 0] > 0].min() > 10
    assert (share[:, 1] > 0).mean() > 1.5 * (share[:, 0] > 0).mean() > 0


def test_owners_that_differ_draw_the_same_windows_and_their_own_absences():
    task, _ = traffic()
    owners = {"a": by_day_only(owner()), "b": owner(["c"], range(6, 12), 15, channels=["in"])}
    agreed = terms(task, **owners)
    a, b = (task.dataset(records, agreed) for records in owners.values())

    ours, theirs = batches(a, "a"), batches(b, "b")

    for one, other in zip([*ours, *a.held_out()], [*theirs, *b.held_out()], strict=True):
        np.testing.assert_array_equal(one["clock"], other["clock"])
        assert one["peers"].nbytes == other["peers"].nbytes < 30_000
    present = np.array([[batch["present"] for batch in its] for its in (ours, theirs)])
    assert 0.85 < present.mean() < 0.95
    assert (present[0] != present[1]).any()


def test_a_station_is_told_the_mean_deviation_of_the_stations_linked_to_it():
    task, _ = traffic()
    records = replace(owner("abcd"), links=(("a", "b"), ("a", "c")))
    batch = next(task.dataset(records, terms(task, a=records)).held_out())
    a, b, c, _ = batch["deviation"].swapaxes(0, 1)
    told = batch["context"][..., -8:].swapaxes(0, 1)
    np.testing.assert_allclose(told, [(b + c) / 2, a, a, 0 * a], atol=1e-6)


def test_the_stated_cost_of_a_round_is_the_true_one():
    task, _ = traffic()
    agreed = terms(task, a=owner())
    weights = compiled(task.blueprint(agreed), 0).weights
    made = batches(task.dataset(owner(), agreed))
    cost = task.round_cost()
    assert (cost.steps, cost.summary_bytes) == (len(made), made[0]["peers"].nbytes)
    assert cost.weight_bytes == sum(array.nbytes for array in weights.values())


def test_calibration_takes_the_conformal_rank_and_needs_enough_errors():
    errors = np.random.default_rng(0).permutation(np.arange(1.0, 100))
    assert margin_factor(errors) == 80
    assert margin_factor(errors[:5]) is None


def test_daily_windows_are_blended_so_that_a_rising_season_teaches_no_bias():
    task, _ = traffic()
    rising = owner(days=range(70), minutes=1440)
    first = rising.series["a"].times[0]
    rising = scaled(rising, lambda times: 1 + (times - first) / DAY / 10)
    dataset = task.dataset(rising, terms(task, west=rising))
    batches = list(dataset.batches(*[np.random.default_rng(0)] * 2))
    excess = np.concatenate([(its["counts"] - its["usual"])[its["share"] > 0] for its in batches])
    assert 0.4 < (excess > 0).mean() < 0.6
    [held_out] = dataset.held_out()
    assert np.nanmedian(held_out["counts"] - held_out["usual"]) > 20
