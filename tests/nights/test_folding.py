"""Updates go into their sum as they arrive, and the night is the same as if all had waited."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coordinator.members import members
from nightfleet_core.methods.combiner import Combiner
from nightfleet_core.methods.fedavg.train import FedAvg
from nightfleet_core.methods.mean import average
from nightfleet_core.methods.update import Update
from nightfleet_core.models.graphs import Layout
from nightfleet_core.protocol import messages as m
from tests.nights.scenes import Fleet, toy_job

NAMES = [f"device-{number:02}" for number in range(14)]
NO_LAYERS = Layout(inputs={}, outputs={})


@pytest.fixture(autouse=True)
def as_in_a_large_fleet(monkeypatch):
    monkeypatch.setattr("coordinator.rules.phases.folding.FIRST_TO_WAIT", 4)
    monkeypatch.setattr("coordinator.endpoint.DROPPED_AT_ONCE", 1)


def arriving(order, kind=m.Trained):
    """A tenth of a second apart."""
    return Fleet(
        lambda name, sent: [order.index(name) / 10] if isinstance(sent, kind) else None, order
    )


def weights_after(fleet, **options):
    night = fleet.run_night(toy_job(**{"rounds": 1, "aggregation": "mean"} | options))
    assert night.heard_by_round, night.reason
    return night.lineup.shared


def tries(fleet):
    return len({order.turn for order in fleet.sent(m.Train)})


def scale_updates(monkeypatch, factors):
    def scaled(self, device, weights, honest=FedAvg.train):
        update = yield from honest(self, device, weights)
        if (factor := factors.get(device.name)) is None:
            return update
        moved = {k: weights[k] + factor * (v - weights[k]) for k, v in update.weights.items()}
        return replace(update, weights=moved)

    monkeypatch.setattr(FedAvg, "train", scaled)


@pytest.mark.parametrize("options", [{}, {"compress": True}, {"method": "fedadam"}])
def test_the_mean_is_the_same_in_any_order_and_the_same_as_from_files(options, monkeypatch):
    found = {weights_after(arriving(order), **options) for order in (NAMES, NAMES[::-1])}
    for each in (Combiner, *Combiner.__subclasses__()):
        monkeypatch.setattr(each, "needs_only_mean", False)
    assert found == {weights_after(arriving(NAMES), **options)}


@pytest.mark.parametrize(
    ("aggregation", "kind", "kept"),
    [("mean", m.Trained, 4), ("secure", m.Concealed, 0), ("median", m.Trained, 13)],
)
def test_only_the_first_updates_wait_on_disk_unless_all_are_needed(aggregation, kind, kept):
    fleet = Fleet(
        lambda name, sent: [2] if (name, type(sent)) == (NAMES[-1], kind) else None, NAMES
    )
    number = fleet.start_night(toy_job(rounds=1, aggregation=aggregation))
    fleet.run_until_sent(kind, NAMES[-1])
    fleet.wait(1)

    assert sum(fleet.blobs.has(each.update) for each in fleet.sent(kind)) == kept
    assert fleet.finish_night(number).heard_by_round == {1: len(NAMES)}


@pytest.mark.parametrize("wild", [NAMES[0], NAMES[-1]])
def test_an_outlier_is_left_out_whenever_it_comes(wild, monkeypatch):
    without = weights_after(arriving([name for name in NAMES if name != wild]))
    scale_updates(monkeypatch, {wild: 1000})
    assert (weights_after(fleet := arriving(NAMES)), tries(fleet)) == (without, 1)


def test_outliers_that_come_first_and_pass_for_usual_cost_one_more_try(monkeypatch):
    without = weights_after(arriving(NAMES[5:]))
    scale_updates(monkeypatch, dict.fromkeys(NAMES[:5], 1000))
    assert (weights_after(fleet := arriving(NAMES)), tries(fleet)) == (without, 2)


@pytest.mark.parametrize(("aggregation", "kind"), [("mean", m.Trained), ("secure", m.Concealed)])
def test_a_device_that_is_revoked_after_its_update_was_added_counts_no_more(aggregation, kind):
    fleet = arriving(NAMES, kind)
    number = fleet.start_night(toy_job(rounds=1, aggregation=aggregation))
    fleet.run_until_sent(kind, NAMES[-1])
    fleet.wait(1)
    members.revoke(fleet.store, NAMES[6])
    fleet.reload()

    assert fleet.finish_night(number).took_part == (*NAMES[:6], *NAMES[7:])
    assert tries(fleet) == 2


def test_a_crash_in_a_half_added_round_loses_no_finished_one():
    calm, fleet = weights_after(arriving(NAMES), rounds=2), arriving(NAMES)
    number = fleet.start_night(toy_job(rounds=2, aggregation="mean"))
    fleet.run_until_sent(m.Trained, NAMES[-1], round=2)
    fleet.wait(1)
    fleet.kill_coordinator()
    fleet.start_coordinator()

    assert fleet.finish_night(number).lineup.shared == calm
    assert [len(fleet.sent(m.Train, NAMES[0], round=each)) for each in (1, 2)] == [1, 2]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.integers(-9, 9), st.integers(1, 10**9)), min_size=1, max_size=9))
def test_a_mean_of_any_sizes_is_right_and_the_same_to_the_last_bit_in_reverse(devices):
    rng, spread = np.random.default_rng(0), np.float32([1e-6, 1, 1e9])
    start = {"weight": np.zeros(20, np.float32), "statistic/seen": 0 * spread}
    shares = []
    for power, examples in devices:
        weight, seen = rng.random(20, np.float32) * 10.0**power, rng.random(3, np.float32) * spread
        shares.append((Update({"weight": weight, "statistic/seen": seen}, {}), examples))

    mean, reverse = average(start, NO_LAYERS, shares), average(start, NO_LAYERS, shares[::-1])
    for name in start:
        values, weights = zip(*((each.weights[name], share) for each, share in shares), strict=True)
        np.testing.assert_allclose(mean[name], np.average(values, 0, weights), rtol=1e-5)
        assert mean[name].tobytes() == reverse[name].tobytes()
