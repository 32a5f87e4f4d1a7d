"""The vision model: two convolutions, each followed by pooling, and a dense layer (a LeNet).

Each layer is normalised over the units that it has left, so the next one sees the same level at any
ratio. Then comes a learned scale for each unit, which starts at 1: it stands in for the batch-norm
scale by which MSCFL's authors rank units. No weight starts at zero, since a signature is the sign
of -w * g.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from export.model import Model, Tensors
from nightfleet_core.losses import LossSettings
from nightfleet_core.models.graphs import Layer, Port
from nightfleet_core.models.statistics import STATISTIC
from nightfleet_core.values import Json

_KERNEL = 5
_LEAST_CONTRAST = 0.003  # a variance, which keeps a blank image's noise from being amplified
_PADDED_BELOW = 24  # pixels: a smaller image would be used up by unpadded convolutions


class Classifier(Model):
    """What the vision models share: their labels, their probabilities and the job's loss."""

    def __init__(self, classes: Sequence[str], loss: Json | None) -> None:
        super().__init__()
        self._loss = LossSettings(**loss or {})
        by_class = ("batch", len(classes))
        self.targets = {"labels": Port(shape=by_class, meaning="1 at the image's class")}
        self.outputs = {"probabilities": Port(shape=by_class, meaning="of each of `classes`")}

    def loss(self, outputs: Tensors, batch: Tensors) -> Tensor:
        given = batch["labels"], outputs["probabilities"], outputs["log_probabilities"]
        return torch.mean(self._loss.loss_of_classes(*given))

    def _outputs_of(self, logits: Tensor) -> Tensors:
        logs = torch.log_softmax(logits, 1)
        return {"probabilities": logs.exp(), "log_probabilities": logs}


class VisionModel(Classifier):
    """A small convolutional network that names an image's class."""

    def __init__(
        self,
        height: int,
        width: int,
        channels: int,
        classes: Sequence[str],
        units: Sequence[int],
        loss: Json | None = None,
    ) -> None:
        """`units` are those of the two convolutions and of the dense layer."""
        super().__init__(classes, loss)
        first, second, dense = units
        self.padding = _KERNEL // 2 if min(height, width) < _PADDED_BELOW else 0
        positions = self._left_of(height) * self._left_of(width)
        self.first = _Units(first, channels, _KERNEL, _KERNEL)
        self.second = _Units(second, first, _KERNEL, _KERNEL)
        # Channels keep an axis of their own, so that pruning one is a single slice.
        self.dense = _Units(dense, second, positions)
        self.head = nn.Linear(dense, len(classes))

        self.inputs = {
            "images": Port(
                shape=("batch", channels, height, width),
                meaning="grey, or red, green and blue; from 0 for black to 1 for white",
            )
        }
        self.layers = {
            "first": _layer("first", first, feeds="second"),
            "second": _layer("second", second, feeds="dense"),
            "dense": _layer("dense", dense, feeds="head"),
        }

    def forward(self, inputs: Tensors) -> Tensors:
        images = inputs["images"]
        # Brightness and contrast seldom tell a class, but may: so they are damped, not removed.
        maps = _normalised(images, _LEAST_CONTRAST) + (images.mean((1, 2, 3), keepdim=True) - 0.5)
        for layer in (self.first, self.second):
            maps = functional.conv2d(maps, layer.weight, padding=self.padding)
            # Pooling comes first, which leaves the rest a quarter of the work.
            maps = torch.relu(self._scaled(functional.max_pool2d(maps, 2), layer))
        hidden = maps.flatten(1) @ self.dense.weight.flatten(1).T
        hidden = torch.relu(self._scaled(hidden, self.dense))
        return self._outputs_of(self.head(hidden))

    def _scaled(self, values: Tensor, layer: "_Units") -> Tensor:
        by_unit = (slice(None), *[None] * (values.ndim - 2))
        return _normalised(values) * layer.scale[by_unit] + layer.bias[by_unit]

    def _left_of(self, pixels: int) -> int:
        """The length of a side after both convolutions and their pooling."""
        for _ in range(2):
            pixels = (pixels + 2 * self.padding - _KERNEL + 1) // 2
        return pixels


class BatchNormModel(VisionModel):
    """The same network with batch norm, whose scale is the one that MSCFL's authors rank by."""

    def __init__(self, **sizes: Any) -> None:
        super().__init__(**sizes)
        for name, layer in self.layers.items():
            for statistic, start in (("running_mean", 0.0), ("running_var", 1.0)):
                self.get_submodule(name).register_buffer(
                    statistic, torch.full([layer.units], start)
                )
                layer.incoming[f"{STATISTIC}{name}.{statistic}"] = 0

    def _scaled(self, values: Tensor, layer: "_Units") -> Tensor:
        mean, variance = layer.buffers()
        return functional.batch_norm(values, mean, variance, layer.scale, layer.bias, self.training)


class _Units(nn.Module):
    """The weights of one prunable layer, drawn as torch draws its own."""

    def __init__(self, units: int, *incoming: int) -> None:
        super().__init__()
        bound = torch.Size(incoming).numel() ** -0.5
        self.weight = nn.Parameter(torch.empty(units, *incoming).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(units).uniform_(-bound, bound))
        self.scale = nn.Parameter(torch.ones(units))


def _normalised(values: Tensor, least_variance: float = 1e-5) -> Tensor:
    """Each example by itself gets mean 0 and variance 1."""
    axes = tuple(range(1, values.ndim))
    centred = values - values.mean(axes, keepdim=True)
    return centred * torch.rsqrt((centred * centred).mean(axes, keepdim=True) + least_variance)


def _layer(name: str, units: int, feeds: str) -> Layer:
    return Layer(
        units=units,
        incoming={f"{name}.{part}": 0 for part in ("weight", "bias", "scale")},
        outgoing={f"{feeds}.weight": 1},
        scale=f"{name}.scale",
    )
