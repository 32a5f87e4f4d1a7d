"""What an operator may set for the vision task."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from nightfleet_core.losses import LossSettings
from nightfleet_core.task import ADDED_LATER, FILE_OR_CODE
from nightfleet_tasks.vision.records.pixels import MAX_SIDE, MIN_SIDE

_UNITS = (16, 32, 128)


class VisionSettings(LossSettings):
    """What an operator may set for the vision task."""

    backbone: Annotated[str | None, ADDED_LATER, FILE_OR_CODE] = Field(
        None,
        min_length=1,
        max_length=1000,
        description="a pretrained network: a folder, or a hub name such as resnet18.a1_in1k",
    )
    train_blocks: Annotated[int, ADDED_LATER] = Field(
        0, ge=0, le=100, description="how many of the backbone's last blocks train too"
    )
    size: float = Field(
        1.0, ge=0.25, le=8, description="multiplies the model's 16 and 32 channels and 128 units"
    )
    norm: Annotated[Literal["example", "batch"], ADDED_LATER] = Field(
        "example", description="batch gives the small model batch norm, as MSCFL's authors have"
    )
    side: int = Field(
        32,
        ge=MIN_SIDE,
        le=MAX_SIDE,
        description="the small model shrinks images to this many pixels",
    )
    epochs: int = Field(2, ge=1, le=100, description="passes over a device's images in a round")
    window: int = Field(
        4000, ge=100, le=100_000, description="how many of a device's newest images a night loads"
    )
    device_images: int = Field(
        500, ge=20, le=100_000, description="the most images that a simulation deals to a device"
    )
    test_images: int = Field(
        250, ge=1, le=100_000, description="the most images on which a simulation tests a device"
    )

    @model_validator(mode="after")
    def _suits_its_model(self) -> Self:
        self.check_loss(of_classes=True)
        if self.train_blocks and self.backbone is None:
            raise ValueError("train_blocks needs a backbone.")
        if self.backbone is not None and self.norm != "example":
            raise ValueError("norm is for the small model. Leave out that, or the backbone.")
        return self

    @property
    def units(self) -> list[int]:
        return [round(self.size * units) for units in _UNITS]
