"""Backbones that timm builds, and where they can be cut."""

import json
import shutil

import pytest
import torch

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
        ({"pretrained_cfg": {"crop_pct": 0}}, "config.json is wrong"),
    ],
)
def test_a_wrong_description_is_refused(backbone, tmp_path, change, cause):
    config = shutil.copytree(backbone, tmp_path / "copy") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(Refusal, match=cause):
        load(str(config.parent))


@pytest.mark.parametrize("name", ["test_efficientnet", "test_vit"])
def test_the_two_parts_of_a_cut_make_the_whole(name):
    network, images = import_timm().create_model(name).eval(), torch.rand(1, 3, 160, 160)
    with torch.no_grad():
        cut, other = cut_before(network, 2, images), 1 - images
        parts = cut.after(network, cut.before(network, other))
        assert torch.equal(parts, network.forward_features(other))
        with pytest.raises(Refusal, match="can train at most"):
            cut_before(network, 50, images)
