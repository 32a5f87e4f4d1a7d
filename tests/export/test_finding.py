"""Prunable layers are found in modules that declare none."""

import re

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn
from torch.nn import functional as fn

from export.building.declared import layout_of, shared_weights
from export.compiler import compile_graphs
from export.running.torch_engine import TorchEngine
from export.units.layers import pruning_of
from export.wrapped import Checked
from nightfleet_core.models.pruning import magnitudes, mask_by_magnitude, prune
from nightfleet_core.models.runtime import OnnxEngine
from tests.export.test_modules import Around

IMAGE, ROWS, ROW = (2, 6, 6), (5, 4), (4,)


def conv(given, made, size=3, **options):
    return nn.Conv2d(given, made, size, padding=size // 2, **options)


def pooled(x):
    return x.mean((2, 3))


def residual(x, stem, norm, down, up, head):
    x = norm(stem(x)).relu_()
    y = up(down(x).relu())
    y += x
    return head(pooled(y))


def excited(x, widen, depthwise, down, up, head):
    x = fn.hardswish(depthwise(widen(x)))
    return head(pooled(x * up(down(fn.adaptive_avg_pool2d(x, 1)).relu()).sigmoid()))


def gated(x, both, head):
    value, gate = both(x).chunk(2, -1)
    return head(value * gate.sigmoid())


def recurrence(x, read, recall, head):
    h = x.new_zeros(x.shape[0], recall.weight.shape[1])
    for row in x.unbind(1):
        gate, new = (read(row) + recall(h)).chunk(2, 1)
        h = torch.lerp(h, new.tanh(), gate.sigmoid())
    return head(h)


def two_layers(between, units=8):
    return Around(lambda x, a, b: b(between(a(x))), nn.Linear(4, units), nn.Linear(units, 3))


def joined():
    def forward(x, a, b, head):
        return head(torch.cat([a(x).tanh(), x, b(x).tanh()], 1))

    return Around(forward, nn.Linear(4, 6), nn.Linear(4, 8), nn.Linear(18, 3))


def flattened():
    return nn.Sequential(conv(2, 6), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(54, 3))


# Each with the shape of its input, and the units of the layers that must be found.
CASES = {
    "a hand-written forward": (lambda: two_layers(lambda x: fn.dropout(fn.gelu(x), 0)), ROW, [8]),
    "a residual sum": (
        lambda: Around(
            residual, conv(2, 8), nn.BatchNorm2d(8), conv(8, 6), conv(6, 8), nn.Linear(8, 3)
        ),
        IMAGE,
        [8, 6],
    ),
    "depthwise and excited": (
        lambda: Around(
            excited, conv(2, 8), conv(8, 8, groups=8), conv(8, 4, 1), conv(4, 8, 1), nn.Linear(8, 3)
        ),
        IMAGE,
        [8, 4],
    ),
    "1-D and transposed": (
        lambda: nn.Sequential(
            nn.Conv1d(5, 8, 3), nn.Upsample(4), nn.ConvTranspose1d(8, 6, 2, 2), nn.Conv1d(6, 2, 1)
        ),
        ROWS,
        [8, 6],
    ),
    "a flattened convolution": (flattened, IMAGE, [6]),
    "flattened positions": (
        lambda: nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Flatten(), nn.Linear(30, 3)),
        ROWS,
        [6],
    ),
    "a concatenation": (joined, ROW, [6, 8]),
    "a gate": (lambda: Around(gated, nn.Linear(4, 12), nn.Linear(6, 3)), ROW, [6]),
    "a cell's gates": (
        lambda: Around(recurrence, nn.Linear(4, 12), nn.Linear(6, 12), nn.Linear(6, 3)),
        (2, 4),
        [6],
    ),
    "a feed-forward width": (
        lambda: nn.TransformerEncoderLayer(4, 2, 10, batch_first=True),
        ROWS,
        [10],
    ),
    "an embedding": (
        lambda: Around(lambda x, a, b: b(a(x).sum(1)), nn.Embedding(7, 6), nn.Linear(6, 3)),
        (5,),
        [6],
    ),
}


def model_of(case):
    build, shape, _ = CASES[case]
    torch.manual_seed(0)
    model = Checked(build(), shape, ids=7 if case == "an embedding" else None)
    x = np.random.default_rng(0).normal(size=(2, *shape))
    return model, {"input": x.astype(int) % 7 if case == "an embedding" else x}


@pytest.mark.parametrize("case", CASES)
def test_a_pruned_model_is_the_whole_one_with_those_units_silenced(case):
    model, batch = model_of(case)
    layout, weights = layout_of(model), shared_weights(model)
    assert [layer.units for layer in layout.layers.values()] == CASES[case][2]
    mask = mask_by_magnitude(weights, layout, 0.5)
    silenced = {name: weight.copy() for name, weight in weights.items()}
    for name, layer in layout.layers.items():
        for weight, axis in layer.outgoing.items():
            for span in (each for each in layer.spans_in(weight) if each.axis == axis):
                gone = np.tile(~mask[name].repeat(span.each), span.repeats)
                np.moveaxis(silenced[weight], axis, 0)[span.start + np.flatnonzero(gone)] = 0

    pruned, expected, whole = (
        TorchEngine(model).run("predict", each, batch)["output"]
        for each in (prune(weights, layout, mask), silenced, weights)
    )

    assert_allclose(pruned, expected, atol=1e-5)
    assert not np.allclose(pruned, whole, atol=1e-3)


@pytest.mark.parametrize(
    "case",
    [
        each if each == "a concatenation" else pytest.param(each, marks=pytest.mark.slow)
        for each in CASES
    ],
)
def test_one_graph_serves_found_layers_at_any_ratio(case):
    model, batch = model_of(case)
    engine, layout = OnnxEngine(compile_graphs(model)), layout_of(model)
    weights = shared_weights(model)

    kept = prune(weights, layout, mask_by_magnitude(weights, layout, 0.3))

    assert [layer.units for layer in layout.layers.values()] == CASES[case][2]
    expected = TorchEngine(model).run("predict", kept, batch)["output"]
    assert_allclose(engine.run("predict", kept, batch)["output"], expected, atol=1e-5)


def test_a_norms_statistics_are_sliced_but_rank_no_unit():
    model, _ = model_of("a residual sum")
    layer, weights = pruning_of(model).layers["layers.0"], shared_weights(model)
    variance = "statistic/network.layers.1.running_var"

    assert (layer.scale, layer.incoming[variance]) == ("network.layers.1.weight", 0)
    assert (
        magnitudes(weights | {variance: np.arange(8)}, layer) == magnitudes(weights, layer)
    ).all()


def after_a_good_layer(*steps):
    return nn.Sequential(nn.Linear(4, 4), nn.Tanh(), *steps)


def frozen(module):
    return module.requires_grad_(False)


def marked(module):
    module.prunable = False
    return module


@pytest.mark.parametrize(
    ("module", "reason"),
    [
        (two_layers(lambda x: x.view(-1, 8)), r"does not run with fewer units.*x\.view\(-1, 8\)"),
        (two_layers(lambda x: x.roll(1, 1)), r"pass through `roll`.*x\.roll\(1, 1\)"),
        (two_layers(lambda x: x * x.max(1, True).indices), "chosen by their numbers"),
        (two_layers(lambda x: x * torch.arange(x.shape[1])), "the result of `arange`"),
        (two_layers(lambda x: x.view(len(x), 2, -1).mT.flatten(1)), "several axes"),
        (two_layers(lambda x: fn.layer_norm(x, (8,))), r"normalized_shape=\[8\]"),
        (nn.Sequential(nn.Linear(4, 8), nn.GroupNorm(2, 8), nn.Linear(8, 3)), "groups of a norm"),
        (nn.Sequential(nn.Linear(4, 8), frozen(nn.Linear(8, 3))), "a frozen weight"),
        (nn.Sequential(nn.Linear(4, 8), marked(nn.Linear(8, 3))), "`2.1` has `prunable = False`"),
    ],
)
def test_a_layer_that_cannot_be_pruned_is_left_out_with_the_reason(module, reason):
    found = pruning_of(Checked(after_a_good_layer(module), ROW))

    [why] = found.left_out.values()
    assert list(found.layers) == ["layer_0"]
    assert re.search(reason, why), why


def test_a_width_that_only_compiling_fixes_costs_no_other_layer():
    model = Checked(after_a_good_layer(two_layers(lambda x: x / int(x.shape[1]))), ROW)
    assert len(pruning_of(model).layers) == 2

    compile_graphs(model)

    assert list(layout_of(model).layers) == ["layer_0"]
    assert "one number of units" in pruning_of(model).left_out["layer_2.layers.0"]


def test_a_model_that_is_wrong_only_when_pruned_compiles_whole():
    model = Checked(two_layers(lambda x: x if x.shape[1] > 1 else -x), ROW)

    assert compile_graphs(model)

    assert (layout_of(model).layers, pruning_of(model).share) == ({}, 0)
    assert "does not compile pruned" in pruning_of(model).left_out["layers.0"]


def test_the_largest_of_some_units_leaves_them_prunable():
    assert pruning_of(Checked(two_layers(lambda x: x - x.max(1, True).values), ROW)).layers


def test_the_share_counts_the_weights_that_a_layer_touches():
    found = pruning_of(Checked(joined(), ROW))
    assert found.share == pytest.approx(1 - (4 * 3 + 3) / (30 + 40 + 57))


def test_a_model_can_say_that_nothing_is_pruned():
    declaring = Checked(joined(), ROW)
    declaring.layers = {}
    for model in (declaring, Checked(marked(joined()), ROW)):
        assert layout_of(model).layers == {}
