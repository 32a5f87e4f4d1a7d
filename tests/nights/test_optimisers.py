"""What a job may change of how it learns: the devices' optimiser, FedProx and FedAdam."""

import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from coordinator.jobs import jobs
from coordinator.jobs.cautions import cautions_for
from nightfleet import FedAvg, Refusal
from nightfleet.simulation.fleet import AMPLE, SimulatedFleet
from nightfleet_core import plugins
from nightfleet_core.methods.combiner import Lineup
from nightfleet_core.methods.fedadam.combine import AdamOnTheMean
from nightfleet_core.methods.fedadam.train import FedAdamSettings
from nightfleet_core.methods.fedprox.train import FedProx
from nightfleet_core.models.weights import flat, pack, unpack
from nightfleet_core.privacy.budget import Budget
from nightfleet_core.protocol import messages as m
from nightfleet_core.storage.blobs import MemoryBlobs
from tests.nights.scenes import DEVICES, UNBLURRED, Fleet, calm, same_models, toy_job

SGD = {"optimiser": "sgd", "rate": 0.01}


def shared(fleet, night):
    return flat(unpack(fleet.blobs.get(night.lineup.shared or night.untrained)))


def pruned_night(method, ratios, **options):
    """Also the shared weights before each round, and after the last."""
    from kinds_task import KindsRecords

    def note(night):
        if night.state in ("training", "scoring"):
            by_round.append(shared(fleet, night))

    by_round, named = [], {f"device-{number}": each for number, each in enumerate(ratios)}
    fleet = SimulatedFleet(
        {name: KindsRecords(name, 0, size=64) for name in named},
        profiles={name: AMPLE.with_(least_ratio=ratio) for name, ratio in named.items()},
        on_night=note,
    )
    return fleet.run_night(jobs.make_job("kinds", "kinds", method, {}, 3, **options)), by_round


def test_devices_step_as_torch_does_with_the_jobs_optimiser(monkeypatch):
    def watched(self, engine, weights, step, honest=FedAvg.gradients):
        found = yield from honest(self, engine, weights, step)
        seen.append((weights["own.weight"].copy(), found["own.weight"], step.rate))
        return found

    seen, tuning = [], SGD | {"momentum": 0.5, "weight_decay": 0.1}
    monkeypatch.setattr(FedAvg, "gradients", watched)
    Fleet(devices=["east"]).run_night(toy_job(rounds=2, tuning=tuning))

    assert len(seen) == 8 and 0.0099 < seen[0][2] < 0.01
    theirs = torch.tensor(seen[0][0], requires_grad=True)
    reference = torch.optim.SGD([theirs], momentum=0.5, weight_decay=0.1)
    for ours, gradient, rate in seen:
        np.testing.assert_allclose(ours, theirs.detach(), atol=1e-6)
        theirs.grad, reference.param_groups[0]["lr"] = torch.tensor(gradient), rate
        reference.step()


def test_sgds_long_steps_pass_and_an_update_that_they_cannot_have_made_does_not(monkeypatch):
    def spoil(self, device, weights, honest=FedAvg.train):
        update = yield from honest(self, device, weights)
        moves.append(update.move_from(weights, device.layout))
        factor = 100 if device.name == "east" else 1
        return replace(update, weights={k: factor * v for k, v in update.weights.items()})

    moves, rate, steps = [], 1e-5, 4
    monkeypatch.setattr(FedAvg, "train", spoil)
    monkeypatch.setattr(
        FedAvg, "adjust_gradients", lambda _, found, *__: {k: 1e3 * v for k, v in found.items()}
    )
    night = Fleet().run_night(toy_job(rounds=1, tuning=SGD | {"rate": rate}))
    assert min(moves) > 100 * rate * steps, "Adam could not have gone so far"
    assert list(night.absences) == ["east"] and "its training can make" in night.absences["east"]


def test_a_job_goes_on_from_its_release_with_another_optimiser():
    fleet = calm()
    job = jobs.edited(fleet.store.job("toys"), {"tuning": SGD | {"momentum": 0.5}})
    night = fleet.run_night(job)
    assert night.base is not None and m.TUNING in night.brief.needs
    edited = jobs.edited(job, {"tuning": {"optimiser": "adam"}})
    assert edited.tuning == {"optimiser": "adam", "rate": 0.01}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"tuning": {"rate": float("nan")}}, "rate: Input should be"),
        ({"tuning": {"lr": 0.1}}, "which has: optimiser, rate"),
        ({"tuning": {"momentum": 0.5}}, "Add --optimiser sgd"),
        ({"tuning": SGD, "privacy": Budget(epsilon=3)}, "no use for --optimiser"),
        ({"settings": {"optimizer": "sgd"}}, "give --optimiser"),
    ],
)
def test_a_choice_that_would_do_nothing_is_refused(options, cause):
    with pytest.raises(Refusal, match=cause):
        jobs.make_job("a", "travel", None, rounds=None, **{"settings": {}} | options)


def test_fedprox_without_its_term_is_fedavg():
    assert same_models(calm("fedprox", method_settings={"mu": 0}), calm())


def test_the_proximal_term_holds_whole_and_pruned_devices_near_the_start(monkeypatch):
    def watched(self, device, weights, honest=FedAvg.train):
        update = yield from honest(self, device, weights)
        moves[self.settings.mu].setdefault(device.ratio, update.move_from(weights, device.layout))
        return update

    moves = {0: {}, 10: {}}
    monkeypatch.setattr(FedAvg, "train", watched)
    for mu in moves:
        pruned_night("fedprox", (0, 0, 0.5), method_settings={"mu": mu})
    assert all(0 < moves[10][ratio] < moves[0][ratio] / 2 for ratio in (0, 0.5))


def test_private_weights_train_but_are_not_held(monkeypatch):
    def watched(self, gradients, weights, start, honest=FedProx.adjust_gradients):
        seen.update(gradients, weights, start)
        return honest(self, gradients, weights, start)

    seen = set()
    monkeypatch.setattr(FedProx, "adjust_gradients", watched)
    one, three = (calm("fedprox", rounds=rounds).served("east") for rounds in (1, 3))
    assert seen == one.weights.keys() and "level" not in seen
    assert not np.array_equal(one.private.weights["level"], three.private.weights["level"])


def test_fedadam_takes_the_papers_steps_from_secure_sums(monkeypatch):
    def watched(self, device, weights, honest=FedAvg.train):
        update = yield from honest(self, device, weights)
        changes[device.order.turn.round - 1].append(update.change_from(weights, device.layout))
        return update

    changes = [[], [], []]
    settings = {"server_rate": 0.2, "beta1": 0.8, "beta2": 0.9, "tau": 0.01}
    monkeypatch.setattr(FedAvg, "train", watched)
    night, (weights, *later) = pruned_night("fedadam", (0, 0, 0), method_settings=settings)

    assert night.job.is_secure and night.state == "released"
    mean, square, has_moved = 0, 0.01**2, True
    for change, ours in zip(np.mean(changes, axis=1), later, strict=True):
        mean, square = 0.8 * mean + 0.2 * change, 0.9 * square + 0.1 * change**2
        weights = weights + 0.2 * mean / (np.sqrt(square) + 0.01)
        has_moved &= np.abs(change) > 1e-6
        np.testing.assert_allclose(ours[has_moved], weights[has_moved], atol=1e-4)
    assert has_moved.mean() > 0.9


def test_fedadam_trains_pruned_devices_under_a_secure_sum():
    night, by_round = pruned_night("fedadam", (0, 0.5, 0.5, 0.5), compress=True)
    share_moved = (np.diff(by_round, axis=0) != 0).mean(1)
    assert night.state == "released" and ((share_moved > 0.3) & (share_moved < 0.52)).all()


def test_fedadams_momentum_leaves_alone_what_a_sum_left_out():
    blobs, changes = MemoryBlobs(), iter(np.array([[1, 1], [1, 0]], np.float32))

    def mean(_, start, replies):
        return {"w": start["w"] + next(changes)}

    untrained = blobs.put(pack({"w": np.zeros(2, np.float32)}))
    combiner = AdamOnTheMean(FedAdamSettings(), None, untrained, 0, blobs, mean)
    first = combiner.combine(Lineup(), {"east": None})
    second = combiner.combine(first, {"east": None})
    before, after = (combiner.load(each.shared)["w"] for each in (first, second))
    assert after[0] > before[0] == before[1] == after[1] > 0


def test_fedadam_is_no_reason_for_a_sum_of_too_few():
    night = Fleet(devices=DEVICES[:2]).run_night(toy_job("fedadam"))
    assert night.state == "released" and night.lineup.shared is None


@pytest.mark.parametrize("method", ["fedprox", "fedadam"])
@pytest.mark.parametrize("options", [{}, UNBLURRED])
def test_a_restart_between_rounds_changes_nothing(method, options):
    fleet = Fleet()
    number = fleet.start_night(toy_job(method, **options))
    fleet.run_until_sent(m.Train, round=3)
    fleet.kill_coordinator()
    fleet.wait(60)
    fleet.start_coordinator()
    assert fleet.finish_night(number).state == "released"
    assert same_models(fleet, calm(method, **options))


def test_a_users_method_outranks_a_shipped_one_and_a_device_without_it_says_so(
    tmp_path, monkeypatch
):
    def look_again():
        plugins._load.cache_clear()
        plugins.replacing_package.cache_clear()

    (info := tmp_path / "mine-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[nightfleet.methods]\nfedprox = mine:Mine\n")
    (tmp_path / "mine.py").write_text("from nightfleet import FedAvg\nclass Mine(FedAvg): pass")
    with monkeypatch.context() as patch:
        patch.setattr("sys.path", [*sys.path, str(tmp_path)])
        look_again()
        try:
            assert plugins.find_method("fedprox").__name__ == "Mine"
            assert "package mine" in cautions_for(toy_job("fedprox"), [])[0]
            assert same_models(calm("fedprox"), calm())
            patch.setattr("edge_agent.training.trainer.replacing_package", lambda *_: None)
            assert "has only nightfleet's" in Fleet().run_night(toy_job("fedprox")).reason
        finally:
            look_again()
