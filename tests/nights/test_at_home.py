"""Where no sum can be made, weights stay at home."""

from types import SimpleNamespace

import numpy as np
import pytest

from coordinator.actions import Actions
from coordinator.jobs import jobs
from coordinator.rules.phases import survey
from nightfleet.progress import Progress
from nightfleet_core.models.weights import flat
from nightfleet_core.protocol import messages as m
from nightfleet_core.storage.blobs import MemoryBlobs
from tests.nights.scenes import DEVICES, Fleet, calm, same_models, toy_job


def weights(fleet, device):
    return flat(fleet.served(device).weights)


def with_crowds(*crowds):
    fleet = Fleet(devices=DEVICES[: len(crowds)])
    for records, crowd in zip(fleet.records.values(), crowds, strict=True):
        records.crowd = crowd
    return fleet


@pytest.mark.parametrize(
    ("method", "crowds"),
    [
        ("fedavg", [20]),
        ("fedstgd", [20, 20]),
        ("fedavg", [1, 1, 1]),
        ("fedstgd", [9, 10, 500]),
        ("local", [20] * 4),
    ],
)
def test_the_coordinator_learns_the_outcome_and_nothing_more(method, crowds, monkeypatch):
    monkeypatch.setattr(MemoryBlobs, "keep_only", lambda *_: None)
    fleet = with_crowds(*crowds)
    night = fleet.run_night(toy_job(method))

    assert (night.state, night.took_part) == ("released", DEVICES[: len(crowds)])
    assert set(fleet.releases().values()) == {1}
    assert not fleet.sent(m.Part | m.Concealed)
    told = {each.with_(turn=None).model_dump_json(warnings=False) for each in fleet.sent(m.Trained)}
    assert len(told) == 1
    assert all(each == m.Scored(turn=each.turn, verdict="better") for each in fleet.sent(m.Scored))
    alone = calm("fedavg", devices=["east"], aggregation="mean")
    np.testing.assert_allclose(weights(fleet, "east"), weights(alone, "east"), atol=1e-6)


def test_the_smallest_fleet_that_meets_the_floor_shares_one_model():
    fleet = with_crowds(10, 10, 10)
    assert fleet.run_night(toy_job()).lineup.home == set()
    np.testing.assert_array_equal(weights(fleet, "east"), weights(fleet, "south"))


def test_each_device_passes_its_own_gate_and_a_rollback_reaches_it():
    fleet = calm(devices=DEVICES[:2])
    first = {name: weights(fleet, name) for name in fleet.places}
    fleet.records["north"].mislabelled = True
    night = fleet.run_night(toy_job())

    assert "1 is better than release 1, and 1 is worse than release 1" in night.reason
    assert fleet.releases() == {"east": 2, "north": 2}
    np.testing.assert_array_equal(weights(fleet, "north"), first["north"])
    assert not np.allclose(weights(fleet, "east"), first["east"])

    fleet.records["east"].mislabelled = True
    assert fleet.run_night(toy_job()).state == "held"
    jobs.roll_back(fleet.store, "toys")
    fleet.reload()
    fleet.wait(seconds=5)
    assert same_models(fleet, calm(devices=DEVICES[:2]))


def test_a_device_whose_first_candidate_fails_is_given_no_untrained_model():
    fleet = Fleet(devices=DEVICES[:2])
    fleet.records["north"].mislabelled = True
    fleet.run_night(toy_job())
    assert fleet.releases() == {"east": 1, "north": None}


def test_a_fleet_that_grows_federates_and_one_that_shrinks_goes_on_at_home():
    fleet = Fleet()
    for name in DEVICES[1:]:
        fleet.records[name].size = 0
    assert fleet.run_night(toy_job(rounds=1)).lineup.home == {"east"}

    for records in fleet.records.values():
        records.size = 100
    assert fleet.run_night(toy_job()).lineup.home == set()
    np.testing.assert_allclose(weights(fleet, "east"), weights(fleet, "west"))
    shared = weights(fleet, "west")

    fleet.kill_agent("south")
    fleet.kill_agent("west")
    night = fleet.run_night(toy_job())
    assert (night.state, night.lineup.home) == ("released", {"east", "north"})
    fleet.start_agent("west")
    fleet.wait(seconds=5)
    assert fleet.releases()["west"] == 3
    np.testing.assert_array_equal(weights(fleet, "west"), shared)


@pytest.mark.parametrize("method", ["fedavg", "fedstgd"])
@pytest.mark.parametrize("step", [m.Train, m.Deal, m.Conceal, m.Score])
def test_a_drop_out_below_the_floor_sends_the_rest_home_and_not_into_a_sum(method, step):
    fleet = Fleet(devices=DEVICES[:3])
    number = fleet.start_night(toy_job(method, deadline_seconds=30))
    fleet.run_until_sent(step, "south", round=4 if step is m.Score else 2)
    fleet.kill_agent("south")
    fleet.carried.clear()
    night = fleet.finish_night(number)

    assert (night.state, night.lineup.home) == ("released", {"east", "north"})
    assert not fleet.sent(m.Reveal)
    assert not any(each.payload for each in fleet.sent(m.Sum))
    assert fleet.releases() == {"east": 1, "north": 1, "south": None}


def test_a_device_keeps_its_own_model_until_the_shared_one_has_caught_up():
    fleet = with_crowds(9, 9, 9)
    for _ in range(2):
        fleet.run_night(toy_job())
    own = weights(fleet, "east")
    for records in fleet.records.values():
        records.crowd = 10

    night = fleet.run_night(toy_job())
    assert (night.state, "their own model is still better" in night.reason) == ("released", True)
    np.testing.assert_allclose(weights(fleet, "east"), own, atol=0.1)
    assert not np.allclose(flat(fleet.served("east").as_released.weights), own, atol=0.1)
    assert any("still better" not in fleet.run_night(toy_job()).reason for _ in range(8))
    np.testing.assert_array_equal(weights(fleet, "east"), weights(fleet, "south"))


def test_a_sum_of_updates_takes_no_scores_of_fewer_devices_along():
    def first_update_is_lost(device, message):
        is_lost = device == "south" and isinstance(message, m.Trained) and message.turn.round == 1
        return [] if is_lost else None

    night = Fleet(first_update_is_lost, DEVICES[:3]).run_night(toy_job(deadline_seconds=30))
    assert (night.heard_by_round[2], 1 in night.by_round) == (3, False)


def test_a_device_whose_uploads_never_arrive_sends_the_rest_home():
    def uploads_are_lost(device, message):
        return [] if device == "south" and isinstance(message, m.Concealed) else None

    night = Fleet(uploads_are_lost, DEVICES[:3]).run_night(toy_job(deadline_seconds=30))
    assert (night.state, night.lineup.home >= {"east", "north"}) == ("released", True)


def test_a_night_at_home_tells_of_each_round():
    night, told = Fleet(devices=DEVICES[:2]).run_night(toy_job()), []
    progress = Progress(told.append)
    for number in (1, 2):
        progress(night.with_(state="training", round=number))
    assert [line.split(" of ")[0] for line in told] == ["Round 1", "Round 2"]


def roll_back(fleet):
    jobs.roll_back(fleet.store, "toys")
    fleet.reload()
    fleet.wait(seconds=120)


@pytest.mark.parametrize("hears_of_it", [True, False])
def test_weights_that_were_rolled_back_do_not_return_to_a_device_that_misses_a_night(hears_of_it):
    fleet = calm(devices=DEVICES[:2])
    first = weights(fleet, "north")
    fleet.run_night(toy_job())
    if hears_of_it:
        roll_back(fleet)
    fleet.kill_agent("north")
    if not hears_of_it:
        roll_back(fleet)
    fleet.run_night(toy_job(deadline_seconds=30))
    fleet.start_agent("north")
    fleet.wait(seconds=30)
    assert fleet.releases()["north"] == 3
    np.testing.assert_array_equal(weights(fleet, "north"), first)


def test_a_rollback_to_before_a_devices_first_model_ends_its_serving_and_says_so(tmp_path):
    fleet = Fleet(devices=DEVICES[:2])
    for size in (0, 100):
        fleet.records["north"].size = size
        fleet.run_night(toy_job())
    actions = Actions(SimpleNamespace(folder=tmp_path, store=lambda: fleet.store))
    assert "until the next night gives them one: north." in actions.roll_back("toys").in_words()
    fleet.reload()
    fleet.wait(seconds=120)
    assert fleet.releases() == {"east": 1, "north": None}
    fleet.run_night(toy_job())
    assert fleet.releases() == {"east": 3, "north": 3}


def test_a_device_that_misses_the_scoring_serves_just_what_it_served():
    fleet = calm(devices=DEVICES[:2])
    before = fleet.served("north")
    fleet.faults = lambda device, sent: [] if (device, sent.kind) == ("north", "score") else None
    fleet.run_night(toy_job(deadline_seconds=30))
    after = fleet.served("north")
    assert after.release == 2
    np.testing.assert_equal(after.weights, before.weights)
    np.testing.assert_equal(after.private.weights, before.private.weights)


@pytest.mark.parametrize(("mislabelled", "release"), [(False, 2), (True, None)])
def test_a_lost_model_is_replaced_only_by_one_that_passes(mislabelled, release):
    fleet = calm(devices=DEVICES[:2])
    fleet.kill_agent("north")
    fleet.places["north"].store.withdraw("toys")
    fleet.places["north"].store._db.execute("delete from private")
    fleet.start_agent("north")
    fleet.records["north"].mislabelled = mislabelled
    fleet.run_night(toy_job())
    fleet.wait(seconds=30)
    assert fleet.releases()["north"] == release


def test_a_device_shows_no_update_to_a_coordinator_whose_operator_did_not_choose_that(monkeypatch):
    brief = survey.brief
    monkeypatch.setattr(survey, "brief", lambda *given: brief(*given).with_(shows_updates=False))
    fleet = Fleet()
    assert "Upgrade the coordinator" in fleet.run_night(toy_job(aggregation="mean")).reason
    assert not fleet.sent(m.Trained)
