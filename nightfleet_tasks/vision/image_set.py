"""Loads a whole set of images for a simulation."""

from pathlib import Path

import numpy as np

from nightfleet_core.seeds import rng_for
from nightfleet_core.values import Array
from nightfleet_tasks.vision.dealing import ImageSet
from nightfleet_tasks.vision.pixels import Shape, common_shape, fit, shape_of, shrink, stack
from nightfleet_tasks.vision.reading.found import Part
from nightfleet_tasks.vision.reading.source import open_images
from nightfleet_tasks.vision.records import Images

_TEST_ONE_IN = 5


def read_image_set(path: Path, side: int, square: bool) -> ImageSet:
    """All images get one shape. Without a part for testing, a fixed fifth becomes that part."""
    with open_images(path) as found:
        classes, notes = found.classes, list(found.notes)
        small = _shrunk(found.train, side)
        shape = common_shape(map(shape_of, small))
        if square and shape.height != shape.width:
            shape = shape.squared()
            notes.append(f"So that they can be turned, images are stretched to {shape.in_words()}.")
        train = Images(_fitted(small, shape), found.places(found.train))
        if found.test is not None and len(found.test.labels):
            test = Images(_fitted(_shrunk(found.test, side), shape), found.places(found.test))
            rows = np.arange(len(test))
        else:
            is_test = rng_for("test images").permutation(len(train)) % _TEST_ONE_IN == 0
            rows = np.flatnonzero(is_test)
            train, test = train.take(~is_test), train.take(rows)
            notes.append("The set has no test part, so a fixed fifth of its images is tested.")
    return ImageSet(tuple(classes), train, test, rows, tuple(classes.values()), tuple(notes))


def _shrunk(part: Part, side: int) -> Array | list[Array]:
    if isinstance(part.images, np.ndarray):
        return fit(part.images, shape_of(part.images).within(side))
    return [shrink(image, side) for image in part.images]


def _fitted(images: Array | list[Array], shape: Shape) -> Array:
    return stack(images, shape) if isinstance(images, list) else fit(images, shape)
