from dataclasses import replace

import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage

from nightfleet_core.errors import Refusal
from nightfleet_core.methods.baselines import combine
from nightfleet_core.methods.baselines.train import CHOICE, Ifca
from nightfleet_core.methods.groups import clustering_accuracy
from tests.grouping.scenes import Fleet, accuracy, name

ONCE = ["oneshot", "flhc", "flexcfl"]


@pytest.mark.parametrize("method", ONCE)
def test_updates_are_grouped_by_records_and_not_by_ratio(method):
    fleet = Fleet([0, 1, 2] * 4)
    night = fleet.night(method, groups=3)
    assert fleet.placed_right(fleet.lineups[0]) == 1
    assert accuracy(night) > 0.95


def test_nxor_groups_the_masks_of_equal_devices():
    fleet = Fleet([0, 1, 2] * 4, ratios=[0.5], sizes=[1024])
    assert fleet.placed_right(fleet.night("nxor", groups=3).lineup) == 1


def test_ifca_devices_settle_on_a_model_for_each_kind():
    fleet = Fleet([0, 1] * 4)
    night = fleet.night("ifca", rounds=5, groups=2)
    assert len(set(night.lineup.choices)) == 2
    assert fleet.placed_right(night.lineup) == 1 and accuracy(night) > 0.95


def test_ifca_leaves_out_a_device_that_names_no_model(monkeypatch):
    train = Ifca.train

    def spoiling(method, device, weights):
        update = yield from train(method, device, weights)
        wrong = {CHOICE: np.array([2])}
        return replace(update, extras=wrong) if device.name == name(0) else update

    monkeypatch.setattr(Ifca, "train", spoiling)
    night = Fleet([0, 1] * 2).night("ifca", groups=2)
    assert sorted(night.lineup.groups) == [name(1), name(2), name(3)]


def test_flhc_can_train_together_before_it_groups():
    fleet = Fleet([0, 1] * 3)
    fleet.night("flhc", rounds=4, groups=2, rounds_together=2)
    assert [len(lineup.groups) for lineup in fleet.lineups] == [0, 0, 6, 6]
    assert fleet.placed_right(fleet.lineups[2]) == 1


@pytest.mark.parametrize(("method", "follows"), [("oneshot", 0), ("flexcfl", 1), ("ifca", 1)])
def test_only_flexcfl_and_ifca_follow_a_drifted_device(method, follows):
    fleet = Fleet([0, 1] * 4)
    before = fleet.night(method, rounds=5, groups=2).lineup.groups
    fleet.renew(0, kind=1)
    after = fleet.night(method, rounds=5, groups=2).lineup.groups
    assert before[name(0)] != before[name(1)]
    assert after == before | {name(0): before[name(follows)]}


@pytest.mark.parametrize("method", ONCE)
def test_a_newcomer_joins_the_model_that_suits_it(method):
    fleet = Fleet([0, 1, 2] * 3)
    fleet.kill_agent(name(7))
    fleet.night(method, groups=3)
    fleet.start_agent(name(7))
    after = fleet.night(method, groups=3).lineup
    assert len(after.groups) == 9 and fleet.placed_right(after) == 1


@pytest.mark.parametrize("method", [*ONCE, "nxor", "ifca"])
@pytest.mark.parametrize("kinds", [[0], [0, 1]])
def test_fewer_devices_than_groups_still_train(method, kinds):
    assert Fleet(kinds, ratios=[0]).night(method, groups=4).state == "released"


def test_a_baseline_must_be_told_the_number_of_groups():
    with pytest.raises(Refusal, match="groups"):
        Fleet([0]).night("oneshot")


def test_a_fleet_too_large_for_a_baseline_is_sent_to_mscfl(monkeypatch):
    monkeypatch.setattr(combine, "MAX_DEVICES", 3)
    night = Fleet([0, 1] * 2).night("flhc", groups=2)
    assert night.state == "failed" and "--method mscfl" in night.reason


def test_ward_from_inner_products_is_scipys_ward_on_the_rows():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(30, 200)).astype(np.float32)
    theirs = fcluster(linkage(rows, "ward"), 5, "maxclust")
    assert clustering_accuracy(theirs, combine.by_ward(rows, 5, rng)) == 1
