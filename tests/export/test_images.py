"""Convolutions, pooling, upsampling and norms. To compile is to match torch, gradients too."""

from functools import partial

import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional as fn
from torch.nn.utils.parametrizations import weight_norm

from export.building.declared import frozen_weights, shared_weights
from export.compiler import compile_graphs
from export.wrapped import Checked
from nightfleet_core.models.graphs import Layer
from nightfleet_core.models.onnx_file import assemble

SIGNAL, IMAGE, VOLUME = (4, 11), (4, 7, 9), (4, 5, 4, 6)


class SideBySide(nn.Module):
    """Each step gets the same input, and a gradient comes back through it."""

    def __init__(self, shape, steps):
        super().__init__()
        self.scale = nn.Parameter(torch.randn(shape))
        self.steps = steps
        self.parts = nn.ModuleList(each for each in steps if isinstance(each, nn.Module))

    def forward(self, x):
        x = x * self.scale
        return torch.cat([step(x).flatten(1) for step in self.steps], 1)


def unpooled(x):
    return fn.max_unpool2d(*fn.max_pool2d(x, 2, return_indices=True), 2, output_size=x.shape)


def folded(x):
    how = {"kernel_size": (3, 2), "stride": 2, "padding": 1, "dilation": (1, 2)}
    return fn.fold(fn.unfold(x, **how).sin(), x.shape[2:], **how)


class Between(nn.Module):
    """A step between two convolutions, which hand it images with the batch last."""

    def __init__(self, step):
        super().__init__()
        self.first, self.step, self.last = nn.Conv2d(4, 4, 1), step, nn.Conv2d(4, 2, 1)

    def forward(self, x):
        return self.last(self.step(self.first(x)))


def resized(*arguments, **options):
    return lambda x: fn.interpolate(x, *arguments, **options)


QUICK = {
    "convolutions": lambda: (
        IMAGE,
        nn.Conv2d(4, 3, (3, 2), padding=(3, 1)),
        nn.Conv2d(4, 6, 3, (2, 3), 1, (1, 2), groups=2),
        nn.Conv2d(4, 4, 3, 2, 1, groups=4),
        nn.Conv2d(4, 5, 1, bias=False),
        nn.ConvTranspose2d(4, 3, 3, 2, 1, output_padding=1),
    ),
    "pooling": lambda: (
        IMAGE,
        nn.MaxPool2d(2),
        nn.MaxPool2d(3, 2, 1),
        lambda x: fn.max_pool2d(x - x.detach() + x.detach().ceil(), 2),  # ties
        nn.AvgPool2d(3, 2, 1),
        nn.AdaptiveAvgPool2d((3, 4)),
        resized(scale_factor=2, mode="bilinear"),
    ),
    "steps between convolutions": lambda: (
        IMAGE,
        Between(nn.ZeroPad2d((0, 1, 2, -1))),
        Between(lambda x: x.relu() * x.mean((2, 3), True).sigmoid() + torch.arange(9.0)),
    ),
    "norms": lambda: (IMAGE, nn.BatchNorm2d(4), nn.GroupNorm(2, 4), nn.LayerNorm((7, 9))),
}
SLOW = {
    "more convolutions": lambda: (
        IMAGE,
        nn.Conv2d(4, 3, (4, 2), padding="same", dilation=(1, 3)),
        nn.Conv2d(4, 3, 3, padding="valid"),
        nn.Conv2d(4, 3, 3, padding=1),
        nn.Conv2d(4, 3, 3, 3),
        nn.Conv2d(4, 3, 1, 2),
        nn.Conv2d(4, 3, 1, padding=1),
        nn.Conv2d(4, 3, (7, 9)),
        nn.Conv2d(4, 3, (1, 5), padding=(0, 2)),
        nn.Conv2d(4, 6, 1, groups=2),
        *(nn.Conv2d(4, 2, 3, 1, 2, padding_mode=m) for m in ("reflect", "replicate", "circular")),
        lambda x: fn.conv2d(x[0], x[0, None, :, :2, :3])[None] + x.mean((1, 2, 3), True),
    ),
    "more steps between convolutions": lambda: (
        IMAGE,
        Between(lambda x: x.softmax(1) + x.log_softmax(-1) + x.cumsum(2)),
        Between(lambda x: x * x.amax(1, True) + x.mean(0) + x.sum((1, 2))[:, None, None]),
        Between(lambda x: torch.cat(x.chunk(2, 1)[::-1], 1)[:, :, 1::2, :-2].flip(3)),
        Between(lambda x: x.repeat(1, 1, 2, 1).roll(2, 3).transpose(2, 3)),
        Between(lambda x: x + x[:, 0, None] * x[-1, :, :1] + x.gather(1, x.argmax(1, True))),
        Between(lambda x: torch.where(x > 0, x, x / x.shape[0]).clamp(-0.1, 0.4)),
        Between(lambda x: (x @ x.mT @ x).flatten(2).mT.sin().mT.view(x.shape)),
        Between(lambda x: fn.normalize(x) + x.std((2, 3), keepdim=True)),
        Between(nn.Sequential(nn.PReLU(4), nn.Mish(), nn.Dropout2d(), nn.ReLU6(inplace=True))),
        Between(nn.BatchNorm2d(4).requires_grad_(False)),
    ),
    "depthwise convolutions": lambda: (
        IMAGE,
        nn.Conv2d(4, 4, 3, 1, 1, groups=4),
        nn.Conv2d(4, 4, 7, 1, 3, groups=4),
        nn.Conv2d(4, 4, (5, 2), (3, 2), (4, 2), (2, 3), groups=4),
        nn.Conv2d(4, 4, 1, groups=4),
        nn.Conv2d(4, 8, 3, groups=4),
    ),
    "large images": lambda: (
        (2, 131, 38),
        nn.Conv2d(2, 2, 3, 1, 1, groups=2),
        nn.Conv2d(2, 2, 5, 2, 2, groups=2),
        nn.Conv2d(2, 3, 7, 2, 3),
        nn.Conv2d(2, 2, (4, 3), padding="same", dilation=(1, 2)),
        nn.Conv2d(2, 2, 3, padding=3),
        nn.Conv2d(2, 1, (2, 3), padding=(0, 1)),
        nn.AvgPool2d(2),
        resized(scale_factor=2, mode="bilinear"),
    ),
    "transposed convolutions": lambda: (
        IMAGE,
        nn.ConvTranspose2d(4, 3, 2, 2),
        nn.ConvTranspose2d(4, 3, 4, 2, 1),
        nn.ConvTranspose2d(4, 3, 3, output_padding=(0, 1), dilation=2),
        nn.ConvTranspose2d(4, 3, 1, 3, output_padding=2),
        nn.ConvTranspose2d(4, 6, (3, 2), (2, 3), (2, 0), (1, 2), 2, dilation=(2, 1)),
        nn.ConvTranspose2d(4, 4, 4, 2, 1, groups=4),
    ),
    "signals": lambda: (
        SIGNAL,
        weight_norm(nn.Conv1d(4, 3, 3, padding=4, dilation=2)),
        nn.Conv1d(4, 6, 4, 3, 1, groups=2),
        nn.Conv1d(4, 4, 5, 2, 2, groups=4),
        nn.Conv1d(4, 4, 4, padding="same", groups=4),
        nn.ConvTranspose1d(4, 3, 3, 2, 1, 1),
        nn.MaxPool1d(2),
        nn.MaxPool1d(3, 2, 1),
        nn.AvgPool1d(3, 2, ceil_mode=True),
        nn.AdaptiveMaxPool1d(1),
        nn.AdaptiveAvgPool1d(1),
        nn.ReflectionPad1d((2, 3)),
        resized(17, mode="linear"),
        nn.InstanceNorm1d(4, affine=True),
        nn.BatchNorm1d(4),
        nn.Sequential(nn.Flatten(), nn.BatchNorm1d(44), nn.GroupNorm(4, 44)),
    ),
    "volumes": lambda: (
        VOLUME,
        nn.Conv3d(4, 3, 3, (1, 2, 2), 1),
        nn.Conv3d(4, 3, 3, 1, 1),
        nn.Conv3d(4, 4, 3, (2, 1, 1), 1, groups=4),
        nn.ConvTranspose3d(4, 2, 2, 2),
        nn.MaxPool3d(2),
        nn.AvgPool3d(2),
        resized(scale_factor=2, mode="trilinear"),
        nn.BatchNorm3d(4),
    ),
    "more pooling": lambda: (
        IMAGE,
        nn.MaxPool2d(2, ceil_mode=True),
        nn.MaxPool2d(2, 2, 1, ceil_mode=True),
        nn.MaxPool2d((3, 2), (1, 3), (1, 0), 2),
        lambda x: fn.max_pool2d(x - x.detach() + x.detach().ceil(), 3, 2, 1),  # ties
        nn.MaxPool2d(2, 4, 0, 2, ceil_mode=True),
        nn.AvgPool2d(2, ceil_mode=True),
        nn.AvgPool2d(4, 3, 1, ceil_mode=True),
        nn.AvgPool2d(4, 3, 1, ceil_mode=True, count_include_pad=False),
        nn.AvgPool2d((2, 3), divisor_override=5),
        nn.AdaptiveAvgPool2d((None, 3)),
        nn.AdaptiveAvgPool2d((10, 1)),
        nn.AdaptiveMaxPool2d((3, 4)),
        nn.LPPool2d(2, 3, 2),
        unpooled,
    ),
    "upsampling": lambda: (
        IMAGE,
        nn.Upsample(scale_factor=2),
        resized((10, 4)),
        resized(scale_factor=1.7),
        resized((11, 13), mode="nearest-exact"),
        resized((3, 4), mode="area"),
        resized((1, 20), mode="bilinear", align_corners=True),
        resized((5, 20), mode="bilinear"),
        resized(scale_factor=1.5, mode="bilinear"),
        resized(scale_factor=0.6, mode="bilinear", recompute_scale_factor=True),
        resized(scale_factor=2, mode="bicubic"),
        resized((12, 5), mode="bicubic", align_corners=True),
        nn.Sequential(nn.PixelShuffle(2), nn.Conv2d(1, 2, 3), nn.PixelUnshuffle(2)),
        nn.ChannelShuffle(2),
        folded,
    ),
    "more norms": lambda: (
        IMAGE,
        nn.BatchNorm2d(4, affine=False, track_running_stats=False),
        nn.GroupNorm(1, 4),
        nn.InstanceNorm2d(4),
        nn.InstanceNorm2d(4, affine=True, track_running_stats=True),
        nn.LayerNorm(9, elementwise_affine=False),
        nn.RMSNorm(9),
        nn.LocalResponseNorm(3, 0.5),
        nn.LocalResponseNorm(2, 0.5),
    ),
}


@pytest.mark.parametrize(
    "name", [*QUICK, *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW)]
)
def test_the_values_and_gradients_match_torch(name):
    shape, *steps = (QUICK | SLOW)[name]()
    assert compile_graphs(Checked(SideBySide(shape, steps), shape))


def operators(graph):
    return [node.op_type for node in onnx.load_from_string(graph).graph.node]


def mobile(norm=nn.BatchNorm2d):
    """A network whose depthwise layer can be pruned."""
    depthwise = nn.Conv2d(6, 6, 3, 2, 1, groups=6, bias=False)
    steps = nn.Conv2d(4, 6, 1), nn.ReLU(), depthwise, norm(6), nn.MaxPool2d(2), nn.Conv2d(6, 2, 1)
    model = Checked(nn.Sequential(*steps, nn.Upsample(scale_factor=2)), IMAGE)
    names = [name for name, each in shared_weights(model).items() if len(each) == 6]
    incoming, outgoing = dict.fromkeys(names, 0), {"network.5.weight": 1}
    model.layers = {"wide": Layer(units=6, incoming=incoming, outgoing=outgoing)}
    return model


def test_a_pruned_depthwise_layer_is_released_as_an_ordinary_convolution():
    model = mobile()
    release = compile_graphs(model)["release"]
    kept = {
        name: each[tuple(slice(5 if length == 6 else None) for length in each.shape)]
        for name, each in shared_weights(model).items()
    }
    file = onnx.load_from_string(assemble(release, frozen_weights(model) | kept, {}))
    onnx.checker.check_model(file, full_check=True)
    groups = [each.i for node in file.graph.node for each in node.attribute if each.name == "group"]
    assert groups == [1, 5, 1]
    assert set(operators(release)) - {"Identity"} == {
        *("Conv", "Relu", "BatchNormalization", "MaxPool", "Resize")
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    "norm", [partial(nn.GroupNorm, 1), partial(nn.InstanceNorm2d, affine=True)]
)
def test_other_norms_work_at_any_width(norm):
    assert compile_graphs(mobile(norm))


def test_a_frozen_part_of_a_step_keeps_ordinary_operators():
    frozen = nn.Sequential(nn.Conv2d(4, 4, 3, groups=4), nn.BatchNorm2d(4), nn.MaxPool2d(2))
    network = nn.Sequential(frozen.requires_grad_(False), nn.Flatten(), nn.Linear(24, 2))
    step = operators(compile_graphs(Checked(network, IMAGE))["train"])
    assert step[:3] == ["Conv", "BatchNormalization", "MaxPool"]
