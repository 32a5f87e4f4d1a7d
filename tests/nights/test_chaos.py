"""A few hundred fault nights, and proof that the simulator would notice a fault."""

import pytest

from coordinator.home.database import Store
from coordinator.records import Night
from coordinator.rules.phases.phase import Phase
from coordinator.rules.poll import Poll
from edge_agent.training.trainer import Trainer
from nightfleet_core.models.private import PrivateState
from tests.nights.chaos import Broken, Storm


@pytest.mark.parametrize(
    "seed", [*range(10), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(10, 20))]
)
def test_ten_stormy_nights_hold_every_invariant(seed):
    assert len(Storm(seed).run()) == 10


def take_any_turn(patch):
    patch.setattr(
        Phase, "_awaits", lambda self, device, reply: self.poll and device in self.poll.awaited
    )


def store_no_second_round(patch):
    def save(self, records, honest=Store.save):
        honest(self, [each for each in records if not isinstance(each, Night) or each.round != 2])

    patch.setattr(Store, "save", save)


def serve_what_is_only_tried(patch):
    def serving(self, order, honest=Trainer._try):
        self._place.store.serve(order.candidate, PrivateState())
        return honest(self, order)

    patch.setattr(Trainer, "_try", serving)


def wait_for_everyone(patch):
    patch.setattr(Poll, "is_over", lambda self, now, quorum: not self.awaited)
    patch.setattr(Poll, "tick", lambda self, now: None)


@pytest.mark.parametrize(
    ("plant", "invariant"),
    [
        (take_any_turn, "in the wrong round"),
        (store_no_second_round, "no acknowledged state is lost"),
        (serve_what_is_only_tried, "unpromoted"),
        (wait_for_everyone, "every night ends"),
    ],
)
def test_a_planted_fault_is_caught(plant, invariant, monkeypatch):
    plant(monkeypatch)

    def broken_by(seed):
        try:
            Storm(seed).run()
        except Broken as broken:
            return str(broken)
        return ""

    assert any(invariant in broken_by(seed) for seed in range(40))
