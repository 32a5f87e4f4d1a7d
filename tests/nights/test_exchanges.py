import numpy as np
import pytest

from coordinator.jobs.cautions import cautions_for
from firmware_profiles.profile import find_profile
from nightfleet_core.protocol import messages as m
from nightfleet_core.protocol.wire import from_payload
from tests.nights.scenes import DEVICES, Fleet, calm, same_models, toy_job


def test_every_device_gets_the_sum_of_all_parts():
    fleet = calm("fedstgd", aggregation="mean")

    parts = [from_payload(part.payload) for part in fleet.sent(m.Part, round=2, index=3)]
    sums = fleet.sent(m.Sum, round=2, index=3)
    assert len(parts) == len(sums) == 4
    for total in sums:
        np.testing.assert_allclose(from_payload(total.payload), sum(parts), atol=1e-5)
    assert not same_models(fleet, calm("fedavg", aggregation="mean"))


def test_under_fedavg_no_summary_leaves_a_device():
    assert not calm("fedavg").sent(m.Part)


def test_a_device_killed_in_an_exchange_costs_one_wait():
    fleet = Fleet()
    number = fleet.start_night(toy_job("fedstgd", rounds=8, exchange_wait_seconds=10))
    fleet.run_until_sent(m.Part, "west", round=2, index=3)
    fleet.kill_agent("west")
    killed_at = fleet.now
    night = fleet.finish_night(number)

    assert night.state == "released"
    assert list(night.absences) == ["west"]
    assert 10 <= night.ended_at - killed_at < 19


def test_a_device_that_restarts_in_a_round_joins_the_next():
    fleet = Fleet()
    number = fleet.start_night(toy_job("fedstgd"))
    fleet.run_until_sent(m.Part, "west", round=2, index=3)
    fleet.kill_agent("west")
    fleet.start_agent("west")
    night = fleet.finish_night(number)

    assert night.state == "released"
    assert not fleet.sent(m.Trained, "west", round=2)
    assert fleet.sent(m.Trained, "west", round=3)


def test_a_round_whose_exchanges_lose_their_quorum_is_done_again():
    fleet = Fleet()
    number = fleet.start_night(toy_job("fedstgd"))
    fleet.run_until_sent(m.Part, "west", round=2, index=3)
    for name in DEVICES[1:]:
        fleet.kill_agent(name)
    fleet.wait(seconds=90)
    for name in DEVICES[1:]:
        fleet.start_agent(name)

    assert fleet.finish_night(number).state == "released"
    assert same_models(fleet, calm("fedstgd"))


@pytest.mark.parametrize("aggregation", ["secure", "mean"])
def test_a_summary_that_is_not_finite_reaches_no_peer(aggregation):
    fleet = Fleet()
    number = fleet.start_night(toy_job("fedstgd", aggregation=aggregation))
    fleet.run_until_sent(m.Trained, "west", round=1)
    fleet._agents["west"].trainer._tonight.dataset.x[:] = np.nan
    night = fleet.finish_night(number)

    assert night.state == "released"
    assert (list(night.absences), "not finite" in night.absences["west"]) == (["west"], True)


@pytest.mark.parametrize(
    ("window", "every", "fits"), [(60, 1, "fits"), (5, 2, "fits"), (1, None, "does not fit")]
)
def test_on_a_slow_link_exchanges_grow_fewer_and_the_job_says_so_beforehand(window, every, fits):
    fleet = Fleet(profiles={"west": find_profile("cellular-node")})
    fleet.wait(seconds=1)
    job = toy_job("fedstgd", rounds=8, window_minutes=window)

    [timing] = cautions_for(job, fleet.store.devices())
    assert f"The night {fits} its window" in timing
    assert "(west)" in timing
    assert (night := fleet.run_night(job)).state == "released"
    if every is None:
        assert "over its window budget" in night.absences["west"]
    else:
        assert len(fleet.sent(m.Part, "west", round=2)) == 2 * 4 // every + 2  # a key, and a score


def test_exchanges_grow_fewer_on_a_link_that_is_slower_than_its_profile():
    fleet = Fleet(lambda device, message: [0.45])
    night = fleet.run_night(toy_job("fedstgd", rounds=14, window_minutes=2, aggregation="mean"))

    assert night.state == "released"
    assert fleet.sent(m.Train, round=2)[0].exchange_every == 1
    assert fleet.sent(m.Train, round=14)[0].exchange_every > 1
