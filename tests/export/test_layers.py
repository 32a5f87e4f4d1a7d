import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from export.building.declared import layout_of, shared_weights
from export.compiler import compile_graphs
from export.units.layers import check_layers
from nightfleet_core.errors import Refusal
from nightfleet_core.models.pruning import prune
from nightfleet_core.models.runtime import OnnxEngine
from tests.export.models import Wide, port


def test_one_graph_serves_every_number_of_units():
    model, x = Wide(), np.float32([[1, -2, 0.5]])
    engine = OnnxEngine(compile_graphs(model))
    for units in range(1, 9):
        kept = prune(shared_weights(model), layout_of(model), {"hidden": np.arange(8) < units})
        hidden = np.tanh(x @ kept["read.weight"].T + kept["read.bias"])
        by_hand = hidden @ kept["head.weight"].T + kept["head.bias"]

        assert_allclose(engine.run("predict", kept, {"x": x})["y"], by_hand, atol=1e-6)
        assert engine.run("train", kept, {"x": x})["gradient/head.weight"].shape == (2, units)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"units": 7}, r"has 7 units, .* axis 0 of `read.weight`, whose shape is \(8, 3\)"),
        ({"outgoing": {"head.weight": -1}}, "not on axis -1"),
        ({"outgoing": {"haed.weight": 1}}, "names `haed.weight`, which is no parameter"),
        ({"incoming": {}}, "has no incoming weights"),
        ({"scale": "read.weight"}, r"must be an incoming weight of shape \(8,\)"),
    ],
)
def test_a_wrong_layer_is_refused_with_its_cause(changes, cause):
    model = Wide()
    model.layers = {"hidden": model.layer(**changes)}
    with pytest.raises(Refusal, match=f"its layer `hidden` .*{cause}"):
        check_layers(model)


def test_no_axis_belongs_to_two_layers_or_to_a_private_weight():
    model = Wide()
    model.layers = {"one": model.layer(), "two": model.layer()}
    with pytest.raises(Refusal, match=r"`one` shares axis 0 of `read.weight` with `two`"):
        check_layers(model)
    model.private = {"read.weight": 0.1}
    with pytest.raises(Refusal, match="which is private"):
        check_layers(model)


def test_a_weight_missing_from_its_layer_is_refused_with_the_fix():
    model = Wide()
    model.layers = {"hidden": model.layer(outgoing={})}
    with pytest.raises(RuntimeError, match="list every weight that touches its units"):
        compile_graphs(model)


def test_a_width_written_into_the_model_is_refused():
    with pytest.raises(RuntimeError, match="take widths from the weights' shapes"):
        compile_graphs(Wide(lambda hidden: hidden * torch.ones(8)))


def test_the_check_tries_a_layer_of_one_unit():
    model = Wide(lambda hidden: hidden if hidden.shape[1] > 1 else -hidden)
    with pytest.raises(Refusal, match=r"does not match torch at .*hidden.units 1"):
        compile_graphs(model)


class Stacked(Wide):
    """Two layers of `torch.lstm`, all of whose outputs count."""

    def __init__(self):
        super().__init__()
        self.inputs = {"x": port("batch", 3, 3)}
        self.feeding, self.own = (torch.nn.Parameter(torch.randn(4, 8, 8) / 3) for _ in range(2))
        incoming = {"read.weight": 0, "read.bias": 0, "feeding": 1, "own": 1}
        outgoing = {"head.weight": 1, "feeding": 2, "own": 2}
        self.layers = {"hidden": self.layer(incoming=incoming, outgoing=outgoing)}

    def forward(self, inputs):
        x, weights = self.read(inputs["x"]), [self.feeding.flatten(0, 1), self.own.flatten(0, 1)]
        start = x[:, :2].transpose(0, 1)
        every, _, cells = torch.lstm(x, (start, start), 2 * weights, False, 2, 0, True, False, True)
        return {"y": self.head(every.sum(1) + cells.sum(0))}


def test_an_lstm_over_declared_units_has_torchs_gradients_and_any_width():
    model = Stacked()
    engine = OnnxEngine(compile_graphs(model))  # which holds them against torch
    kept = prune(shared_weights(model), layout_of(model), {"hidden": np.arange(8) < 3})
    found = engine.run("train", kept, {"x": np.ones((2, 3, 3), np.float32)})
    assert found["gradient/own"].shape == (4, 3, 3)
