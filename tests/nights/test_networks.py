"""Well-known networks, unchanged, through a night with the default secure sums."""

from pathlib import Path

import numpy as np
import pytest
import torch

from coordinator.jobs.jobs import make_job
from nightfleet.simulation.fleet import AMPLE
from tests.nights.scenes import DEVICES, Fleet

PHOTO = {"shape": (3, 64, 64)}
NETWORKS = {
    "resnet18": PHOTO,
    "mobilenet_v2": PHOTO,
    "mobilenet_v3": PHOTO,
    "conv1d_classifier": {"shape": (8, 512)},
    "BagOfWords": {"shape": (64,), "ids": 10_000},
    "Encoder": {"shape": (64,), "ids": 5000},
    "autoencoder": PHOTO | {"outputs": (3, 64, 64)},
    "Recurrent": {"shape": (128, 8)},
}


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
def test_it_learns_in_a_night_and_its_release_equals_torchs_eval(name, monkeypatch):
    from networks_task import NetworkSettings, NoiseDataset, build

    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    settings = NetworkSettings(network=name, **NETWORKS[name])
    profiles = dict.fromkeys(DEVICES, AMPLE) | {"west": AMPLE.with_(least_ratio=0.5)}
    fleet = Fleet(profiles=profiles)

    night = fleet.run_night(make_job("toys", "networks", "fedavg", settings.model_dump(), 2))

    assert night.state == "released", night.reason
    assert night.by_round[2]["loss"] < night.by_round[0]["loss"]
    served, model = fleet.served("east"), build(name, settings.shape, settings.ids)
    state = {key.removeprefix("statistic/"): each for key, each in served.weights.items()}
    model.load_state_dict({key: torch.tensor(each) for key, each in state.items()}, strict=False)
    [batch] = NoiseDataset(fleet.records["east"], settings).held_out()
    expected = model.network.eval()(torch.tensor(batch["input"])).detach()
    np.testing.assert_allclose(served.run(batch)["output"], expected, atol=1e-4, rtol=1e-3)
    assert np.isfinite(fleet.served("west").run(batch)["output"]).all()
