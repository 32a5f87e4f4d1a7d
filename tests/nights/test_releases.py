import numpy as np
import pytest

from coordinator.jobs import jobs
from edge_agent.rules import DeviceRules, Serving
from nightfleet_core.errors import Refusal
from nightfleet_core.protocol import messages as m
from tests.nights.scenes import DEVICES, UNBLURRED, Fleet, calm, same_models, toy_job


def mislabel(fleet, mislabelled=True):
    for records in fleet.records.values():
        records.mislabelled = mislabelled


def test_a_first_candidate_that_loses_to_the_baseline_is_held():
    fleet = Fleet()
    mislabel(fleet)
    night = fleet.run_night(toy_job())

    assert (night.state, night.release) == ("held", None)
    assert "worse than the task's simple baseline" in night.reason
    assert set(fleet.releases().values()) == {None}


def test_a_held_night_leaves_shared_and_private_weights_as_they_were():
    fleet = calm(**UNBLURRED)
    mislabel(fleet)
    assert "worse than release 1" in fleet.run_night(toy_job(**UNBLURRED)).reason
    assert same_models(fleet, calm(**UNBLURRED))

    mislabel(fleet, False)
    assert fleet.run_night(toy_job(**UNBLURRED)).release == 2
    assert same_models(fleet, calm(nights=2, **UNBLURRED))


def test_a_night_starts_from_the_current_release_and_its_private_weights():
    fleet = Fleet()
    first, second = fleet.run_night(toy_job(**UNBLURRED)), fleet.run_night(toy_job(**UNBLURRED))

    assert second.by_round[0] == first.by_round[3] == second.rival_metrics
    assert second.by_round[3]["loss"] < second.by_round[0]["loss"]


def test_a_candidate_that_too_few_have_scored_is_held():
    fleet = Fleet(lambda device, message: [] if isinstance(message, m.Scored) else None)
    night = fleet.run_night(toy_job(deadline_seconds=30))

    assert night.state == "held"
    assert night.reason.startswith("The scoring had answers from 0 of 4 devices")


def test_a_device_that_missed_a_night_catches_up_and_keeps_its_private_weights():
    fleet = calm()
    level = fleet.served("west").private.weights["level"]
    fleet.kill_agent("west")
    assert fleet.run_night(toy_job()).absences == {"west": "did not answer"}
    assert fleet.releases()["west"] == 1

    fleet.start_agent("west")
    fleet.wait(seconds=2)
    assert fleet.releases()["west"] == 2
    np.testing.assert_array_equal(fleet.served("west").private.weights["level"], level)


def test_a_rollback_reaches_a_device_that_was_away_and_no_number_is_used_twice():
    fleet = calm(nights=2, **UNBLURRED)
    fleet.kill_agent("west")
    assert jobs.roll_back(fleet.store, "toys").number == 1
    fleet.reload()
    fleet.wait(seconds=300)
    fleet.start_agent("west")
    fleet.wait(seconds=2)
    assert same_models(fleet, calm(**UNBLURRED))

    assert fleet.run_night(toy_job(**UNBLURRED)).release == 3
    assert same_models(fleet, calm(nights=2, **UNBLURRED))


def test_the_only_release_cannot_be_rolled_back():
    with pytest.raises(Refusal, match="no earlier release"):
        jobs.roll_back(calm().store, "toys")


def test_a_replaced_job_keeps_its_releases():
    fleet, longer = calm(), toy_job(deadline_seconds=1800)
    with pytest.raises(Refusal, match="--replace"):
        jobs.add(fleet.store, longer)
    jobs.add(fleet.store, longer, replace=True)

    assert fleet.run_night(fleet.store.job("toys")).base.number == 1


def test_a_removed_job_is_withdrawn_and_starts_afresh_when_added_again():
    fleet = calm(nights=2, **UNBLURRED)
    jobs.remove(fleet.store, "toys")
    fleet.reload()
    fleet.wait(seconds=2)
    assert fleet.releases() == dict.fromkeys(DEVICES)

    night = fleet.run_night(toy_job(**UNBLURRED))
    assert (night.release, night.base) == (3, None)
    assert same_models(fleet, calm(**UNBLURRED))


def test_a_device_that_lost_a_releases_file_fetches_it_again():
    fleet = calm()
    fleet.kill_agent("west")
    fleet.places["west"].blobs.keep_only([])
    fleet.start_agent("west")
    fleet.wait(seconds=2)

    assert same_models(fleet, calm())


@pytest.mark.parametrize(("meanwhile", "hellos"), [(1, 1), (2, 2)])
def test_a_release_that_comes_while_another_is_refused_is_asked_for_at_once(meanwhile, hellos):
    fleet = calm()
    rules, order = DeviceRules(fleet.sent(m.Hello, "west")[0]), fleet.sent(m.Serve, "west")[0]
    rules.receive(order, 0)
    rules.receive(order.with_(release=meanwhile), 0)
    rules.finish(Serving("toys", 1, "Its owner forbids it."), 0)

    assert rules.chores == [order]
    assert [each.refused for each in rules.send] == [{"toys": 1}] * hellos
