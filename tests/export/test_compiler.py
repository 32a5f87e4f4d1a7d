import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from export.building.declared import build, layout_of, shared_weights
from export.checking.check import example
from export.compiler import compile_graphs
from export.operators import RULES
from export.running.torch_engine import TorchEngine
from nightfleet_core.errors import Refusal
from nightfleet_core.models.graphs import Blueprint, Private
from nightfleet_core.models.runtime import OnnxEngine
from tests.export.models import Formula, Line, Pool, port


@pytest.mark.parametrize("engine", ["onnx", "torch"])
def test_a_step_gives_the_gradients_worked_out_by_hand(line_graphs, engine):
    engine = OnnxEngine(line_graphs) if engine == "onnx" else TorchEngine(Line())
    weights = {"slope": np.array([1, 2, 3]), "offset": np.array(1), "spare": np.ones(2)}
    batch = {"x": np.array([[1, 0, 0], [0, 1, 1]]), "wanted": np.array([0, 10])}  # errors 2, -4

    found = {name: array.tolist() for name, array in engine.run("train", weights, batch).items()}

    assert found == {
        "loss": 10,
        "gradient/slope": [2, -4, -4],
        "gradient/offset": -2,
        "gradient/spare": [0, 0],
    }


def test_devices_that_exchange_get_the_gradient_of_one_that_has_every_station(pool_graphs):
    engine = OnnxEngine(pool_graphs)
    weights, arrays = example(Pool(), {"batch": 2, "stations": 6})
    whole = TorchEngine(Pool()).run("train", weights, arrays | {"peers": np.zeros((2, 4))})

    devices = [
        (
            weights | {"place": weights["place"][own]},
            {key: arrays[key][:, own] for key in ("x", "wanted")},
        )
        for own in (slice(0, 1), slice(1, 6))
    ]
    summaries = [engine.run("summary", *device)["summary"] for device in devices]
    steps = [
        engine.run("train", held, batch | {"peers": other})
        for (held, batch), other in zip(devices, summaries[::-1], strict=True)
    ]
    steps += [
        engine.run("summary_gradient", held, batch | other)
        for (held, batch), other in zip(devices, steps[::-1], strict=True)
    ]

    for name in ("gradient/read.weight", "gradient/head.bias"):
        assert_allclose(sum(step[name] for step in steps), whole[name], rtol=1e-4, atol=1e-5)


def test_private_weights_are_described_but_not_shared():
    assert layout_of(Pool()).private == {"place": Private(row_shape=(4,), deviation=0.1)}
    assert set(shared_weights(Pool())) == {"read.weight", "read.bias", "head.weight", "head.bias"}


def test_the_check_finds_a_wrong_operator_below_a_layer_that_starts_at_zero(monkeypatch):
    model = Formula(torch.tanh)
    torch.nn.init.zeros_(model.scale)  # where tanh and relu agree
    monkeypatch.setitem(RULES, "tanh", RULES["relu"])
    with pytest.raises(Refusal, match="does not match torch at batch 3: `y` is off by"):
        compile_graphs(model)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x if x.shape[0] < 200 else -x, "does not match torch at batch 200"),
        (lambda x: x.squeeze().softmax(0), "does not match torch at batch 1:"),
        (lambda x: x + torch.poisson(x.abs()), "random numbers with `poisson`"),
        (lambda x: x.lgamma(), "operator `lgamma`"),
        (lambda x: (x - 5).log(), "not finite"),
    ],
)
def test_a_model_that_no_graph_can_follow_is_refused(function, cause):
    with pytest.raises(Refusal, match=cause):
        compile_graphs(Formula(function))


def test_a_model_may_take_its_inputs_for_shares_of_one():
    assert compile_graphs(Formula(lambda x: (1 - x.abs().sum((1, 2))).log()))


def test_an_output_of_another_shape_than_declared_is_refused():
    model = Line()
    model.outputs = {"y": port("batch", 1)}
    with pytest.raises(Refusal, match=r"`y` has the shape \(batch\), but .* \(batch, 1\)"):
        compile_graphs(model)


def test_the_summary_output_must_be_the_summary():
    class TwoFaced(Pool):
        def forward(self, inputs):
            return super().forward(inputs) | {"summary": 2 * self.summary(inputs)}

    with pytest.raises(Refusal, match="not what its `summary` method gives"):
        compile_graphs(TwoFaced())


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda model: model.double(), "`slope` is not float32"),
        (lambda model: model.requires_grad_(False), "no parameter to train"),
        (lambda model: setattr(model, "private", {"slop": 1}), "`slop` is declared private"),
        (lambda model: model.outputs.update(x=port()), "`x` names both"),
        (lambda model: model.inputs.update(peers=port()), "`summary` must be an output"),
    ],
)
def test_a_wrong_declaration_is_refused_by_name(monkeypatch, spoil, cause):
    model = Line()
    spoil(model)
    monkeypatch.setattr("tests.export.models.Line", lambda: model)
    with pytest.raises(Refusal, match=cause):
        build(Blueprint(builder="tests.export.models:Line", arguments={}), seed=0)
