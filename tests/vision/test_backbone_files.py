"""What is refused before a night: a backbone that cannot be found, or is not timm's."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from unittest.mock import Mock

import pytest

from coordinator.jobs.jobs import make_job
from nightfleet import typical_costs
from nightfleet.local_fleet import free_ports
from nightfleet_core.errors import Refusal
from nightfleet_core.plugins import make_task
from nightfleet_tasks.vision.backbones import fetching


def kept_as(backbone):
    return make_job("cam", "vision", None, {"backbone": str(backbone)}, None).settings["backbone"]


def test_a_folder_is_kept_by_its_whole_path_and_must_be_timms(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("./mine", "~no one/mine", "/" + "long" * 100):
        with pytest.raises(Refusal, match="no folder, and no name on the hub"):
            kept_as(name)
    (folder := tmp_path / "mine").mkdir()
    for config, cause in (("{", "Cannot read"), ('{"model_type": "vit"}', "not timm's")):
        (folder / "config.json").write_text(config)
        with pytest.raises(Refusal, match=cause):
            kept_as("mine")
    (folder / "config.json").write_text(json.dumps({"architecture": "resnet18"}))
    (folder / "pytorch_model.bin").write_bytes(b"a pickle")
    with pytest.raises(Refusal, match="pickled weights are never read"):
        kept_as("mine")

    (folder / "model.safetensors").write_bytes(b"weights")
    assert kept_as("mine") == str(folder.resolve())
    os.truncate(folder / "model.safetensors", 2**28 + 1)
    with pytest.raises(Refusal, match="the limit is 256 MiB"):
        kept_as("mine")


def test_a_name_means_the_same_with_and_without_its_owner(monkeypatch):
    monkeypatch.setattr(fetching, "files_of", lambda name: None)
    names = ("resnet18.a1_in1k", "timm/resnet18.a1_in1k", "hf-hub:timm/resnet18.a1_in1k")
    assert set(map(kept_as, names)) == {"timm/resnet18.a1_in1k"}
    assert kept_as("someone/theirs") == "someone/theirs"


def test_a_job_that_is_only_sized_finds_its_backbone_by_the_same_name(monkeypatch):
    monkeypatch.setattr(fetching, "files_of", lambda name: None)
    monkeypatch.setattr(typical_costs, "compiled", compiled := Mock())
    settings = {"backbone": "resnet18.a1_in1k"}
    typical_costs.compiled_costs(make_job("any", "vision", None, settings, None, will_run=False))
    assert compiled.call_args.args[0].arguments["backbone"] == "timm/resnet18.a1_in1k"


def test_ifca_may_shuffle_a_new_head_but_no_pretrained_block():
    def job(train_blocks):
        settings = {"backbone": "any", "train_blocks": train_blocks}
        options = {"will_run": False, "aggregation": "mean"}
        return make_job("cam", "vision", "ifca", settings, None, {"groups": 2}, **options)

    assert job(0).method == "ifca"
    with pytest.raises(Refusal, match="the pretrained ones that train would be lost"):
        job(1)


def test_blocks_need_a_backbone_and_a_job_without_one_tells_devices_nothing_new():
    with pytest.raises(Refusal, match="train_blocks needs a backbone"):
        make_task("vision", {"train_blocks": 1})
    later = {"backbone", "train_blocks", "loss", "label_smoothing", "focal_gamma", "huber_delta"}
    assert not later & make_task("vision", {}).settings.for_brief().keys()


class _EmptyHub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(404)
        self.send_header("X-Error-Code", "RepoNotFound")
        self.end_headers()


@pytest.mark.slow
def test_an_unknown_name_and_a_hub_that_is_away_are_told_apart(tmp_path):
    def said(port):
        command = ["simulate", "vision", "--set", "backbone=nothing.in1k", "--out", tmp_path]
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{port}", "HF_HOME": str(tmp_path)}
        done = subprocess.run(
            [sys.executable, "-m", "nightfleet", *command, "--data", tmp_path],
            env=os.environ | hub,
            capture_output=True,
            text=True,
        )
        assert done.returncode and "Traceback" not in done.stderr
        return done.stderr

    with HTTPServer(("127.0.0.1", 0), _EmptyHub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        assert "The hub has no config.json for the backbone timm/" in said(server.server_port)
        server.shutdown()
    assert "Check the network" in said(*free_ports(1))
