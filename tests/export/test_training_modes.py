"""What trains, what is frozen and what is measured, and how the check and its refusals behave."""

import numpy as np
import pytest
import torch
from torch import nn

from export.building.declared import check_model, frozen_weights, shared_weights
from export.checking.check import example
from export.compiler import compile_graphs
from export.operators import RULES
from export.tracing.faults import explain
from export.wrapped import Checked
from nightfleet_core.errors import Refusal
from nightfleet_core.models.graphs import NOISE, NOISE_LENGTH
from nightfleet_core.models.runtime import OnnxEngine
from tests.export.models import Formula


def statistics_of(network):
    return {
        name.split(".")[1] for name in shared_weights(Checked(network, (4,))) if "running" in name
    }


def norms():
    return nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.BatchNorm1d(4))


def test_a_norm_that_is_frozen_or_left_in_eval_keeps_its_statistics():
    frozen, resting = norms(), norms()
    frozen[1].requires_grad_(False)
    resting[2].eval()

    assert (statistics_of(frozen), statistics_of(resting)) == ({"2"}, {"1"})
    assert "network.1.running_var" in frozen_weights(Checked(frozen, (4,)))


def test_a_network_that_was_loaded_in_eval_mode_trains_in_training_mode():
    assert statistics_of(norms().eval()) == {"1", "2"}


def test_dropout_drops_its_share_and_keeps_the_mean():
    model = Checked(nn.Sequential(nn.PReLU(init=1.0), nn.Dropout(0.25)), (3000,))
    noise = np.random.default_rng(0).random(NOISE_LENGTH)
    arrays = {"input": np.ones((8, 3000)), "target": np.ones((8, 3000)), NOISE: noise}

    step = OnnxEngine(compile_graphs(model)).run("train", shared_weights(model), arrays)

    assert step["loss"] == pytest.approx(0.25 * 1 + 0.75 * (1 / 3) ** 2, rel=0.03)


def test_the_check_finds_a_rule_that_is_right_for_the_first_id_alone(monkeypatch):
    def always_the_first(w, out, table, ids, *_):
        return w.op("Gather", table, w.op("Sub", ids, ids), axis=0)

    monkeypatch.setitem(RULES, "embedding", always_the_first)
    with pytest.raises(Refusal, match="does not match torch"):
        compile_graphs(Checked(nn.Embedding(9, 2), (4,), ids=9))


def test_the_check_finds_a_rule_that_is_right_for_positive_inputs_alone(monkeypatch):
    model = Formula(torch.abs)
    nn.init.ones_(model.scale)
    monkeypatch.setitem(RULES, "abs", RULES["relu"])
    assert (example(model, {"batch": 2})[1]["x"] < 0).any()
    with pytest.raises(Refusal, match="does not match torch"):
        compile_graphs(model)


class Spectrum(nn.Module):
    def forward(self, x):
        return torch.fft.rfft(x).abs()


class Branch(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x


class Counted(nn.Module):
    def forward(self, x):
        return x.view(int(x.shape[0]), -1)


@pytest.mark.parametrize(
    ("kind", "cause", "code"),
    [
        (Spectrum, "operator `_fft_r2c`", "torch.fft.rfft"),
        (Branch, "depend on a tensor's values", "if x.sum() > 0"),
        (Counted, "one size of batch only", "int(x.shape[0])"),
    ],
)
def test_a_refusal_names_the_module_and_the_line(kind, cause, code):
    with pytest.raises((Refusal, RuntimeError)) as raised:
        compile_graphs(Checked(nn.Sequential(nn.Linear(4, 4), nn.Sequential(kind())), (4,)))

    said = explain(raised.value)
    line = kind.forward.__code__.co_firstlineno + 1
    assert cause in said
    assert f"`1.0` ({kind.__name__}), at line {line} of {__file__}: " in said
    assert code in said


def test_a_norm_without_a_momentum_is_refused():
    with pytest.raises(Refusal, match="has momentum=None"):
        check_model(Checked(nn.BatchNorm1d(4, momentum=None), (4,)))


def test_a_model_may_call_modules_of_its_own_as_the_optional_declarations_are_called():
    class Named(Checked):
        def __init__(self):
            super().__init__(nn.Identity(), (4,))
            self.preparation, self.features, self.extract = nn.Tanh(), nn.PReLU(), nn.Tanh()

        def forward(self, inputs):
            return {"output": self.extract(self.features(self.preparation(inputs["input"])))}

    check_model(model := Named())
    assert set(compile_graphs(model)) == {"train", "predict", "release"}
