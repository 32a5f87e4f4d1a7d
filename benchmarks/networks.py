"""Ordinary torch networks, written as their users would: none knows of nightfleet.

PYTHONPATH=benchmarks nightfleet model check networks:resnet18 --input 3,224,224
"""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn


def _convolution(
    given: int, made: int, size: int, stride: int = 1, groups: int = 1
) -> list[nn.Module]:
    layer = nn.Conv2d(given, made, size, stride, size // 2, groups=groups, bias=False)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out")
    return [layer, nn.BatchNorm2d(made)]


class Residual(nn.Module):
    def __init__(self, given: int, made: int, stride: int) -> None:
        super().__init__()
        self.first = nn.Sequential(*_convolution(given, made, 3, stride), nn.ReLU(inplace=True))
        self.second = nn.Sequential(*_convolution(made, made, 3))
        self.bypass = nn.Sequential(*(_convolution(given, made, 1, stride) if stride > 1 else []))

    def forward(self, x: Tensor) -> Tensor:
        y = self.second(self.first(x))
        y += self.bypass(x)
        return torch.relu_(y)


def resnet18(classes: int = 10) -> nn.Module:
    """After He et al., 2016."""
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    blocks = (Residual(a, b, b // a) for a, b in pairwise(widths))
    stem = *_convolution(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, classes)
    return nn.Sequential(*stem, *blocks, *head)


class Excitation(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        narrow = math.ceil(channels / 32) * 8
        down, up = nn.Conv2d(channels, narrow, 1), nn.Conv2d(narrow, channels, 1)
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), down, nn.ReLU(), up, nn.Hardsigmoid())

    def forward(self, x: Tensor) -> Tensor:
        return x * self.gate(x)


class Inverted(nn.Module):
    def __init__(
        self,
        widths: tuple[int, int, int],
        size: int,
        stride: int,
        curve: Callable[..., nn.Module],
        excites: bool = False,
    ) -> None:
        super().__init__()
        given, wide, made = widths
        self.adds = stride == 1 and given == made
        self.steps = nn.Sequential(
            *([*_convolution(given, wide, 1), curve(inplace=True)] if wide != given else []),
            *_convolution(wide, wide, size, stride, groups=wide),
            curve(inplace=True),
            *([Excitation(wide)] if excites else []),
            *_convolution(wide, made, 1),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.steps(x) if self.adds else self.steps(x)


def mobilenet_v2(classes: int = 10) -> nn.Module:
    """After Sandler et al., 2018."""
    layers, given = [*_convolution(3, 32, 3, 2), nn.ReLU6(inplace=True)], 32
    stages = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    for made, count, stride in stages:
        for index in range(count):
            wide = given * (1 if made == 16 else 6)
            layers.append(Inverted((given, wide, made), 3, 1 if index else stride, nn.ReLU6))
            given = made
    layers += [*_convolution(320, 1280, 1), nn.ReLU6(inplace=True), nn.AdaptiveAvgPool2d(1)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Dropout(0.2), nn.Linear(1280, classes))


def mobilenet_v3(classes: int = 10) -> nn.Module:
    """The small one, after Howard et al., 2019."""
    layers, given = [*_convolution(3, 16, 3, 2), nn.Hardswish(inplace=True)], 16
    blocks = [(16, 16, 2), (72, 24, 2), (88, 24, 1), (96, 40, 2), (240, 40, 1), (240, 40, 1)]
    blocks += [(120, 48, 1), (144, 48, 1), (288, 96, 2), (576, 96, 1), (576, 96, 1)]
    for index, (wide, made, stride) in enumerate(blocks):
        size, curve = (3, nn.ReLU) if index < 3 else (5, nn.Hardswish)
        layers.append(Inverted((given, wide, made), size, stride, curve, index not in (1, 2)))
        given = made
    layers += [*_convolution(96, 576, 1), nn.Hardswish(inplace=True), nn.AdaptiveAvgPool2d(1)]
    head = nn.Linear(576, 1024), nn.Hardswish(), nn.Dropout(0.2), nn.Linear(1024, classes)
    return nn.Sequential(*layers, nn.Flatten(), *head)


def conv1d_classifier(classes: int = 10) -> nn.Module:
    def block(layer: nn.Conv1d) -> list[nn.Module]:
        return [layer, nn.BatchNorm1d(layer.out_channels), nn.ReLU()]

    return nn.Sequential(
        *block(nn.Conv1d(8, 32, 7, stride=2, padding=3)),
        nn.MaxPool1d(2),
        *block(nn.Conv1d(32, 64, 5, padding=2)),
        *block(nn.Conv1d(64, 128, 3, padding=2, dilation=2)),
        nn.AdaptiveAvgPool1d(1),
        nn.Flatten(),
        nn.Dropout(0.2),
        nn.Linear(128, classes),
    )


class BagOfWords(nn.Module):
    def __init__(self, classes: int = 10) -> None:
        super().__init__()
        self.words = nn.Embedding(10_000, 64, padding_idx=0)
        self.head = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, classes))

    def forward(self, ids: Tensor) -> Tensor:
        return self.head(self.words(ids).sum(1) / (ids != 0).sum(1, keepdim=True).clamp(min=1))


class Encoder(nn.Module):
    def __init__(self, classes: int = 10) -> None:
        super().__init__()
        self.words = nn.Embedding(5000, 128, padding_idx=0)
        angles = torch.arange(512)[:, None] / 10_000 ** torch.linspace(0, 1, 64)
        self.register_buffer("places", torch.cat([angles.sin(), angles.cos()], 1))
        layer = nn.TransformerEncoderLayer(128, 4, 512, batch_first=True)
        self.layers, self.head = nn.TransformerEncoder(layer, 2), nn.Linear(128, classes)

    def forward(self, ids: Tensor) -> Tensor:
        x = self.words(ids) + self.places[: ids.size(1)]
        return self.head(self.layers(x, src_key_padding_mask=ids == 0)[:, 0])


def autoencoder() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(3, 32, 4, 2, 1),
        nn.ReLU(),
        nn.Conv2d(32, 64, 4, 2, 1),
        nn.GroupNorm(8, 64),
        nn.ReLU(),
        nn.ConvTranspose2d(64, 32, 4, 2, 1),
        nn.ReLU(),
        nn.Upsample(scale_factor=2),
        nn.Conv2d(32, 3, 3, padding=1),
        nn.Sigmoid(),
    )


class Recurrent(nn.Module):
    def __init__(self, classes: int = 10) -> None:
        super().__init__()
        self.lstm = nn.LSTM(8, 128, num_layers=2, batch_first=True, dropout=0.1)
        self.head = nn.Linear(128, classes)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.lstm(x)[0][:, -1])


class Case(NamedTuple):
    build: Callable[[], nn.Module]
    shape: tuple[int, ...]
    batch: int
    ids: int | None = None


CASES = {
    "resnet18": Case(resnet18, (3, 224, 224), 8),
    "mobilenet_v2": Case(mobilenet_v2, (3, 224, 224), 8),
    "mobilenet_v3": Case(mobilenet_v3, (3, 224, 224), 8),
    "conv1d_classifier": Case(conv1d_classifier, (8, 512), 32),
    "BagOfWords": Case(BagOfWords, (64,), 32, 10_000),
    "Encoder": Case(Encoder, (64,), 32, 5000),
    "autoencoder": Case(autoencoder, (3, 64, 64), 32),
    "Recurrent": Case(Recurrent, (128, 8), 32),
}
