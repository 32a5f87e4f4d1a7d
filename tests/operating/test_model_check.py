import json

import numpy as np
import pytest
import torch
from click.testing import CliRunner

from nightfleet.cli.model import check
from nightfleet_core.errors import Refusal
from nightfleet_core.models.runtime import Session

SOURCE = """
import torch
from torch import nn

class Shifted(nn.Module):
    def forward(self, x):
        return x if self.training else x + 1

def build():
    print("loading")
    torch.manual_seed(5)
    words = nn.Embedding(9, 4).requires_grad_(False)
    hidden = nn.Linear(12, 8), nn.BatchNorm1d(8), nn.Dropout(), Shifted()
    return nn.Sequential(words, nn.Flatten(), *hidden, nn.Linear(8, 2))

class Coded(nn.Embedding):
    def forward(self, x):
        return super().forward(x[:, 0].long())

def coded():
    return Coded(4, 2)

def pair():
    return nn.GRU(3, 2)

def number():
    return 3
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    (tmp_path / "my_network.py").write_text(SOURCE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    return lambda line: CliRunner().invoke(check, line.split(), catch_exceptions=False)


def test_it_reports_one_document_and_writes_the_module_in_eval_mode(run, tmp_path):
    from my_network import build

    found = json.loads(run("my_network:build --input 3 --ids 9 --out made --json").stdout)

    assert found["gradient_error"] < 1e-4
    assert found["prunable_share"] == pytest.approx((104 + 16 + 16) / (36 + 104 + 16 + 18))
    assert found["step_ms"] > 0 and found["torch_step_ms"] > 0
    slow, quick = (found["profiles"][f"raspberry-pi-{n}"]["step_ms"] for n in (3, 5))
    assert slow > quick
    ids = torch.tensor([[0, 8, 3], [2, 2, 7]])
    [answer] = Session((tmp_path / "made/model.onnx").read_bytes()).run({"input": ids}).values()
    np.testing.assert_allclose(answer, build().eval()(ids).detach(), atol=1e-5)


def test_a_module_that_takes_no_negative_numbers_is_tried_without(run):
    assert "No layer can be pruned" in run("my_network:coded --input 3").stdout


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("my_network --input 3", "MODULE:FUNCTION"),
        ("my_netwrok:build --input 3", "there is no module my_netwrok"),
        ("my_network.py:biuld --input 3", "biuld"),
        ("my_network:number --input 3", "type int"),
        ("my_network:pair --input 5,3", "type tuple"),
        ("my_network:build --input 3", "takes float32 examples of 3"),
        ("my_network:build --input 3,-1", "is no shape"),
        ("my_network:build --input 9999,9999", "at most"),
    ],
)
def test_a_slip_is_refused_with_its_cause(run, line, cause):
    with pytest.raises(Refusal, match=cause):
        run(line)
