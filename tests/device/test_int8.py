"""A release in int8, where it is quicker and no worse."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

from edge_agent.serving.releases import stored_release
from edge_agent.training import held_out
from nightfleet.experiment import Experiment
from nightfleet.simulation.fleet import SimulatedFleet


@pytest.fixture(scope="module")
def experiment(tmp_path_factory):
    dealing = {"split": "iid"}
    made = Experiment("vision", "fedavg", {}, rounds=1, seed=0, dealing=dealing)
    made.synthesise(tmp_path_factory.mktemp("signs"))
    return made


def served_after_a_night(experiment, monkeypatch, *, most_time, most_extra_loss):
    monkeypatch.setattr(held_out, "MOST_TIME", most_time)
    monkeypatch.setattr(held_out, "MOST_EXTRA_LOSS", most_extra_loss)
    name, records = next(iter(experiment.study.partition(experiment.records, 4).items()))
    fleet = SimulatedFleet({name: experiment.study.before(records, experiment.test_from)})
    place = fleet.places[name] = replace(fleet.places[name], latency_ms=1e6)
    fleet.start_agent(name)
    assert fleet.run_night(experiment.job).state == "released"
    return stored_release(place.store.serving()["vision"], place.blobs, place.store).served


def test_a_device_takes_int8_only_if_it_is_both_quicker_and_no_worse(experiment, monkeypatch):
    taken, slower, worse = (
        served_after_a_night(experiment, monkeypatch, most_time=time, most_extra_loss=loss)
        for time, loss in ((np.inf, 0.05), (0, 0.05), (np.inf, -0.5))
    )
    assert [each.metadata["precision"] for each in (taken, slower, worse)] == [
        "int8",
        "float32",
        "float32",
    ]
    model = onnx.load_from_string(taken.file())
    onnx.checker.check_model(model)
    assert "MatMulInteger" in {node.op_type for node in model.graph.node}

    rng = np.random.default_rng(0)
    images = {name: rng.random([8, *port.shape[1:]]) for name, port in taken.layout.inputs.items()}
    for name, answer in slower.run(images).items():
        assert 0 < np.abs(taken.run(images)[name] - answer).max() < 0.05
