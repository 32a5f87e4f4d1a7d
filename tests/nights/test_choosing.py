"""Each device serves the best of the fleet's model, its own and the simple rule."""

from dataclasses import replace
from datetime import date

import numpy as np
import pytest

from coordinator.jobs import jobs
from coordinator.watching.days import DaysView
from edge_agent.health.status import choices_of
from edge_agent.training.comparing import Contest
from nightfleet_core.day.scores import DayScore, Maker, Score
from nightfleet_core.gate import noise_in
from nightfleet_core.models.weights import flat
from nightfleet_core.protocol import messages as m
from tests.nights.scenes import DEVICES, Fleet, calm, toy_job

MONDAY = date(2024, 1, 1)


@pytest.fixture
def west_is_unlike_the_rest(monkeypatch):
    from toy_task import ToyDataset

    make = ToyDataset.__init__

    def with_another_truth(dataset, records):
        make(dataset, records)
        dataset.y = -dataset.y if records.name == "west" else dataset.y

    monkeypatch.setattr(ToyDataset, "__init__", with_another_truth)


def models(fleet):
    return {name: choices_of(its.store)["toys"]["model"] for name, its in fleet.places.items()}


def by_day(fleet):
    return DaysView.of(fleet.store.nights("toys"))


def keeping_scores(errors, fleet=None):
    """Each device has scored one day, with that error on ten values."""
    fleet = fleet or Fleet()
    for name, error in errors.items():
        score = Score(values=10, error=error, baseline_error=50, predicted=90, actual=100, cases=1)
        score = score.with_(baseline_predicted=120)
        days = [DayScore(MONDAY, Maker("toys", 1, "fleet"), {"": score}, False)]
        fleet.places[name] = replace(fleet.places[name], recent_scores=lambda _, its=days: its)
        fleet.start_agent(name)
    return fleet


def test_a_device_that_the_fleet_hurts_serves_its_own_model(west_is_unlike_the_rest):
    fleet, plain = Fleet(), Fleet()
    night = fleet.run_night(toy_job())
    plain.run_night(toy_job(fleet_only=True))

    assert models(fleet) == {"east": "fleet", "north": "fleet", "south": "fleet", "west": "own"}
    assert set(models(plain).values()) == {"fleet"}
    west, words = fleet.served("west"), choices_of(fleet.places["west"].store)["toys"]["in_words"]
    assert "its own model is better than the fleet's model beyond noise" in words
    assert "only 20% of a first night's steps" in words
    assert not np.allclose(flat(west.weights), flat(west.as_released.weights))
    np.testing.assert_equal(west.as_released.weights, plain.served("west").weights)
    assert "On 1 of the devices, their own model is still better." in night.reason
    assert by_day(fleet).serving == {"fleet": 3, "own": 1, "rule": 0}
    assert len({each.with_(keys=None).model_dump_json() for each in fleet.sent(m.Scored)}) == 1


def test_an_own_model_catches_up_and_goes_back_with_its_release(west_is_unlike_the_rest):
    fleet, served = Fleet(), []
    for _ in range(3):
        assert fleet.run_night(toy_job()).state == "released"
        served.append(fleet.served("west").weights)
    compared = choices_of(fleet.places["west"].store)["toys"]["comparison"]
    assert compared["own_training"] == pytest.approx(0.6)
    assert compared["losses"]["own"] < compared["losses"]["rule"] / 2

    jobs.roll_back(fleet.store, "toys")
    fleet.reload()
    fleet.wait(seconds=5)
    np.testing.assert_equal(fleet.served("west").weights, served[1])

    fleet.kill_agent("west")
    fleet.run_night(toy_job(deadline_seconds=30))
    fleet.start_agent("west")
    fleet.wait(seconds=5)
    assert fleet.releases()["west"] == 4
    np.testing.assert_equal(fleet.served("west").weights, served[1])


def test_how_far_own_models_have_trained_is_told_once_for_the_same_records():
    fleet = calm(nights=2)
    assert by_day(fleet).own_training == pytest.approx(0.2)

    for name, records in fleet.records.items():
        records.name = f"{name}, renewed"
    assert fleet.run_night(toy_job()).state == "released"
    assert by_day(fleet).own_training == pytest.approx(0.6)


def test_a_device_that_missed_a_fresh_start_drops_its_choice_and_its_own_model(
    west_is_unlike_the_rest,
):
    fleet = Fleet()
    fleet.run_night(toy_job())
    fleet.kill_agent("west")
    afresh = toy_job("fedprox", deadline_seconds=30)
    assert fleet.run_night(afresh).base is None
    fleet.run_night(afresh)
    fleet.start_agent("west")
    fleet.wait(seconds=5)
    assert (fleet.releases()["west"], models(fleet)["west"]) == (3, "fleet")

    fleet.run_night(afresh)
    compared = choices_of(fleet.places["west"].store)["toys"]["comparison"]
    assert compared["own_training"] == pytest.approx(0.2)


def test_the_gain_is_left_out_where_it_would_show_the_loss_of_a_device_that_lacks_it(monkeypatch):
    train = Contest._own_model
    monkeypatch.setattr(
        Contest,
        "_own_model",
        lambda its: None if its.tonight.place.device == "west" else train(its),
    )
    night = Fleet().run_night(toy_job(rounds=1))
    assert night.state == "released"
    assert night.figures["had"].count == 3
    assert not {"fleet", "alone"} & night.figures.keys()


def test_a_baseline_that_is_constant_in_one_batch_only_is_not_served(monkeypatch):
    from toy_task import ToyDataset

    def rule_outputs(step):
        def baseline(dataset, batch):
            return dict.fromkeys(outputs, np.full_like(batch["y"], step * len(batch["y"])))

        monkeypatch.setattr(ToyDataset, "baseline", baseline)
        night = (fleet := Fleet()).run_night(toy_job(rounds=1))
        kept = fleet.places["west"].store.private_of_release("toys", night.number)
        return kept.comparison["rule_outputs"]

    outputs, batches = calm().served("west").layout.outputs, ([0, 1], [2, 3, 4])
    monkeypatch.setattr(ToyDataset, "held_out", lambda its: map(its.batch, batches))
    assert rule_outputs(step=0) and not rule_outputs(step=1)


def test_scorecards_are_told_once_and_only_by_enough_devices():
    fleet = keeping_scores({"east": 10, "north": 20})
    fleet.run_night(toy_job(rounds=1))
    assert by_day(fleet).scorecard is None

    keeping_scores({"south": 30}, fleet).run_night(toy_job(rounds=1))
    card = by_day(fleet).scorecard
    assert (card.devices, card.figures["values"]) == (3, 30)
    shown = [card.figures[name] for name in ("mae", "baseline_mae", "bias", "baseline_bias")]
    assert shown == pytest.approx([2, 5, -0.1, 0.2])

    assert "error" not in keeping_scores({"west": 40}, fleet).run_night(toy_job(rounds=1)).figures


@pytest.mark.parametrize("away", [set(), {"west"}])
def test_a_few_residents_add_their_day_without_saying_that_they_have_one(monkeypatch, away):
    monkeypatch.setattr("toy_task.Toy.protects", "a resident")
    fleet = keeping_scores(dict.fromkeys({*DEVICES} - away, 10))
    fleet.records["west"].crowd = 1
    fleet.run_night(toy_job(rounds=1))
    assert by_day(fleet).scorecard.devices == 4
    assert "f/error" not in fleet.sent(m.Scored, "west")[0].tallied


def test_a_private_job_tells_of_no_choice_and_no_day(west_is_unlike_the_rest, monkeypatch):
    from toy_task import Toy, ToyDataset

    monkeypatch.setattr(Toy, "protects", "a resident")
    monkeypatch.setattr(Toy, "private_dataset", Toy.dataset)
    monkeypatch.setattr(ToyDataset, "people", lambda its: (its.batch([n]) for n in range(96)))
    job = toy_job(privacy={"epsilon": 8, "delta": 1e-5, "period_days": 30, "nights": 1})
    fleet = keeping_scores(dict.fromkeys(DEVICES, 10))
    night = fleet.run_night(job)

    assert not night.figures
    assert not [name for each in fleet.sent(m.Scored) for name in each.tallied if "f/" in name]
    compared = fleet.places["west"].store.private_of_release("toys", night.number).comparison
    assert compared["chosen"] == "own"
    assert fleet.sent(m.Trained, "west")[-1].spent.rho == pytest.approx(
        job.privacy.rho_of_round(3) * 3
    )


def test_examples_of_one_day_or_one_resident_are_not_taken_for_independent():
    rng, alarms = np.random.default_rng(0), np.zeros(2)
    days, residents = np.divmod(np.arange(7 * 40), 40)
    for _ in range(300):
        gaps = rng.normal(size=7)[days] + rng.normal(size=40)[residents] + rng.normal(size=280)
        each_alone = noise_in(gaps, [np.arange(280)])
        alarms += gaps.mean() > np.array([noise_in(gaps, [days, residents]), each_alone])
    assert alarms[0] / 300 < 0.04 < 0.2 < alarms[1] / 300
    assert noise_in(gaps, [0 * days]) is None
