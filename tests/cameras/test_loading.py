"""Backbones that timm builds, and where they can be cut."""

import json
import shutil

import pytest
import torch
from safetensors.torch import save_file

from nightfleet_core.errors import Refusal
from nightfleet_tasks.vision.backbones.cutting import cut_before
from nightfleet_tasks.vision.backbones.loading import import_timm, load


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"architecture": "hf-hub:someone/else"}, "which timm .* lacks"),
        ({"model_args": {"checkpoint_path": "weights.pth"}}, "reads other files"),
        ({"num_classes": 7}, "holds no weights of a resnet18"),
        ({"pretrained_cfg": {"input_size": [3, 9000, 9000]}}, "at most 1,024 pixels"),
        ({"pretrained_cfg": {"crop_pct": 0}}, "cannot use the config.json"),
        ({"pretrained_cfg": {"interpolation": "nearest"}}, "cannot use the config.json"),
        ({"pretrained_cfg": {"mean": [0.5, 0.5]}}, "for each channel"),
    ],
)
def test_a_wrong_description_is_refused(backbone, tmp_path, change, cause):
    config = shutil.copytree(backbone, tmp_path / "copy") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(Refusal, match=cause):
        load(str(config.parent))


def test_a_network_is_built_for_the_inputs_that_its_description_gives(tmp_path):
    network = import_timm().create_model("test_vit", img_size=64, in_chans=1)
    save_file(network.state_dict(), tmp_path / "model.safetensors")
    inputs = {"input_size": [1, 64, 64], "mean": [0.5], "std": [0.5]}
    config = {"architecture": "test_vit", "pretrained_cfg": inputs}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert load(str(tmp_path)).network(torch.rand(1, 1, 64, 64)).shape == (1, network.num_features)


@pytest.mark.parametrize("name", ["test_efficientnet", "test_vit"])
def test_the_two_parts_of_a_cut_make_the_whole(name):
    network, images = import_timm().create_model(name).eval(), torch.rand(1, 3, 160, 160)
    with torch.no_grad():
        cut, other = cut_before(network, 2, images), 1 - images
        parts = cut.after(network, cut.before(network, other))
        assert torch.equal(parts, network.forward_features(other))
        with pytest.raises(Refusal, match="can train at most"):
            cut_before(network, 50, images)


def test_pooling_that_follows_the_frozen_part_joins_it():
    network, images = import_timm().create_model("test_resnet").eval(), torch.rand(1, 3, 64, 64)
    with torch.no_grad():
        cut = cut_before(network, 4, images)
        assert (cut.last_frozen, cut.rest[0]) == ("maxpool", "layer1")
        parts = cut.after(network, cut.before(network, images))
        assert torch.equal(parts, network.forward_features(images))
