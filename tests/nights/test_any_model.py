"""Nights of a model with frozen weights, running statistics, dropout and whole numbers."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from coordinator.jobs.jobs import make_job
from edge_agent.training.round import Round
from export.building.declared import build
from nightfleet.simulation.fleet import AMPLE
from nightfleet_core.methods.fedavg.train import FedAvg
from nightfleet_core.models.graphs import NOISE, Blueprint
from nightfleet_core.models.runtime import OnnxEngine
from nightfleet_core.models.weights import unpack
from nightfleet_core.protocol import messages as m
from nightfleet_core.sums import fixed_point
from tests.nights.scenes import DEVICES, Fleet, same_models


def after(nights=1, rounds=3, **options):
    fleet = Fleet()
    for _ in range(nights):
        night = fleet.run_night(make_job("toys", "deep", "fedavg", {}, rounds, **options))
        assert night.state != "failed", night.reason
    return fleet


def records_of(fleet):
    from deep_task import DeepDataset

    return [DeepDataset(fleet.records[name]) for name in DEVICES]


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("aggregation", ["secure", "mean"])
def test_running_statistics_are_those_of_the_pooled_records(aggregation, compress):
    fleet = after(aggregation=aggregation, compress=compress)
    own = np.stack([each.x[:96] for each in records_of(fleet)]).astype(float)

    weights = fleet.served("east").weights

    assert_allclose(weights["statistic/norm.running_mean"], own.mean((0, 1)), rtol=1e-4)
    pooled = own.var(1, ddof=1).mean(0) + own.mean(1).var(0)
    assert_allclose(weights["statistic/norm.running_var"], pooled, rtol=2e-3)


def test_a_secure_sum_holds_statistics_of_any_size():
    change = np.array([1e-7, -3.5, 1.1e10, 3e18], np.float32)
    total = sum(fixed_point.encode_statistics(change, share) for share in (0.2, 0.3, 0.5))
    assert_allclose(fixed_point.decode_statistics(total), change, rtol=1e-4)


def test_one_device_cannot_spoil_the_statistics_under_clipping(monkeypatch):
    honest, mean = Round.fit, "statistic/norm.running_mean"

    def fit(device, *given):
        weights = yield from honest(device, *given)
        return weights | {mean: weights[mean] + 1e6 * (device.name == "east")}

    monkeypatch.setattr(Round, "fit", fit)

    assert abs(after(rounds=1, aggregation="clipped").served("west").weights[mean]).max() < 1e3


def test_where_any_device_prunes_each_serves_statistics_of_its_own():
    fleet = Fleet(profiles={"east": AMPLE.with_(least_ratio=0.5)})
    job, mean = make_job("toys", "deep", "fedavg", {}, 3), "statistic/norm.running_mean"
    own = np.stack([each.x[:96].mean(0) for each in records_of(fleet)])

    assert fleet.run_night(job).state == "released"

    assert fleet.served("east").weights["head.0.bias"].shape == (4,)
    assert_allclose([fleet.served(name).weights[mean] for name in DEVICES], own, rtol=1e-4)
    release = fleet.store.current_release("toys")
    private = fleet.places["east"].store.private_of_release("toys", release.night)
    assert private.statistics and not private.for_weights("of a later night").statistics


def test_a_release_answers_as_torch_does_in_eval_mode():
    fleet = after()
    served, model = (
        fleet.served("east"),
        build(Blueprint(builder="deep_model:DeepModel", arguments={}), 0),
    )
    state = {name.removeprefix("statistic/"): each for name, each in served.weights.items()}
    model.load_state_dict({name: torch.tensor(each) for name, each in state.items()}, strict=False)
    [batch] = records_of(fleet)[0].held_out()

    expected = model.eval()({name: torch.tensor(each) for name, each in batch.items()})

    assert_allclose(served.run(batch)["guess"], expected["guess"].detach(), atol=1e-4)


def test_frozen_weights_travel_once_and_are_never_sent_back():
    fleet = after(nights=2, aggregation="mean", compress=False)
    [frozen] = {order.kit.frozen for order in fleet.sent(m.Train)}
    blobs = fleet.places["east"].blobs

    assert set(unpack(blobs.get(frozen))) == {"fixed.weight", "fixed.bias"}
    assert len([want for want in fleet.sent(m.Want, "east") if want.blob == frozen]) == 1
    assert not any("fixed" in name for name in fleet.served("east").weights)


def test_weight_decay_leaves_a_detached_weight_alone():
    assert_array_equal(after().served("east").weights["detached"], [1, 1, 1])


def test_dropout_repeats_from_the_seed():
    assert same_models(after(aggregation="mean"), after(aggregation="mean"))


def test_a_private_round_draws_new_dropout_for_each_person(monkeypatch):
    drawn, run = [], OnnxEngine.run

    def noting(engine, graph, weights, arrays):
        drawn.extend([arrays[NOISE].tobytes()] if graph == "train" else [])
        return run(engine, graph, weights, arrays)

    def train(method, device, weights):
        device.tonight.dataset.people = lambda: device.tonight.dataset.batches(None, None)[:2]
        yield from ()
        return device.train_privately(weights, rho=1e6)

    monkeypatch.setattr(OnnxEngine, "run", noting)
    monkeypatch.setattr(FedAvg, "train", train)
    Fleet().run_night(make_job("toys", "deep", "fedavg", {}, 2, aggregation="mean"))

    assert len(set(drawn)) == len(drawn) >= 2 * 2 * len(DEVICES)
