from itertools import permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nightfleet_core.errors import Refusal
from nightfleet_core.terms import Holdings
from nightfleet_tasks.traffic.records.clock import DAY, HOUR
from nightfleet_tasks.traffic.records.series import Records
from nightfleet_tasks.traffic.training.grid import Grid, on_grid
from nightfleet_tasks.traffic.training.terms import TrafficTerms
from tests.traffic.builders import agreement, day, keeping, owner, scaled, together, traffic

TASK, _ = traffic()
HOURLY = Grid(interval=HOUR, offset=0)


def terms(task=TASK, **owners):
    agreed = agreement(task, **owners)
    return TrafficTerms.model_validate(agreed.details), agreed.left_out


def test_an_offer_tells_how_many_stations_there_are_but_neither_their_counts_nor_names():
    busy = scaled(owner(["harbour", "airport", "zoo"], seed=1), lambda times: times % 13)
    assert TASK.offer(busy) == TASK.offer(owner(["a", "b", "c"]))
    assert TASK.offer(busy).examples == 3


def test_the_order_of_offers_does_not_matter():
    offers = {
        "a": TASK.offer(owner(minutes=10, late=300)),
        "b": TASK.offer(owner(minutes=10, days=range(3, 20))),
        "c": TASK.offer(owner(minutes=5, channels=["in"])),
    }
    agreements = [TASK.agree(dict(order)) for order in permutations(offers.items())]
    assert all(each == agreements[0] for each in agreements)


def test_a_short_or_stale_owner_does_not_shrink_the_window():
    whole = owner(days=range(42))
    agreed, left_out = terms(
        a=whole,
        b=whole,
        short=owner(days=range(33, 42)),
        stale=owner(days=range(10)),
        gone=owner(days=range(-900, -880)),
    )
    assert (agreed.first, agreed.held_out_from, len(agreed.days)) == (day(0), day(35), 42)
    assert list(left_out) == ["gone"]
    assert "no readings on the training days, 2025-03-03 to 2025-04-06" in left_out["gone"]


def owners_every(minutes):
    return {str(n): owner(["a"], range(40), minutes=each) for n, each in enumerate(minutes)}


@pytest.mark.parametrize(
    ("minutes", "common"),
    [
        ((15, 60), 15),
        ((15, 15, 60), 15),
        ((1, 60, 60), 60),
        ((15, 15, 1440), 15),
        ((15, 15, 7), 15),
    ],
)
def test_the_night_takes_the_middle_step_and_leaves_nobody_out_for_theirs(minutes, common):
    agreed, left_out = terms(**owners_every(minutes))
    assert (agreed.grid.interval, agreed.own_steps, left_out) == (common * 60, True, {})


def test_between_two_steps_the_night_takes_that_of_more_stations():
    agreed, _ = terms(many=owner("abc"), one=owner(["d"], minutes=15))
    assert agreed.grid.interval == HOUR


@pytest.mark.parametrize(
    ("minutes", "common", "left_out"),
    [
        ((5, 15), 15, []),
        ((10, 15), 30, []),
        ((1, 60, 60), 60, []),
        ((7, 7), 7, []),
        ((15, 15, 60), 15, ["2"]),
        ((60, 1440, 1440), 1440, []),
        ((15, 15, 7), 15, ["2"]),
    ],
)
def test_the_last_hour_model_takes_one_step_that_most_owners_add_up_to(minutes, common, left_out):
    agreed, reasons = terms(traffic(last_hour_only=True)[0], **owners_every(minutes))
    assert (agreed.grid.interval, list(reasons)) == (common * 60, left_out)
    assert all("interval_minutes" in reason for reason in reasons.values())


def test_a_set_interval_overrules_the_owners():
    agreed, _ = terms(traffic(interval_minutes=120)[0], a=owner(minutes=15), b=owner())
    assert agreed.grid.interval == 2 * HOUR


def test_channels_go_by_name_and_an_owner_with_none_of_them_is_told():
    agreed, left_out = terms(
        a=owner(channels=["out", "in"]),
        b=owner(channels=["in", "out", "vans"]),
        c=owner(channels=["out"]),
        d=owner(channels=["bikes"]),
    )
    assert agreed.channels == ("in", "out")
    assert list(left_out) == ["d"]
    assert "it counts bikes" in left_out["d"]
    assert "nightfleet agent rename traffic --channel OLD --to NEW" in left_out["d"]


def test_a_garbled_offer_leaves_out_only_its_owner():
    offer = TASK.offer(owner())
    garbled = offer.model_copy(update={"details": offer.details | {"grid": {"interval": 0}}})
    assert list(TASK.agree({"a": offer, "b": garbled}).left_out) == ["b"]


@pytest.mark.parametrize(("minutes", "days", "needed"), [(15, 3, 3), (1440, 20, 24)])
def test_a_short_history_is_told_how_much_is_needed(minutes, days, needed):
    with pytest.raises(Refusal, match=f"needs readings on {needed} days to train on"):
        terms(a=owner(days=range(days), minutes=minutes))


def test_a_device_without_readings_makes_no_offer():
    with pytest.raises(Refusal, match="agent ingest traffic"):
        TASK.offer(Records((), {}))


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.sampled_from([1, 5, 10, 20, 30, 60]), st.integers(-20, 20), st.integers(0, 23))
def test_finer_readings_are_summed_and_a_step_that_lacks_one_is_missing(minutes, jitter, hour):
    records = owner(["a"], range(1), minutes, late=jitter)
    series = records.series["a"]
    expected = series.counts.reshape(24, -1, 2).sum(axis=1)
    expected[hour] = np.nan
    gappy = keeping(records, lambda times: times != series.times[hour * 60 // minutes])

    flows = on_grid(gappy, HOURLY, ["in", "out"])

    steps = HOURLY.step_at(series.times[0]) + np.arange(24)
    np.testing.assert_array_equal(flows.at(steps)[:, 0], expected)


def test_a_station_keeps_its_own_minute_and_a_slower_one_is_left_off_the_grid():
    records = together(owner(["a"]), owner(["b"], late=420), owner(["daily"], minutes=1440))
    flows = on_grid(records, HOURLY, ["in", "vans"])
    assert (flows.stations, flows.delays.tolist()) == (("a", "b"), [0, 420])
    assert np.isnan(flows.counts[..., 1]).all()


@settings(derandomize=True, max_examples=50)
@given(st.integers(1, 1440), st.integers(0, 1439), st.integers(-30_000, 30_000))
def test_each_step_starts_on_exactly_one_day(minutes, offset, first):
    grid = Grid(interval=minutes * 60, offset=offset % minutes * 60)
    steps = grid.steps_of(range(first, first + 2))
    assert grid.start(steps[0] - 1) < first * DAY <= grid.start(steps[0])
    assert grid.start(steps[-1]) < (first + 2) * DAY <= grid.start(steps[-1] + 1)


def test_the_operator_is_warned_of_few_stations_and_of_two_devices():
    def cautions(**stations):
        held = {name: Holdings(counts={"stations": n}, newest=None) for name, n in stations.items()}
        return TASK.cautions(held)

    assert cautions(a=20, b=20, c=20) == []
    [few] = cautions(a=20, b=1, c=20)
    [two] = cautions(a=20, b=20)
    [unknown] = cautions()
    assert "stations: b (1)." in few
    assert "two devices" in two
    assert "not yet known" in unknown
