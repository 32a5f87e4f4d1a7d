import numpy as np
import pytest

from coordinator.rules.phases.verdict import judge
from coordinator.rules.poll import quorum_of
from nightfleet_core.protocol.messages import Scored, Tally, Turn


def scored(excess):
    tally = Tally(count=len(excess), total=sum(excess), squares=sum(np.square(excess)))
    losses = {"loss": tally}
    return Scored(turn=Turn(1, 0, 2), metrics=losses, rival_metrics=losses, excess_loss=tally)


@pytest.mark.parametrize(
    ("shift", "outcome", "words"),
    [(-0.3, "released", "better"), (0.1, "released", "as good as"), (0.3, "held", "worse")],
)
def test_only_a_loss_beyond_two_standard_errors_holds_a_candidate(shift, outcome, words):
    # 100 examples of deviation 1, over two devices: the standard error is 0.1.
    verdict, reason = judge([scored([shift + 1] * 50), scored([shift - 1] * 50)], "release 1")
    assert verdict == outcome
    assert words in reason


def test_a_candidate_that_was_scored_on_nothing_is_held():
    assert judge([scored([])], "release 1")[0] == "held"


@pytest.mark.parametrize(("devices", "share", "quorum"), [(0, 0.5, 1), (5, 0.5, 3), (25, 0.28, 7)])
def test_a_quorum_rounds_up(devices, share, quorum):
    assert quorum_of(devices, share) == quorum
