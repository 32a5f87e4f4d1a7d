"""Nights on a backbone: what is computed when, what is kept, and what is served."""

import json
from collections import Counter
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

from coordinator.jobs.jobs import make_job
from edge_agent.records import changes
from edge_agent.records.ingesting import ingest
from edge_agent.training import held_out
from nightfleet import ArrayTask, Model, Port, Task
from nightfleet.experiment import Experiment
from nightfleet.simulation import train
from nightfleet_core.models.runtime import OnnxEngine
from nightfleet_core.records.upkeep import Selection
from nightfleet_core.tables.options import ReadOptions
from nightfleet_tasks.vision.backbones.loading import import_timm
from nightfleet_tasks.vision.records.framing import framed
from nightfleet_tasks.vision.records.pixels import as_input
from nightfleet_tasks.vision.serving.answers import VisionQuestion
from nightfleet_tasks.vision.task import Vision
from tests.cameras.scenes import INPUTS, HomeFleet, kept_features, write_backbone, write_photos
from tests.vision.builders import noise, png


def job_on(backbone, rounds=2, train_blocks=0, **schedule):
    settings = {"backbone": str(backbone), "train_blocks": train_blocks}
    return make_job("cam", "vision", "fedavg", settings, rounds, aggregation="mean", **schedule)


@pytest.fixture
def fleet(tmp_path):
    return HomeFleet(tmp_path, "vision", {"east": write_photos(tmp_path / "photos", 60, seed=0)})


def test_features_are_computed_once_and_go_with_their_photos(fleet, backbone, tmp_path):
    job, home = job_on(backbone), fleet.homes["east"]
    assert fleet.computed_in_a_night(job) == [60]
    assert fleet.night.metrics["accuracy"] == 1

    [later] = ingest(home, "vision", [write_photos(tmp_path / "later", 9, 1)], ReadOptions())
    fleet.restart("east")
    assert fleet.computed_in_a_night(job) == [9]
    assert fleet.night.base is not None

    changes.undoing(home, changes.find_import(home, later.number)).make()
    assert kept_features(home, Vision) == 60
    changes.removing(home, "vision", Selection()).make()
    assert kept_features(home, Vision) == 0


def test_a_slow_device_trains_on_what_it_has_time_for_and_goes_on_next_night(fleet, backbone):
    # Round 1 gets half of the window, whatever the deadline, and features get half of that.
    job = job_on(backbone, deadline_seconds=2, window_minutes=2)
    [first] = fleet.computed_in_a_night(job)
    assert 28 <= first <= 31
    assert (fleet.night.took_part, fleet.night.absences) == (("east",), {})
    assert fleet.computed_in_a_night(job) + fleet.computed_in_a_night(job) in (
        [60 - first, 0],
        [first, 60 - 2 * first],
    )


@pytest.mark.slow
def test_an_import_that_holds_the_database_does_not_hold_up_a_night(fleet, backbone):
    with fleet.homes["east"].records(Vision) as db:
        db.execute("begin immediate")
        assert fleet.computed_in_a_night(job_on(backbone)) == [60]
    assert fleet.night.state == "released"


def test_a_release_answers_as_timm_would_and_int8_is_tried_once(fleet, backbone, monkeypatch):
    monkeypatch.setattr(held_out, "MOST_TIME", np.inf)
    monkeypatch.setattr(held_out, "MOST_EXTRA_LOSS", np.inf)
    job = job_on(backbone, rounds=1)
    [scored] = fleet.computed_in_a_night(job, "int8_features")
    assert scored > 0
    rounded = fleet.served("east", job)
    exact = replace(rounded, graph=fleet.blobs.get(fleet.night.kit.graphs["release"]))
    assert fleet.computed_in_a_night(job, "int8_features") == [0]

    picture = np.asarray(Image.fromarray(noise(9, 14, 3)).resize((140, 90), Image.BICUBIC))
    transform = import_timm().data.create_transform(**INPUTS)
    network, weights = write_backbone(backbone), exact.weights
    with torch.no_grad():
        maps = network.forward_features(transform(Image.fromarray(picture))[None])
        features = network.forward_head(maps, pre_logits=True)
        level = torch.nn.functional.layer_norm(features, [176]).numpy()[0]
    hidden = np.maximum(weights["hidden.weight"] @ level + weights["hidden.bias"], 0)
    odds = np.exp(weights["head.weight"] @ hidden + weights["head.bias"])

    def answer(served):
        said = Vision(job_settings).predict(None, served, VisionQuestion(image=png(picture)), None)
        return np.array([*said.probabilities.values()])

    job_settings = Vision.settings_type(**job.settings)
    assert answer(exact) == pytest.approx(odds / odds.sum(), abs=0.003)
    assert rounded.metadata["precision"] == "int8"
    assert 0 < abs(answer(rounded) - answer(exact)).max() < 0.05
    assert len(rounded.file()) < len(exact.file()) / 2
    for served in (exact, rounded):
        alone = onnxruntime.InferenceSession(served.file())
        [found] = alone.run(None, {"images": as_input(framed(picture, served.layout)[None])})
        assert found[0] == pytest.approx(answer(served), abs=0.01)
    assert json.loads(alone.get_modelmeta().custom_metadata_map["preparation"])["crop_pct"] == 0.8


def simulation(backbone, folder, devices, **options):
    settings = {"backbone": str(backbone)} | options.pop("settings", {})
    made = Experiment("vision", "mscfl", settings, rounds=3, seed=0, devices=devices, **options)
    made.read(folder, ReadOptions())
    return made


def test_simulate_computes_each_feature_once_for_all_methods(backbone, tmp_path, monkeypatch):
    runs, run = Counter(), OnnxEngine.run
    photos = write_photos(tmp_path, 100, seed=2)
    experiment = simulation(backbone, photos, 3, dealing={"split": "iid"}, ratios=(0, 0.5))
    experiment.simulate("central")
    monkeypatch.setattr(
        OnnxEngine,
        "run",
        lambda self, graph, *rest: runs.update([graph]) or run(self, graph, *rest),
    )

    chosen = experiment.simulate("mscfl")

    assert runs["train"] and runs["predict"] and not runs["features"]
    assert chosen.backtest.accuracy > 0.9
    served = chosen.trained.served.values()
    assert {each.weights["hidden.bias"].size for each in served} == {128, 64}
    assert not any("_run" in vars(each) for each in served)


@pytest.mark.slow
def test_hosts_in_other_processes_share_the_features(backbone, tmp_path, monkeypatch):
    monkeypatch.setattr(train, "PROCESSES_FROM_DEVICES", 2)
    monkeypatch.setattr(train, "usable_cores", lambda quota: 2)
    experiment = simulation(backbone, write_photos(tmp_path, 100, 3), 4, dealing={"groups": 2})
    experiment.simulate("fedavg")
    monkeypatch.setattr(train, "PROCESSES_FROM_DEVICES", 100)
    runs, run = Counter(), OnnxEngine.run
    monkeypatch.setattr(
        OnnxEngine,
        "run",
        lambda self, graph, *rest: runs.update([graph]) or run(self, graph, *rest),
    )
    experiment.simulate("local")
    assert runs["train"] and not runs["features"]


@pytest.mark.slow
def test_other_weights_in_the_folder_get_no_stale_features(fleet, tmp_path):
    write_backbone(folder := tmp_path / "backbone")
    job = job_on(folder)
    fleet.computed_in_a_night(job)
    ingest(fleet.homes["east"], "vision", [next(tmp_path.rglob("*.jpg"))], ReadOptions(label="new"))
    assert fleet.computed_in_a_night(job) == [0], "another class changes only the head"

    write_backbone(folder, seed=1)

    assert fleet.computed_in_a_night(job) == [60]
    assert fleet.night.base is None
    with fleet.homes["east"].records(Vision) as db:
        assert db["_features"].count < 2 * 60, "the old ones are dropped"


@pytest.mark.slow
def test_the_last_block_trains_and_is_pruned_and_the_rest_is_not_sent(backbone, tmp_path):
    photos, settings = write_photos(tmp_path, 200, seed=4), {"train_blocks": 1, "epochs": 4}
    experiment = simulation(
        backbone, photos, 4, settings=settings, dealing={"split": "iid"}, ratios=(0, 0.5)
    )
    run = experiment.simulate("mscfl")
    assert run.backtest.accuracy > 0.9
    served = list(run.trained.served.values())
    assert {len(each.weights["backbone.layer4.0.conv1.weight"]) for each in served} == {176, 88}
    assert not any("layer3" in name for name in served[0].weights)
    images = {"images": np.random.default_rng(0).random((2, 3, 40, 40), np.float32)}
    for each in served:
        whole = replace(each, shortcut=None).run(images)["probabilities"]
        assert whole == pytest.approx(each.run(images)["probabilities"], abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("train_blocks", [0, 1])
def test_a_backbone_of_the_hub_trains(train_blocks, tmp_path):
    settings = {"train_blocks": train_blocks, "epochs": 4}
    photos, name = write_photos(tmp_path, 75, seed=5), "mobilenetv3_small_100.lamb_in1k"
    experiment = simulation(name, photos, 3, settings=settings, dealing={"split": "iid"})
    assert experiment.job.settings["backbone"] == f"timm/{name}"
    assert experiment.simulate("fedavg").backtest.accuracy > 0.8


class Waves(ArrayTask):
    name = "waves"
    inputs = {"wave": Port(shape=("batch", 6), meaning="samples")}
    targets = {"level": Port(shape=("batch", 1), meaning="their mean")}
    model = f"{__name__}:WaveModel"

    @classmethod
    def read_examples(cls, file):
        return ({"wave": wave, "level": [wave.mean()]} for wave in np.load(file))

    def measure(self, batch, outputs):
        return {"loss": ((batch["level"] - outputs["level"]) ** 2).sum(1)}


class WaveModel(Model):
    inputs, targets, outputs = Waves.inputs, Waves.targets, Waves.targets
    features = {
        "mixed": Port(shape=("batch", 2, 4), meaning="a frozen layer's"),
        "first": Port(shape=("batch",), meaning="sample"),
    }

    def __init__(self):
        super().__init__()
        self.mix, self.head = torch.nn.Linear(6, 8).requires_grad_(False), torch.nn.Linear(8, 1)

    def extract(self, inputs):
        return {"mixed": self.mix(inputs["wave"]).reshape(-1, 2, 4), "first": inputs["wave"][:, 0]}

    def forward(self, inputs):
        return {"level": self.head(inputs["mixed"].flatten(1)) + inputs["first"][:, None] / 6}

    def loss(self, outputs, batch):
        return ((outputs["level"] - batch["level"]) ** 2).mean()


@pytest.mark.parametrize("has_keys", [True, False])
def test_a_users_model_with_features_trains(has_keys, tmp_path, monkeypatch):
    (info := tmp_path / "waves-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: waves\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[nightfleet.tasks]\nwaves = {__name__}:Waves\n")
    monkeypatch.syspath_prepend(tmp_path)
    if not has_keys:
        monkeypatch.setattr(Waves, "keyed", Task.keyed)
    np.save(tmp_path / "waves.npy", waves := np.random.default_rng(0).normal(size=(200, 6)))
    fleet = HomeFleet(tmp_path, "waves", {"east": tmp_path / "waves.npy"})
    job = make_job("waves", "waves", None, {"rate": 0.1}, 4, aggregation="mean")

    assert fleet.computed_in_a_night(job) == [200]
    assert fleet.served("east", job).run({"wave": waves})["level"][:, 0] == pytest.approx(
        waves.mean(1), abs=0.1
    )
    assert fleet.computed_in_a_night(job) == [0 if has_keys else 200]
    if has_keys:
        changes.removing(fleet.homes["east"], "waves", Selection()).make()
        assert kept_features(fleet.homes["east"], Waves) == 0
