"""What a device is asked by day, and how it answers."""

from collections.abc import Iterable

import numpy as np
from pydantic import Field, StrictBytes

from nightfleet_core.models.served import Served
from nightfleet_core.task import Answer, Question
from nightfleet_core.values import Array
from nightfleet_tasks.vision.records.framing import framed
from nightfleet_tasks.vision.records.images import Images
from nightfleet_tasks.vision.records.pixels import as_input, fit
from nightfleet_tasks.vision.training.dataset import BATCH
from nightfleet_tasks.vision.training.terms import VisionTerms

_SHOWN = 3


class VisionQuestion(Question):
    """Asks which class an image shows."""

    image: StrictBytes = Field(description="a PNG or JPEG file")


class VisionAnswer(Answer):
    """An image's likeliest class, and the probability of each."""

    class_: str = Field(serialization_alias="class")
    probabilities: dict[str, float]  # by class

    model_config = Answer.model_config | {"serialize_by_alias": True}

    def in_words(self) -> str:
        likeliest = sorted(self.probabilities.items(), key=lambda item: -item[1])[:_SHOWN]
        chances = ", ".join(f"{name} {chance:.1%}" for name, chance in likeliest)
        return f"Class: {self.class_} (release {self.release})\nLikeliest: {chances}"


def probabilities_of(served: Served, images: Images) -> Array:
    """A row for each image, and a column for each of the release's classes."""
    batches: Iterable[Array]
    if served.layout.features and images.copies is not None:
        # A photo that has no large copy is shown by its small one.
        photos = zip((copy.pixels() for copy in images.copies), images.pixels, strict=True)
        batches = ((small if photo is None else photo)[None] for photo, small in photos)
    else:
        batches = (images.pixels[at : at + BATCH] for at in range(0, len(images), BATCH))
    none = np.zeros((0, len(VisionTerms.of(served.terms).classes)), np.float32)
    return np.concatenate([none, *(_probabilities(served, batch) for batch in batches)])


def _probabilities(served: Served, batch: Array) -> Array:
    if served.layout.features:
        fitted = np.stack([framed(photo, served.layout) for photo in batch])
    else:
        fitted = fit(batch, VisionTerms.of(served.terms).shape)
    return served.run({"images": as_input(fitted)})["probabilities"]


def answer(served: Served, image: Array) -> VisionAnswer:
    classes = VisionTerms.of(served.terms).classes
    [probabilities] = _probabilities(served, image[None])
    return VisionAnswer(
        release=served.release,
        class_=classes[probabilities.argmax()],
        probabilities=dict(zip(classes, probabilities.tolist(), strict=True)),
    )
