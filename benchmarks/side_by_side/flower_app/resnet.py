"""nightfleet's camera model in plain torch, since timm and torchvision would only add memory.

Its weights have the names that they have in the backbone's file.
"""

from itertools import pairwise

from torch import nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval


def _convolution(inputs, outputs, kernel, stride):
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = _convolution(inputs, outputs, 3, stride), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = _convolution(outputs, outputs, 3, 1), nn.BatchNorm2d(outputs)
        self.downsample = nn.Identity()
        if stride > 1:
            narrower = _convolution(inputs, outputs, 1, stride)
            self.downsample = nn.Sequential(narrower, nn.BatchNorm2d(outputs))

    def forward(self, maps):
        inner = self.bn1(self.conv1(maps)).relu_()
        return self.bn2(self.conv2(inner)).add_(self.downsample(maps)).relu_()


class Head(nn.Module):
    def __init__(self, units, classes, dropout):
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.hidden, self.head = nn.Linear(512, units), nn.Linear(units, classes)

    def forward(self, described):
        level = self.dropout(functional.layer_norm(described, described.shape[1:]))
        return self.head(self.hidden(level).relu_())


def stem():
    return {
        "conv1": _convolution(3, 64, 7, 2),
        "bn1": nn.BatchNorm2d(64),
        "act1": nn.ReLU(inplace=True),
        "maxpool": nn.MaxPool2d(3, 2, 1),
    }


def stages():
    widths = [(64, 64), (64, 128), (128, 256), (256, 512)]
    return {
        f"layer{number}": nn.Sequential(Block(inputs, outputs), Block(outputs, outputs))
        for number, (inputs, outputs) in enumerate(widths, 1)
    } | {"pool": nn.AdaptiveAvgPool2d(1), "flatten": nn.Flatten()}


def fold_norms(frozen):
    """Folds each batch norm into the convolution before it."""
    for module in list(frozen.modules()):
        for (name, child), (next_name, norm) in pairwise(list(module.named_children())):
            if isinstance(norm, nn.BatchNorm2d):
                setattr(module, name, fuse_conv_bn_eval(child, norm))
                setattr(module, next_name, nn.Identity())
    return frozen
