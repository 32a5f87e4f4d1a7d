"""What a device is asked by day, and how it answers."""

import numpy as np
from pydantic import Field, StrictBytes

from nightfleet_core.models.served import Served
from nightfleet_core.task import Answer, Question
from nightfleet_core.values import Array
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


def probabilities_of(served: Served, images: Array) -> Array:
    """A row for each image, and a column for each of the release's classes."""
    terms = VisionTerms.of(served.terms)
    batches = (fit(images[at : at + BATCH], terms.shape) for at in range(0, len(images), BATCH))
    rows = [served.run({"images": as_input(batch)})["probabilities"] for batch in batches]
    return np.concatenate(rows) if rows else np.zeros((0, len(terms.classes)), np.float32)


def answer(served: Served, image: Array) -> VisionAnswer:
    classes = VisionTerms.of(served.terms).classes
    [probabilities] = probabilities_of(served, image[None])
    return VisionAnswer(
        release=served.release,
        class_=classes[probabilities.argmax()],
        probabilities=dict(zip(classes, probabilities.tolist(), strict=True)),
    )
