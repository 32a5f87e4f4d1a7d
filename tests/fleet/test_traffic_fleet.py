"""FedSTGD with four real agents."""

import numpy as np
import pytest

from coordinator.jobs import jobs
from coordinator.jobs.waiting import wait_for_night
from edge_agent.serving.shelf import Shelf
from nightfleet.experiment import Experiment
from nightfleet.local_fleet import LocalFleet
from tests.fleet.shell import BROKERS, ask, eventually, run


@pytest.fixture(scope="module")
def experiment(tmp_path_factory):
    experiment = Experiment("traffic", "fedstgd", {}, rounds=6, seed=0)
    experiment.synthesise(tmp_path_factory.mktemp("synthetic"))
    return experiment


@pytest.fixture(
    scope="module", params=[BROKERS[0], pytest.param("embedded", marks=pytest.mark.slow)]
)
def fleet(request, tmp_path_factory, experiment):
    study, folder = experiment.study, tmp_path_factory.mktemp(request.param)
    with LocalFleet(folder, request.param) as fleet:
        for name, records in study.partition(experiment.records, 4).items():
            files = study.write(study.before(records, experiment.test_from), folder / name)
            fleet.add_device(name, "traffic", files)
            fleet.start_agent(name)
        fleet.wait_until_connected()
        store, job = fleet.coordinator.store(), experiment.job.model_copy(update={"paused": True})
        jobs.add(store, job)
        night, _ = wait_for_night(fleet.coordinator, store.add_night(job).number, lambda _: None)
        assert (night.state, night.absences) == ("released", {})
        yield fleet


@pytest.fixture
def forecast(fleet, experiment):
    own = experiment.study.partition(experiment.records, 4)["owner-2"]
    question = experiment.study.sample_question(experiment.study.before(own, experiment.test_from))
    home = fleet.agents["owner-2"].folder
    return lambda: ask("agent", "predict", "traffic", "--time", question["time"], "--home", home)


def test_real_agents_reach_the_shared_and_private_weights_of_simulate(fleet, experiment):
    for name, simulated in experiment.simulate("fedstgd").trained.served.items():
        real = Shelf(fleet.agents[name]).choose("traffic", None).served
        ours = real.weights | real.private.weights
        for weight, array in (simulated.weights | simulated.private.weights).items():
            np.testing.assert_allclose(ours[weight], array, atol=1e-5)


def test_adding_a_job_in_the_clear_warns_of_small_owners_and_says_whether_the_night_fits(fleet):
    hub = ("--home", fleet.coordinator.folder)
    added = ask("job", "add", "other", "--task", "traffic", "--aggregation", "mean", *hub)
    cautions = " ".join(added["cautions"])
    run("job", "remove", "other", *hub)

    assert "owner-1" in cautions
    assert "The night fits its window" in cautions


def test_a_forecast_is_made_with_the_peers(forecast):
    answer = forecast()
    assert (answer["alone"], answer["peers"]) == (False, 3)
    assert all(each["low"] <= each["prediction"] <= each["high"] for each in answer["forecasts"])


def test_with_an_agent_killed_in_the_exchanges_the_night_ends_and_forecasts_go_on(fleet, forecast):
    store = fleet.coordinator.store()
    job = store.job("traffic").model_copy(update={"name": "again", "exchange_wait_seconds": 5})
    jobs.add(store, job)
    number = store.add_night(job).number
    eventually(lambda: store.night(number).round >= 2)
    fleet.processes.pop(fleet.agents["owner-4"].folder).kill()
    night, lagging = wait_for_night(fleet.coordinator, number, lambda _: None)

    assert (night.state, list(night.absences), lagging) == ("released", ["owner-4"], [])
    jobs.remove(store, "again")
    eventually(lambda: list(fleet.agents["owner-2"].store().serving()) == ["traffic"])
    assert "too few peers" in forecast()["why_alone"], "16 stations would hide nobody"


def test_without_a_network_a_device_forecasts_alone_and_says_so(fleet, forecast):
    fleet.start_agent("owner-4")
    eventually(lambda: forecast()["peers"] == 3)
    together = forecast()
    fleet.stop_coordinator()
    alone = forecast()

    assert (alone["alone"], alone["peers"]) == (True, 0)
    assert alone["why_alone"]
    assert alone["forecasts"] != together["forecasts"]
