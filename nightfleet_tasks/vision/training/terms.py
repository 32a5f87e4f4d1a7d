"""What a night's devices agree on: one shape of image, and one list of classes."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, ValidationError

from nightfleet_core.errors import Refusal, explain
from nightfleet_core.terms import UNDATED, Agreement, Offer, Terms
from nightfleet_core.values import Array, Value
from nightfleet_tasks.vision.records.images import (
    MAX_CLASS_NAME,
    MAX_CLASSES,
    Records,
    in_natural_order,
)
from nightfleet_tasks.vision.records.pixels import MAX_SIDE, MIN_SIDE, Shape, common_shape, shape_of
from nightfleet_tasks.vision.records.store import TOO_SMALL

MIN_TRAINING_IMAGES = 8  # a signature's noise is measured between eight parts
MAX_OFFERED_BYTES = 32 * 1024  # of class names, since an offer travels in one packet

Side = Annotated[int, Field(ge=MIN_SIDE, le=MAX_SIDE)]
ClassName = Annotated[str, Field(min_length=1, max_length=MAX_CLASS_NAME)]


class VisionTerms(Value):
    """The shape of image and the classes that a device offers, or that a night agrees on."""

    height: Side
    width: Side
    channels: Literal[1, 3]
    classes: tuple[ClassName, ...] = Field(min_length=1, max_length=MAX_CLASSES)

    @classmethod
    def of(cls, terms: Terms) -> "VisionTerms":
        return cls.model_validate(terms.details)

    @property
    def shape(self) -> Shape:
        return Shape(self.height, self.width, self.channels)

    def places_of(self, classes: Sequence[str]) -> Array:
        """Where the model has each of these classes, or -1."""
        places = {name: place for place, name in enumerate(self.classes)}
        return np.array([places.get(name, -1) for name in classes], int)


def offer(records: Records) -> Offer:
    if (count := np.count_nonzero(~records.images.held_out)) < MIN_TRAINING_IMAGES:
        if records.too_small:
            raise Refusal(f"It holds nearly all its photos {TOO_SMALL}")
        raise Refusal(
            f"It has {count} images to train on, and a night needs {MIN_TRAINING_IMAGES}. "
            "Add more: nightfleet agent ingest vision FILE"
        )
    if (length := sum(len(name.encode()) for name in records.classes)) > MAX_OFFERED_BYTES:
        raise Refusal(
            f"The names of its classes take {length:,} bytes, and the limit is "
            f"{MAX_OFFERED_BYTES:,}. Use shorter names."
        )
    details = shape_of(records.images.pixels)._asdict() | {"classes": list(records.classes)}
    return Offer(first=UNDATED, last=UNDATED, examples=len(records.images), details=details)


def agree(offers: Mapping[str, Offer]) -> Agreement:
    """The commonest shape, to which the other devices fit their images, and everyone's classes."""
    shapes, left_out = [], {}
    classes: set[str] = set()
    offered = {}
    for device, each in offers.items():
        try:
            offered[device] = VisionTerms.model_validate(each.details)
        except ValidationError as error:
            left_out[device] = f"Its offer is not one of images. {explain(error)}"
    # Short lists first, so that one device with a folder for each image cannot crowd out the rest.
    for device, terms in sorted(offered.items(), key=lambda item: (len(item[1].classes), item[0])):
        if len(classes | set(terms.classes)) > MAX_CLASSES:
            left_out[device] = (
                f"With its {len(terms.classes):,} classes the fleet would have more than "
                f"{MAX_CLASSES:,}. Check that the devices name their classes alike."
            )
        else:
            classes |= set(terms.classes)
            shapes.append(terms.shape)
    if not shapes:
        return Agreement(left_out=left_out)
    if len(classes) < 2:
        reason = "All the fleet's images are of one class. Ingest images of a second one."
        return Agreement(left_out=dict.fromkeys(offers, reason) | left_out)
    details = common_shape(shapes)._asdict() | {"classes": in_natural_order(classes)}
    return Agreement(details=details, left_out=left_out)


def carry_over(agreed: VisionTerms, released: VisionTerms) -> VisionTerms:
    """Who is away tonight must not change the model: only a new class or colour does."""
    classes = in_natural_order([*agreed.classes, *released.classes])
    channels = max(agreed.channels, released.channels)
    if (len(classes), channels) == (len(released.classes), released.channels):
        return released
    if len(classes) > MAX_CLASSES:
        return agreed
    return agreed.model_copy(update={"classes": tuple(classes), "channels": channels})
