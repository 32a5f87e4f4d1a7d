"""What a backbone's head learns by, and how it gets back into torch."""

import json

import numpy as np
import onnxruntime
import pytest
import torch
from click.testing import CliRunner
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional

from coordinator.jobs.jobs import make_job
from export.building.declared import build
from nightfleet.cli import nightfleet
from nightfleet.exporting import Export
from nightfleet_core.errors import Refusal
from nightfleet_core.plugins import make_task
from nightfleet_core.terms import UNDATED, Terms
from nightfleet_core.workdays import Calendar
from nightfleet_tasks.vision.backbones.loading import import_timm
from nightfleet_tasks.vision.records.images import Images, Records
from tests.cameras.scenes import SMALL_RESNET, HomeFleet, write_photos
from tests.vision.builders import noise

CLASSES = ("blue", "green", "red")
TERMS = Terms(
    seed=0,
    calendar=Calendar(first=UNDATED, last=UNDATED),
    details={"height": 8, "width": 8, "channels": 3, "classes": list(CLASSES)},
)


@pytest.mark.parametrize("has_backbone", [False, True])
def test_the_model_trains_by_the_chosen_loss_and_the_gate_measures_it(backbone, has_backbone):
    settings = {"label_smoothing": 0.2, "backbone": str(backbone) if has_backbone else None}
    task, logits, truth = (
        make_task("vision", settings),
        3 * torch.arange(18.0).reshape(6, 3).sin(),
        torch.arange(6) % 3,
    )
    outputs = {"probabilities": logits.softmax(1), "log_probabilities": logits.log_softmax(1)}
    labels = functional.one_hot(truth).float()
    wanted = functional.cross_entropy(logits, truth, label_smoothing=0.2).item()

    trained = build(task.blueprint(TERMS), 0).loss(outputs, {"labels": labels})
    dataset = task.dataset(Records(CLASSES, Images(noise(30, 8, 8, 3), np.arange(30) % 3)), TERMS)
    measured = dataset.measure(
        {"labels": labels.numpy()}, {"probabilities": logits.softmax(1).numpy()}
    )

    assert [trained.item(), measured["loss"].mean()] == pytest.approx([wanted] * 2, rel=1e-2)


def test_the_usual_loss_leaves_a_blueprint_as_it_was_and_one_for_numbers_is_refused():
    assert "loss" not in make_task("vision", {}).blueprint(TERMS).arguments
    with pytest.raises(Refusal, match="Choose one of: cross-entropy, focal"):
        make_task("vision", {"loss": "huber"})


def test_a_head_is_kept_from_learning_by_heart_and_pretrained_blocks_do_not_decay(backbone):
    frozen, tuned = (
        make_task("vision", {"backbone": str(backbone), "train_blocks": blocks})
        for blocks in (0, 1)
    )
    assert frozen.recipe().weight_decay > 0 == tuned.recipe().weight_decay
    model, given = build(frozen.blueprint(TERMS), 0), {"features": torch.rand(2, 176)}
    assert not torch.equal(*(model(given)["probabilities"] for _ in range(2)))
    assert torch.equal(*(model.eval()(given)["probabilities"] for _ in range(2)))


@pytest.mark.parametrize("train_blocks", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_an_export_loads_into_timms_network_as_the_docs_show(backbone, tmp_path, train_blocks):
    fleet = HomeFleet(tmp_path, "vision", {"east": write_photos(tmp_path / "photos", 60, seed=0)})
    settings = {"backbone": str(backbone), "train_blocks": train_blocks}
    fleet.computed_in_a_night(make_job("cam", "vision", "fedavg", settings, 3, aggregation="mean"))
    [release] = fleet.store.releases("cam")
    files, _ = Export(release, fleet.blobs, print, batch=2, opset=13).write_to(tmp_path / "out")

    state = load_file(files["weights"])
    mean, deviation = state.pop("mean"), state.pop("deviation")
    parts = nn.ModuleDict(
        {
            "backbone": import_timm().create_model("resnet18", num_classes=0, **SMALL_RESNET),
            "hidden": nn.Linear(176, 128),
            "head": nn.Linear(128, 3),
        }
    )
    parts.eval().load_state_dict(state)
    images = torch.rand(2, 3, 40, 40)
    features = functional.layer_norm(parts.backbone((images - mean) / deviation), [176])
    found = parts.head(parts.hidden(features).relu()).log_softmax(1).detach().numpy()

    [wanted] = onnxruntime.InferenceSession(files["model"]).run(None, {"images": images.numpy()})
    assert found == pytest.approx(np.log(wanted), abs=1e-3)


def test_profile_show_says_what_the_frozen_part_adds_to_an_answer(backbone):
    line = ["profile", "show", "generic", "--task", "vision", "--set", f"backbone={backbone}"]
    shown = json.loads(CliRunner().invoke(nightfleet, [*line, "--json"]).stdout)
    needs = shown["tasks"]["vision"]["needs"]

    assert needs["frozen_answer_ms"] > needs["latency_ms"]
    said = f"adds {needs['frozen_answer_ms']:,.0f} ms to the latency"
    assert said in CliRunner().invoke(nightfleet, line).stdout
