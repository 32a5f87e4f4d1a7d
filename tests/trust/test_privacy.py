"""The budget, the ledger, the noise, and what one resident can change."""

from datetime import date

import dp_accounting
import numpy as np
import pytest
from scipy import stats

from coordinator.jobs.cautions import budget_in_words, is_spent
from coordinator.jobs.jobs import make_job
from coordinator.records import Device
from edge_agent.home.ledger import Ledger
from edge_agent.home.settings import Privacy
from export.cache import compiled
from nightfleet.experiment import Experiment
from nightfleet.simulation.fleet import AMPLE, SimulatedFleet
from nightfleet_core.errors import Refusal
from nightfleet_core.methods.noisy_step import clipped_sum, damping, noisy_step, secure_normal
from nightfleet_core.methods.optimiser import Recipe
from nightfleet_core.models.runtime import OnnxEngine
from nightfleet_core.privacy.budget import Budget, noise_multiplier
from nightfleet_core.protocol import messages as m
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.terms import Terms
from nightfleet_core.workdays import look_up_calendar
from nightfleet_tasks.travel.task import Travel
from nightfleet_tasks.travel.training.habit import rules
from tests.fleet.doors import household, write_doors
from tests.travel.builders import TERMS

DAY, BUDGET = 86_400, Budget(epsilon=3, nights=2)


def order(night, day=0, spent=()):
    return m.Train.model_construct(turn=m.Turn(night, 0, 1), clock=day * DAY, spent=spent)


def spend(ledger, night, day=0, spent=(), budget=BUDGET):
    return ledger.charge("travel", budget, budget.rho_of_round(1), order(night, day, spent))


@pytest.mark.parametrize("epsilon", [1, 3, 8])
def test_all_that_the_ledger_allows_stays_within_epsilon_by_googles_accountants(epsilon):
    budget, ledger, rounds = Budget(epsilon=epsilon), Ledger(None, None), 0
    rho = budget.rho_of_round(8)
    with pytest.raises(Refusal, match="spent until"):
        for rounds in range(1000):
            ledger.charge("travel", budget, rho, order(rounds // 8))
    assert rounds == budget.nights * 8

    event = dp_accounting.GaussianDpEvent(noise_multiplier(rho))
    exact = dp_accounting.pld.PLDAccountant().compose(event, rounds).get_epsilon(budget.delta)
    bound = dp_accounting.rdp.RdpAccountant().compose(event, rounds).get_epsilon(budget.delta)
    assert 0.88 * epsilon < exact <= epsilon
    assert bound == pytest.approx(epsilon, rel=0.005)


def test_a_spent_budget_outlasts_a_restart_a_new_job_and_a_lying_clock(tmp_path):
    def ledger(day=0):
        return Ledger(tmp_path / "ledger.db", lambda: day * DAY)

    spend(ledger(), 1), spend(ledger(), 2)
    for own_day, told_day, budget in (
        (0, 0, Budget(epsilon=50, nights=300)),
        (0, 999, BUDGET),
        (999, 0, BUDGET),
    ):
        with pytest.raises(Refusal, match="spent until 1971-01-01"):
            spend(ledger(own_day), 3, told_day, budget=budget)
    assert spend(ledger(365), 3, 365).until == 730 * DAY


def test_a_restored_device_gets_no_budget_back():
    before = Ledger(None, None)
    copies = spend(before, 1), spend(before, 2)
    with pytest.raises(Refusal, match="spent"):
        spend(Ledger(None, None), 3, spent=copies)


def test_an_owner_can_demand_privacy_of_every_job():
    brief = m.Brief(job="a", task="travel", task_version=1, settings={}, method="fedavg")
    owner = Privacy(epsilon=3.0)
    for budget in (None, Budget(epsilon=4), Budget(epsilon=3, period_days=30)):
        assert "at most 3" in owner.unmet_by(brief.with_(privacy=budget))
    assert owner.unmet_by(brief.with_(privacy=Budget(epsilon=2))) is None
    assert Privacy(secure_aggregation=True).unmet_by(brief) == "secure aggregation"


def test_the_noise_is_normal_of_the_stated_size_and_never_the_same():
    assert stats.kstest(secure_normal(50_000), "norm").pvalue > 1e-6
    weights, recipe = {"w": np.zeros(50_000, np.float32)}, Recipe(1, clip_norm=3, noisy_rate=1)
    # Whatever scales the step scales both, so the noise is measured against one person's pull.
    pull = [{"w": np.full(50_000, 1e3)}] * 2000
    step = noisy_step(weights, pull, 10, recipe, rho=0.02, progress=0.3)["w"]
    assert step.std() / -step.mean() == pytest.approx(5 / (2000 / 50_000**0.5), rel=0.03)
    first, second = (noisy_step(weights, [], 10, recipe, 0.02, 0.3)["w"] for _ in range(2))
    assert not np.array_equal(first, second)


def test_a_device_with_few_people_adds_less_noise_to_the_average_than_a_large_one():
    weights, rho = {"w": np.zeros(5000, np.float32)}, Budget(epsilon=3).rho_of_round(8)
    few, many = (n * noisy_step(weights, [], n, Recipe(1), rho, 0)["w"].std() for n in (10, 1000))
    assert few < many / 100
    assert damping(1000, rho) > 0.95


def test_no_gradient_adds_more_than_the_clipping_norm():
    like = {"a": np.zeros(1), "b": np.zeros(1)}
    people = [
        {"a": np.array([a]), "b": np.array([b])} for a, b in ((30, 40), (0.3, 0), (np.nan, 1))
    ]
    total = clipped_sum(people, like, norm=1)
    assert (total["a"][0], total["b"][0]) == pytest.approx((0.9, 0.8))


def travel(tmp_path, without=None, **settings):
    data = write_doors(tmp_path / "doors.csv", "east")
    data.write_text(
        "".join(line for line in data.read_text().splitlines(True) if str(without) not in line)
    )
    experiment = Experiment("travel", None, settings, rounds=2, seed=0)
    experiment.read(data, ReadOptions())
    return experiment


def test_one_residents_records_change_nothing_in_anothers_examples(tmp_path):
    terms = Terms(seed=0, calendar=look_up_calendar(None, date(2024, 1, 1), date(2024, 6, 1)))

    def days_out(experiment):
        for batch in experiment.task.private_dataset(experiment.records, terms).people():
            yield {name: array[batch["slot"].any(1)] for name, array in batch.items()}

    everyone, fewer = (
        list(days_out(travel(tmp_path))),
        list(days_out(travel(tmp_path, household("east", 0)))),
    )
    assert (len(everyone), len(fewer)) == (12, 11)
    np.testing.assert_equal(everyone[1:], fewer)


def test_a_private_job_trains_on_its_nights_and_then_devices_decline(tmp_path):
    experiment = travel(tmp_path)
    job, fleet = experiment.job.with_(privacy=BUDGET), SimulatedFleet({"east": experiment.records})
    assert "ends with the night of 1970-01-02" in budget_in_words(job, [], 0)[0]

    assert [fleet.run_night(job).heard_by_round for _ in range(2)] == [{1: 1, 2: 1}] * 2
    assert is_spent(job, fleet.store.devices(), fleet.now)
    assert "privacy budget is spent" in fleet.run_night(job).reason


def test_the_private_model_is_small_and_answers_as_the_rules_until_it_is_trained(tmp_path):
    experiment = travel(tmp_path)
    model = compiled(experiment.task.private_blueprint(TERMS), 0)
    batch = next(experiment.task.private_dataset(experiment.records, TERMS).held_out())
    outputs = OnnxEngine(model.graphs).run("predict", model.weights, batch)
    assert sum(array.size for array in model.weights.values()) == 45
    for name, expected in rules(batch).items():
        np.testing.assert_allclose(outputs[name], expected, atol=2e-3)


def test_a_private_night_on_synthetic_records_beats_the_rules_and_settles(tmp_path):
    experiment = Experiment("travel", None, {}, rounds=None, seed=0)
    experiment.synthesise(tmp_path)
    job = experiment.job.with_(privacy=Budget(epsilon=8, nights=1))
    night = SimulatedFleet({"all": experiment.records}).run_night(job.with_(aggregation="mean"))
    assert night.state == "released"
    assert night.by_round[8]["slot_loss"] < night.baseline_metrics["slot_loss"] - 0.03


@pytest.mark.slow
def test_a_private_model_of_other_slots_passes_its_trial_on_a_device_that_prunes(tmp_path):
    experiment = travel(tmp_path, slot_edges="0,07:20", history_days=1)
    profiles = {"east": AMPLE.with_(least_ratio=0.5)}
    fleet = SimulatedFleet({"east": experiment.records}, profiles=profiles)
    night = fleet.run_night(experiment.job.with_(privacy=Budget(epsilon=100, nights=1)))
    assert night.state == "released", night.reason


def test_a_job_with_a_release_of_the_network_starts_afresh_and_keeps_its_ledger(
    tmp_path, monkeypatch
):
    experiment = travel(tmp_path)
    job, fleet = experiment.job.with_(privacy=BUDGET), SimulatedFleet({"east": experiment.records})
    with monkeypatch.context() as before_the_upgrade:
        before_the_upgrade.setattr(Travel, "private_blueprint", Travel.blueprint)
        before_the_upgrade.setattr("nightfleet_core.gate.verdict_on", lambda _: "better")
        old = fleet.run_night(job)
    new = fleet.run_night(job)
    assert old.state == "released" and new.blueprint != old.blueprint
    assert new.base is None and new.heard_by_round == {1: 1, 2: 1}
    assert "It started afresh" in new.reason
    assert "privacy budget is spent" in fleet.run_night(job).reason


@pytest.mark.parametrize(
    ("task", "method", "cause"), [("traffic", None, "no private"), ("travel", "mscfl", "No noise")]
)
def test_a_job_that_the_noise_would_not_cover_is_refused(task, method, cause):
    with pytest.raises(Refusal, match=cause):
        make_job("a", task, method, {}, None, privacy=BUDGET)


def test_the_schedule_reckons_as_the_ledgers_do_and_heeds_no_single_wrong_clock():
    job = make_job("a", "travel", None, {}, 1, privacy=BUDGET)

    def device(own_day, nights):
        ledger = Ledger(None, lambda: own_day * DAY)
        return Device(name="a", spent={"travel": [spend(ledger, night) for night in range(nights)]})

    assert is_spent(job.with_(privacy=Budget(epsilon=8)), [device(0, 1)], now=0)
    assert not is_spent(job, [device(0, 1)], now=0)
    assert not is_spent(job, [device(day, 2) for day in (0, 0, 3650)], now=400 * DAY)
