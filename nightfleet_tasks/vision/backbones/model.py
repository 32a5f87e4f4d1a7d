"""The vision model on a pretrained backbone: its frozen part, its last blocks, and a new head."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from export.model import Tensors
from nightfleet_core.models.graphs import Port
from nightfleet_core.values import Json
from nightfleet_tasks.vision.backbones.cutting import Cut, cut_before
from nightfleet_tasks.vision.backbones.loading import load
from nightfleet_tasks.vision.model import Classifier
from nightfleet_tasks.vision.records.framing import Framing

# Features never vary, so without it the head learns them by heart and grows too sure of itself.
_DROPOUT = 0.4


class BackboneModel(Classifier):
    """A pretrained network that describes an image, and a small one that names its class."""

    mean: Tensor
    deviation: Tensor

    def __init__(
        self,
        backbone: str,
        train_blocks: int,
        classes: Sequence[str],
        units: int,
        loss: Json | None = None,
    ) -> None:
        super().__init__(classes, loss)
        loaded = load(backbone)
        self.backbone, inputs = loaded.network.eval().requires_grad_(False), loaded.inputs
        self.register_buffer("mean", torch.tensor(inputs.mean)[:, None, None])
        self.register_buffer("deviation", torch.tensor(inputs.std)[:, None, None])
        self.cut: Cut | None = None
        with torch.no_grad():
            image = torch.rand(1, *inputs.input_size)
            if train_blocks:
                self.cut = cut_before(self.backbone, train_blocks, image)
            features = self.extract({"images": image})["features"]
            width = self._described(features).shape[1]
        for name in self.cut.rest if self.cut else ():
            self.backbone.get_submodule(name).train().requires_grad_()
        self.hidden = nn.Linear(width, units)
        self.head = nn.Linear(units, len(classes))

        self.preparation = inputs.model_dump(include=set(Framing.model_fields))
        self.inputs = {
            "images": Port(
                shape=("batch", *inputs.input_size),
                meaning="resized and cropped by `preparation`; from 0 for black to 1 for white",
            )
        }
        self.features = {
            "features": Port(shape=("batch", *features.shape[1:]), meaning="of the frozen part")
        }

    def extract(self, inputs: Tensors) -> Tensors:
        images = (inputs["images"] - self.mean) / self.deviation
        made = self.cut.before(self.backbone, images) if self.cut else self.backbone(images)
        return {"features": made}

    def forward(self, inputs: Tensors) -> Tensors:
        described = self._described(inputs["features"])
        # Backbones differ a hundredfold in the size of their features, and one rate must suit all.
        level = functional.layer_norm(described, described.shape[1:])
        level = functional.dropout(level, _DROPOUT, self.training)
        return self._outputs_of(self.head(torch.relu(self.hidden(level))))

    def _described(self, features: Tensor) -> Tensor:
        """One vector for each image."""
        if self.cut is not None:
            features = self.backbone.forward_head(self.cut.after(self.backbone, features))
        return features
