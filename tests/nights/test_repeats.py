"""No repeat and no drop-out lets the coordinator subtract one secure sum from another."""

import numpy as np
import pytest

from coordinator.jobs import jobs
from edge_agent.home.database import Store
from edge_agent.training.exchanging import Bond
from edge_agent.training.held_sum import HeldMeasures, HeldSum, _with_noise
from nightfleet_core.privacy.floor import NO_MEMBERS
from nightfleet_core.protocol import messages as m
from tests.nights.eavesdropper import Eavesdropper
from tests.nights.scenes import Fleet, toy_job

FIVE = [f"device-{number}" for number in range(5)]


def a_restart_after_the_sum(fleet, job):
    number = fleet.start_night(job)
    fleet.run_until(lambda: len(fleet.sent(m.Revealed, round=2)) == 4)
    fleet.kill_coordinator()
    fleet.kill_agent(FIVE[0])
    fleet.start_coordinator()
    return fleet.finish_night(number)


def a_night_again_after_a_rollback(fleet, job):
    fleet.run_night(job), fleet.run_night(job)
    jobs.roll_back(fleet.store, "toys")
    fleet.kill_agent(FIVE[0])
    return fleet.run_night(job)


def the_next_night(fleet, job):
    fleet.run_night(job)
    fleet.kill_agent(FIVE[0])
    return fleet.run_night(job)


def a_second_job(fleet, job):
    fleet.run_night(job)
    fleet.kill_agent(FIVE[0])
    return fleet.run_night(job.with_(name="twins"))


def a_drop_out_in_a_repeated_sum(fleet, job):
    fleet.run_night(job)
    fleet.carried.clear()
    number = fleet.start_night(job.with_(name="twins"))
    fleet.run_until_sent(m.Conceal, FIVE[0])
    fleet.kill_agent(FIVE[0])
    return fleet.finish_night(number)


def a_night_again_in_which_one_device_has_other_records(fleet, job):
    fleet.run_night(job), fleet.run_night(job)
    jobs.roll_back(fleet.store, "toys")
    fleet.records[FIVE[0]].name = "renewed"
    return fleet.run_night(job)


STORIES = [
    a_night_again_in_which_one_device_has_other_records,
    a_restart_after_the_sum,
    a_night_again_after_a_rollback,
    the_next_night,
    a_second_job,
    a_drop_out_in_a_repeated_sum,
]


def leaks_in(story, method):
    spy = Eavesdropper(dict.fromkeys(FIVE, 20))
    with spy.listening():
        night = story(Fleet(spy.hear, FIVE), toy_job(method, deadline_seconds=30))
    assert (night.state, night.lineup.home, spy.sums > 3) == ("released", set(), True)
    return spy.leaks


@pytest.mark.parametrize("method", ["fedavg", "fedstgd"])
@pytest.mark.parametrize("story", STORIES)
def test_no_two_sums_differ_by_one_device(story, method):
    assert leaks_in(story, method) == []


@pytest.mark.parametrize("story", STORIES)
def test_they_would_if_devices_forgot_their_sums(story, monkeypatch):
    monkeypatch.setattr(HeldSum, "_needs_blur", lambda *_: False)
    monkeypatch.setattr(Bond, "members", lambda _: NO_MEMBERS)
    assert leaks_in(story, "fedstgd")


def test_a_device_remembers_a_sum_of_whose_end_it_never_heard():
    def never_hears(device, message):
        return [] if (device, message.kind) == (FIVE[0], "reveal") else spy.hear(device, message)

    spy, job = Eavesdropper(dict.fromkeys(FIVE, 20)), toy_job(rounds=1, deadline_seconds=30)
    with spy.listening():
        fleet = Fleet(never_hears, FIVE[:3])
        fleet.run_night(job), fleet.run_night(job.with_(name="twins"))
    assert (spy.sums > 1, spy.leaks) == (True, [])


def test_the_mean_of_many_blurs_is_still_blurred():
    held = HeldSum("east", Store(None), HeldMeasures("", {}))
    change = np.random.default_rng(0).normal(size=2000) * (np.arange(2000) > 0)
    draws = (held._draws("weights", m.Turn(night, 0, 1), 2000) for night in range(50))
    noises = np.array([_with_noise(change, each) - change for each in draws])
    assert 0.85 < noises[0].std() < 1.05
    assert 0.6 < noises.mean(0).std() < 0.75
    assert (noises[0] != noises[1]).mean() > 0.98
    assert not noises[:, 0].any(), "a weight that did not move stays"
