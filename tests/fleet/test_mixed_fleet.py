"""A real night of MSCFL, with agents on three profiles."""

import onnx
import pytest

from coordinator.jobs import jobs
from coordinator.jobs.waiting import wait_for_night
from nightfleet.experiment import Experiment
from nightfleet.local_fleet import LocalFleet
from nightfleet_core.models.graphs import WEIGHT
from tests.fleet.shell import ask, eventually, run

RATIOS = (0, 0.25, 0.5)


def weights_in(path):
    """Without the graph's constants: a device that finds int8 quicker has a few more."""
    weights = (each for each in onnx.load(path).graph.initializer if each.name.startswith(WEIGHT))
    return sum(onnx.numpy_helper.to_array(each).size for each in weights)


@pytest.mark.parametrize("task", [pytest.param("travel", marks=pytest.mark.slow), "vision"])
def test_each_device_serves_a_file_of_its_own_size(task, tmp_path):
    dealing = {"split": "iid"} if task == "vision" else {}
    experiment = Experiment(task, "mscfl", {}, rounds=2, seed=0, dealing=dealing)
    experiment.synthesise(tmp_path)
    study, generic = experiment.study, run("profile", "show", "generic", "--toml")
    by_device = study.partition(experiment.records, 8 if task == "vision" else None)

    def add(name, ratio):
        profile = tmp_path / f"{name}.toml"
        profile.write_text(generic.replace("least_ratio = 0.0", f"least_ratio = {ratio}"))
        records = study.before(by_device[name], experiment.test_from)
        fleet.add_device(name, task, study.write(records, tmp_path / name), str(profile))
        fleet.start_agent(name)

    *founders, latecomer = list(by_device)[:4]
    with LocalFleet(tmp_path) as fleet:
        for name, ratio in zip(founders, RATIOS, strict=True):
            add(name, ratio)
        fleet.wait_until_connected()
        store, job = fleet.coordinator.store(), experiment.job.with_(paused=True)
        jobs.add(store, job)
        night, _ = wait_for_night(fleet.coordinator, store.add_night(job).number, lambda _: None)
        assert (night.state, night.absences) == ("released", {})
        add(latecomer, 0.75)
        eventually(fleet.agents[latecomer].store().serving)
        eventually(fleet.agents[latecomer].model_file(task).exists)

    sizes = [weights_in(home.model_file(task)) for home in fleet.agents.values()]
    assert sizes == sorted(set(sizes), reverse=True)
    assert sizes[2] < sizes[0] / 2

    hub = ("--home", fleet.coordinator.folder)
    devices = {each["name"]: each for each in ask("coordinator", "status", *hub)["devices"]}
    assert tuple(devices[name]["ratios"][task] for name in founders) == RATIOS
    exported = ask("release", "export", task, "--out", tmp_path, *hub)["groups"]
    assert {each["group"] for each in exported} == set(night.lineup.groups.values())
    assert {weights_in(each["model"]) for each in exported} == {sizes[0]}
