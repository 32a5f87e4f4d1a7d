"""Whatever the network and the power do, a night reaches the weights of a calm one."""

import random
from functools import cache

import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

from edge_agent.training.trainer import Trainer
from nightfleet_core.protocol import messages as m
from tests.nights.scenes import DEVICES, Fleet, calm, same_models, toy_job

KINDS = [
    *(m.Hello, m.Welcome, m.Survey, m.Offered, m.Train, m.Trained, m.Score, m.Scored),
    *(m.Part, m.Sum, m.Serve, m.Want, m.Chunk),
]


@pytest.mark.parametrize("kind", KINDS)
def test_a_lost_message_is_made_good(kind):
    lost = []

    def lose_once(device, message):
        if device == "west" and isinstance(message, kind) and not lost:
            lost.append(message)
            return []
        return None

    fleet = Fleet(lose_once)
    night = fleet.run_night(toy_job("fedstgd"))
    fleet.wait(seconds=120)

    assert lost
    assert (night.state, night.absences) == ("released", {})
    assert same_models(fleet, calm("fedstgd"))


def test_an_update_counts_once_when_the_coordinator_dies_with_it_in_hand():
    fleet = Fleet(lambda device, message: [0.5] if device == "west" else None)
    number = fleet.start_night(toy_job())
    fleet.run_until_sent(m.Trained, "west", round=2)
    fleet.kill_coordinator()
    fleet.wait(seconds=120)
    fleet.start_coordinator()
    night = fleet.finish_night(number)

    assert len(fleet.sent(m.Trained, "east", round=2)) > 1, "the scenario must cause a repeat"
    assert (night.state, night.absences) == ("released", {})
    assert same_models(fleet, calm())


def test_loss_repeats_delay_and_restarts_never_change_what_is_learned():
    compared, calm_twin = set(), cache(lambda method: calm(method, rounds=5))

    @settings(
        derandomize=True, deadline=None, max_examples=20, phases=[Phase.explicit, Phase.generate]
    )
    @given(
        method=st.sampled_from(["fedavg", "fedstgd", "local"]),
        seed=st.integers(0, 2**32),
        loss=st.sampled_from([0, 0.05, 0.2]),
        restarts=st.lists(
            st.tuples(st.integers(1, 150), st.sampled_from(["coordinator", *DEVICES])), max_size=4
        ),
    )
    @example("fedstgd", 0, 0.05, [(100, "coordinator")])
    @example("fedavg", 0, 0.05, [(60, "coordinator")])
    @example("local", 0, 0.05, [(60, "coordinator")])
    def holds(method, seed, loss, restarts):
        fleet, night = stormy_night(method, seed, loss, restarts)
        assert night.state == "released"
        assert fleet.releases() == dict.fromkeys(DEVICES, 1)
        if not night.absences and not fleet.sent(m.Sum, goes_alone=True):
            assert same_models(fleet, calm_twin(method))
            compared.add((method, bool(loss or restarts)))

    holds()
    assert compared >= {("fedavg", True), ("fedstgd", True), ("local", True)}


def stormy_night(method, seed, loss, restarts):
    chance = random.Random(seed)

    def faults(device, message):
        copies = 0 if chance.random() < loss else chance.choice([1, 1, 1, 2])
        return [chance.expovariate(10) for _ in range(copies)]

    fleet = Fleet(faults)
    number = fleet.start_night(toy_job(method, rounds=5))
    for packets, victim in restarts:
        until = len(fleet.carried) + packets
        fleet.run_until(lambda until=until: len(fleet.carried) >= until)
        if victim == "coordinator":
            fleet.kill_coordinator()
            fleet.wait(seconds=3)
            fleet.start_coordinator()
        else:
            fleet.kill_agent(victim)
            fleet.wait(seconds=3)
            fleet.start_agent(victim)
    night = fleet.finish_night(number)
    fleet.wait(seconds=300)
    return fleet, night


@pytest.mark.parametrize("kind", [m.Survey, m.Train, m.Score, m.Trial])
@pytest.mark.parametrize("crashes", [1, 100])
def test_a_crash_that_would_cost_the_night_is_tried_again_a_few_times(kind, crashes, monkeypatch):
    left, carry_out = iter(range(crashes)), Trainer.carry_out

    def do(self, chore):
        if isinstance(chore, kind) and next(left, None) is not None:
            return m.Declined(turn=chore.turn, reason="Training was killed.", crashed=True)
        return carry_out(self, chore)

    monkeypatch.setattr(Trainer, "carry_out", do)
    fleet = Fleet()
    night = fleet.run_night(toy_job(quorum=1))

    assert (night.state == "released") == (crashes == 1)
    assert crashes > 1 or same_models(fleet, calm())


def test_a_survey_that_is_done_again_keeps_its_quorum(monkeypatch):
    crashes, carry_out = iter(range(3)), Trainer.carry_out

    def do(self, chore):
        if self._place.device == "east":
            return m.Declined(turn=chore.turn, reason="No records.", lacks_records=True)
        if next(crashes, None) is not None:
            return m.Declined(turn=chore.turn, reason="Training was killed.", crashed=True)
        return carry_out(self, chore)

    monkeypatch.setattr(Trainer, "carry_out", do)
    night = Fleet().run_night(toy_job())
    assert (night.state, night.eligible) == ("released", 3)
