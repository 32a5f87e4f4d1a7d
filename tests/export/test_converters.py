"""A release's file, rewritten for the converters of NPUs."""

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from export.building.declared import frozen_weights, layout_of, shared_weights
from export.compiler import trace_of
from export.converters.conversion import Conversion
from export.wrapped import Checked
from export.writing.translate import translate
from nightfleet import Refusal
from nightfleet_core.models.graphs import Layout, Port
from nightfleet_core.models.onnx_file import assemble
from nightfleet_core.models.runtime import Session


class Recurrent(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.steps = kind(3, 4, num_layers=2, batch_first=True, bidirectional=True)

    def forward(self, x):
        return self.steps(x)[0][:, -1]


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.layer = (
            nn.Embedding(9, 8),
            nn.TransformerEncoderLayer(8, 2, 8, 0.1, "gelu"),
        )

    def forward(self, ids):
        return self.layer(self.words(ids.T), src_key_padding_mask=ids == 0).mean(0)


def images():
    return nn.Sequential(
        *(nn.ZeroPad2d((2, 0, 1, 1)), nn.Upsample(scale_factor=2, mode="bilinear")),
        *(nn.Conv2d(3, 4, 3, 2, 1), nn.BatchNorm2d(4), nn.Hardswish(), nn.MaxPool2d(2)),
        *(nn.Conv2d(4, 4, 3, padding=1, groups=4), nn.GroupNorm(2, 4), nn.AdaptiveAvgPool2d(1)),
        *(nn.Flatten(), nn.LayerNorm(4), nn.Linear(4, 2), nn.Softmax(1)),
    )


@pytest.mark.parametrize(
    ("build", "shape", "ids"),
    [
        (images, (3, 8, 8), None),
        pytest.param(lambda: Recurrent(nn.LSTM), (3, 3), None, marks=pytest.mark.slow),
        pytest.param(lambda: Recurrent(nn.GRU), (3, 3), None, marks=pytest.mark.slow),
        pytest.param(Encoder, (5,), 9, marks=pytest.mark.slow),
    ],
)
def test_each_rewriting_is_valid_and_equals_torch(build, shape, ids):
    torch.manual_seed(0)
    model = Checked(build(), shape, ids)
    graph = translate(trace_of(model, "predict"), "release", model.inputs)
    plain = assemble(graph, shared_weights(model) | frozen_weights(model), {})
    x = torch.randint(ids, (2, *shape)) if ids else torch.randn(2, *shape)
    wanted = model.network.eval()(x).detach()

    for batch, opset in ((2, None), (None, 13), (2, 13), (None, 17)):
        file = Conversion(batch, opset).applied_to(plain, layout_of(model))
        onnx.checker.check_model(loaded := onnx.load_from_string(file), full_check=True)
        assert loaded.opset_import[0].version == (opset or 18)
        found = Session(file).run({"input": x.numpy()})["output"]
        np.testing.assert_allclose(found, wanted, atol=1e-5)
        if batch:
            assert "Shape" not in {node.op_type for node in loaded.graph.node}


@pytest.mark.parametrize(
    ("step", "lack"),
    [
        ("y = Trilu(x)", "Trilu"),
        (
            "i = Cast<to=7>(x) y = ScatterElements<reduction='add'>(x, i, x)",
            "ScatterElements with reduction",
        ),
    ],
)
def test_what_an_older_opset_cannot_say_is_refused_by_name(step, lack):
    text = "<ir_version: 10, opset_import: ['': 18]> g (float[batch, 2] x) => (float[batch, 2] y)"
    plain = onnx.parser.parse_model(f"{text} {{ {step} }}".replace("'", '"')).SerializeToString()
    layout = Layout(inputs={"x": Port(shape=("batch", 2), meaning="")}, outputs={})
    Conversion(opset=16).applied_to(plain, layout)
    with pytest.raises(Refusal, match=f"uses {lack}, which opset 13 lacks"):
        Conversion(opset=13).applied_to(plain, layout)
