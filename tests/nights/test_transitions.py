"""The night's table, and the phases that it names."""

import sys

import pytest

from coordinator.records import OUTCOMES
from coordinator.rules.effects import Work
from coordinator.rules.night import PHASES, TRANSITIONS
from edge_agent.rules import DeviceRules
from nightfleet_core.protocol import messages as m
from tests.nights.scenes import DEVICES, Fleet, toy_job


def test_every_phase_and_outcome_is_reached_and_no_outcome_is_left():
    assert {state for state, _ in TRANSITIONS} == PHASES.keys()
    assert {"waiting", *TRANSITIONS.values()} == {*PHASES, *OUTCOMES}


def test_each_phase_has_its_own_retries(monkeypatch):
    crashes, finish = {}, DeviceRules.finish

    def crash_three_times(self, done, now):
        if isinstance(done, m.Offered | m.Trained | m.Scored | m.Tried):
            tries = crashes.setdefault((done.kind, done.turn.round), [])
            tries += [done.turn] * (done.turn not in tries)
            if tries.index(done.turn) < 3:
                done = m.Declined(turn=done.turn, reason="Training was killed.", crashed=True)
        finish(self, done, now)

    monkeypatch.setattr(DeviceRules, "finish", crash_three_times)
    assert Fleet().run_night(toy_job()).state == "released"
    assert [len(tries) for tries in crashes.values()] == [4] * 6


def held_up_in_round_two(monkeypatch, aggregation="mean"):
    fleet = Fleet()
    number = fleet.start_night(toy_job(aggregation=aggregation))
    fleet.run_until_sent(m.Train, round=2)
    held_up = []
    with monkeypatch.context() as slow:
        slow.setattr(Work, "run", lambda work: held_up.append(work))
        fleet.run_until(lambda: held_up)
    return fleet, number, held_up[0]


@pytest.mark.parametrize("aggregation", ["secure", "mean"])
def test_devices_are_answered_while_updates_are_combined(aggregation, monkeypatch):
    fleet, number, work = held_up_in_round_two(monkeypatch, aggregation)
    fleet.carried.clear()
    fleet.wait(seconds=300)
    assert all(fleet.sent(m.Welcome, device) for device in DEVICES)
    assert fleet.store.night(number).round == 2

    work.run()
    assert fleet.finish_night(number).state == "released"


@pytest.mark.parametrize(("exits", "cause"), [(False, "did not end in"), (True, "SystemExit")])
def test_a_combiner_that_hangs_or_exits_costs_one_night(exits, cause, monkeypatch):
    fleet, number, work = held_up_in_round_two(monkeypatch)
    if exits:
        work.call = sys.exit
        work.run()
    night = fleet.finish_night(number)
    assert (night.state, cause in night.reason) == ("failed", True)


def test_a_device_that_is_revoked_while_its_round_is_combined_does_not_count(monkeypatch):
    fleet, number, work = held_up_in_round_two(monkeypatch)
    fleet.store.db.execute("delete from devices where name = 'west'")
    fleet.reload()
    work.run()
    assert fleet.finish_night(number).heard_by_round == {1: 4, 2: 3, 3: 3}
