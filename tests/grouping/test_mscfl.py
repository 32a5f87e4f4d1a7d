from dataclasses import replace

import numpy as np
import pytest

from coordinator.jobs.jobs import make_job
from nightfleet_core.methods.mscfl import by_signature
from nightfleet_core.methods.mscfl.train import Mscfl
from nightfleet_core.models.weights import flat, unpack
from tests.grouping.scenes import Fleet, accuracy, name


@pytest.mark.parametrize("kinds", [1, 2, 3, 5, 8])
def test_the_number_of_groups_is_found_in_the_first_round(kinds):
    fleet = Fleet(list(range(kinds)) * 3)
    night = fleet.night(rounds=1)
    assert len(set(night.lineup.groups.values())) == kinds
    assert fleet.placed_right(night.lineup) == 1


@pytest.mark.parametrize("kinds", [[0], [0, 0], [0, 1], [0, 1, 2], [0] * 8 + [1, 1, 2]])
def test_few_devices_and_lone_ones_are_grouped(kinds):
    fleet = Fleet(kinds)
    assert fleet.placed_right(fleet.night(rounds=1, aggregation="mean").lineup) == 1


def test_a_group_too_small_to_hide_in_trains_at_home_until_it_grows():
    fleet = Fleet([0] * 8 + [1, 1, 2, 1])
    fleet.kill_agent(name(11))
    night = fleet.night()
    assert (night.state, night.lineup.home) == ("released", {name(8), name(9), name(10)})
    assert all(place.store.serving() for place in list(fleet.places.values())[:11])

    fleet.start_agent(name(11))
    assert [fleet.night().lineup.home for _ in range(2)][-1] == {name(10)}


def test_small_groups_of_pruned_devices_learn_as_well_as_in_the_clear():
    secure, clear = (Fleet([0, 1, 2] * 3).night(aggregation=way) for way in ("secure", "mean"))
    assert secure.metrics["loss"] < 1.2 * clear.metrics["loss"]


@pytest.mark.parametrize("kinds", [[0] * 15, [0, 1, 2] * 5])
def test_how_many_records_a_device_has_does_not_decide_its_group(kinds):
    fleet = Fleet(kinds, sizes=(128, 512, 128, 2048))
    assert fleet.placed_right(fleet.night(rounds=1).lineup) == 1


def test_groups_learn_what_one_model_cannot():
    assert accuracy(Fleet([0, 1, 2] * 3).night("fedavg")) < 0.7
    assert accuracy(Fleet([0, 1, 2] * 3).night("mscfl")) > 0.95


def test_with_one_kind_and_no_pruning_it_is_fedavg():
    ours, theirs = (Fleet([0] * 4, ratios=[0]).night(method) for method in ("mscfl", "fedavg"))
    assert ours.lineup.shared == theirs.lineup.shared


def test_no_more_groups_are_made_than_allowed():
    night = Fleet([0, 1, 2, 3] * 2).night(rounds=1, most_groups=2)
    assert set(night.lineup.groups.values()) == {0, 1}


def test_a_drifted_device_moves_in_the_next_round_and_groups_keep_their_numbers():
    fleet = Fleet([0, 1, 2] * 3)
    before = fleet.night().lineup
    fleet.renew(0, kind=2)
    night = fleet.night()
    assert fleet.lineups[3].groups == before.groups | {name(0): before.groups[name(2)]}
    assert night.state == "released" and accuracy(night) > 0.95


def test_a_drifted_device_never_brings_its_old_model_to_its_new_group():
    fleet = Fleet([0, 1] * 2)
    fleet.night(rounds=6, aggregation="mean")
    fleet.renew(0, kind=1)
    fleet.renew(1, kind=0)
    night = fleet.night(rounds=1, aggregation="mean")
    for stayed, other in ((2, 3), (3, 2)):
        now, own, others = (
            flat(unpack(fleet.blobs.get(lineup.of(name(number)))))
            for lineup, number in (
                (night.lineup, stayed),
                (night.base.lineup, stayed),
                (night.base.lineup, other),
            )
        )
        assert np.linalg.norm(now - own) < np.linalg.norm(now - others)


def test_a_device_adds_nothing_in_the_round_in_which_it_changes_model():
    moved, absent = Fleet([0, 1] * 3), Fleet([0, 1] * 3)
    for fleet in (moved, absent):
        fleet.night(rounds=1)
    moved.renew(0, kind=1)
    absent.kill_agent(name(0))
    ours, theirs = (fleet.night(rounds=1).lineup for fleet in (moved, absent))
    assert ours.own[name(0)] == theirs.own[name(1)]


def test_new_records_of_the_same_kind_cause_no_regrouping():
    fleet = Fleet([0, 1, 2] * 3)
    before = fleet.night().lineup
    for number in range(9):
        fleet.renew(number)
    after = fleet.night().lineup
    assert (after.groups, after.memory) == (before.groups, before.memory)


@pytest.mark.parametrize(
    "settings", [{}, {"method": "flexcfl", "aggregation": "mean", "groups": 2}]
)
def test_a_device_that_is_long_gone_leaves_its_group_and_can_come_back(monkeypatch, settings):
    monkeypatch.setattr("coordinator.rules.phases.survey.LONG_GONE_SECONDS", 3000)
    fleet = Fleet([0, 1] * 4)
    before = fleet.night(rounds=1, **settings).lineup.groups
    fleet.kill_agent(name(2))
    assert fleet.night(rounds=1, **settings).lineup.groups == before

    fleet.run_until(lambda: False, seconds=3000)
    after = fleet.night(rounds=1, **settings).lineup
    assert after.groups == {device: group for device, group in before.items() if device != name(2)}
    assert name(2) not in after.own

    fleet.start_agent(name(2))
    assert fleet.night(rounds=1, **settings).lineup.groups == before


def test_newcomers_are_placed_and_the_rest_stay():
    fleet = Fleet([0, 1] * 4 + [1, 2])
    for number in (8, 9):
        fleet.kill_agent(name(number))
    before = fleet.night().lineup
    for number in (8, 9):
        fleet.start_agent(name(number))
    after = fleet.night().lineup
    assert len(before.groups) == 8
    assert after.groups == before.groups | {name(8): before.groups[name(1)], name(9): 2}


def test_newcomers_that_outnumber_a_group_do_not_cost_it_its_model():
    fleet = Fleet([0] * 5 + [1] * 5)
    for number in (7, 8, 9):
        fleet.kill_agent(name(number))
    fleet.night(rounds=6)
    for number in (7, 8, 9):
        fleet.start_agent(name(number))
    night = fleet.night(rounds=1)
    before, after = (
        unpack(fleet.blobs.get(each.lineup.of(name(5)))) for each in (night.base, night)
    )
    largest = unpack(fleet.blobs.get(night.base.lineup.shared))
    assert np.linalg.norm(flat(after) - flat(before)) < np.linalg.norm(flat(after) - flat(largest))


def test_a_restarted_coordinator_remembers_the_groups(monkeypatch):
    calm, fleet = Fleet([0, 1] * 2).night(), Fleet([0, 1] * 2)
    number = fleet.start_night(make_job("kinds", "kinds", "mscfl", {}, 3))
    fleet.run_until(lambda: fleet.lineups)
    monkeypatch.delattr(by_signature, "find_groups")
    fleet.kill_coordinator()
    fleet.start_coordinator()
    assert fleet.finish_night(number).lineup == calm.lineup


@pytest.mark.parametrize("way", ["signature", "masks"])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda extras: {},
        lambda extras: {key: array[:0] for key, array in extras.items()},
        lambda extras: {key: -array.astype(np.float32) for key, array in extras.items()},
    ],
)
def test_one_device_with_unsound_extras_does_not_fail_the_night(monkeypatch, way, spoil):
    train = Mscfl.train

    def spoiling(method, device, weights):
        update = yield from train(method, device, weights)
        return replace(update, extras=spoil(update.extras)) if device.name == name(0) else update

    monkeypatch.setattr(Mscfl, "train", spoiling)
    fleet = Fleet([0, 1] * 4, ratios=[0.5])
    night = fleet.night(group_by=way)
    assert night.state == "released" and fleet.placed_right(night.lineup) == 1


@pytest.mark.parametrize("told", [3, None])
def test_the_papers_way_groups_by_masks_when_every_device_prunes(told):
    fleet = Fleet([0, 1, 2] * 4, ratios=(0.2, 0.3, 0.4, 0.5), sizes=[1024])
    night = fleet.night(rounds=6, group_by="masks", mask_groups=told)
    assert fleet.placed_right(fleet.lineups[0]) == 1
    assert accuracy(night) > 0.9


def test_masks_that_keep_every_unit_make_one_group():
    night = Fleet([0, 1] * 2, ratios=[0]).night(rounds=1, group_by="masks")
    assert set(night.lineup.groups.values()) == {0}


@pytest.mark.parametrize("way", ["signature", "masks"])
@pytest.mark.slow
def test_a_model_with_private_weights_and_nothing_to_prune_trains_too(way):
    from tests.nights.scenes import Fleet as ToyFleet

    night = ToyFleet().run_night(make_job("toys", "toy", "mscfl", {}, 6, {"group_by": way}))
    assert night.state == "released" and set(night.lineup.groups.values()) == {0}
