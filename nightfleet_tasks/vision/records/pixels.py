"""Resizes and turns images. They are bytes, with the axes (..., height, width, channels)."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from nightfleet_core.values import Array

MIN_SIDE = 4  # what two poolings need
MAX_SIDE = 64  # of the small copy, by which an image is known and which the small model takes
LARGE_SIDES = (384, 768)  # the most that the large copy has, on its shorter and its longer side

LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)
_VALUES_AT_ONCE = 2**20  # so that floats never cost much memory


class Shape(NamedTuple):
    """The size of an image, and its number of colour channels."""

    height: int
    width: int
    channels: int

    def within(self, side: int) -> "Shape":
        """The same proportions, with no side longer than this one."""
        scale = min(1.0, side / max(self.height, self.width))
        height, width = (max(MIN_SIDE, round(scale * length)) for length in self[:2])
        return Shape(height, width, self.channels)

    def large(self) -> "Shape":
        """That of an image's large copy."""
        (shorter, longer), (most_short, most_long) = sorted(self[:2]), LARGE_SIDES
        return self.within(min(most_long, most_short * longer // shorter))

    def squared(self) -> "Shape":
        side = round(math.sqrt(self.height * self.width))
        return Shape(side, side, self.channels)

    def in_words(self) -> str:
        return f"{self.width} x {self.height}, {'grey' if self.channels == 1 else 'colour'}"


def shape_of(pixels: Array) -> Shape:
    return Shape(*pixels.shape[-3:])


def common_shape(shapes: Iterable[Shape]) -> Shape:
    """The commonest size, the larger on a tie, and in colour if any image is."""
    listed = list(shapes)
    sizes = Counter(shape[:2] for shape in listed)
    height, width = max(sizes, key=lambda size: (sizes[size], math.prod(size), size))
    return Shape(height, width, max(shape.channels for shape in listed))


def fit(images: Array, shape: Shape) -> Array:
    """Stretch or shrink a stack of images. A new pixel is the mean of the area that it covers."""
    if shape_of(images) == shape:
        return images
    down = _shares(images.shape[1], shape.height)
    across = _shares(images.shape[2], shape.width)
    fitted = np.empty((len(images), *shape), np.uint8)
    at_once = max(1, _VALUES_AT_ONCE // math.prod(images.shape[1:]))
    for start in range(0, len(images), at_once):
        some = images[start : start + at_once].astype(np.float32)
        if some.shape[3] > shape.channels:
            some = some @ LUMA
        planes = down @ some.transpose(0, 3, 1, 2) @ across.T
        fitted[start : start + at_once] = np.rint(planes).transpose(0, 2, 3, 1)
    return fitted


def shrink(image: Array, side: int) -> Array:
    return np.asarray(fit(image[None], shape_of(image).within(side))[0])


def stack(images: Sequence[Array], shape: Shape) -> Array:
    stacked = np.empty((len(images), *shape), np.uint8)
    for index, image in enumerate(images):
        stacked[index] = fit(image[None], shape)[0]
    return stacked


def on_white(pixels: Array) -> Array:
    """Lay images whose last channel is their opacity on a white ground."""
    colour, opacity = pixels[..., :-1].astype(np.uint16), pixels[..., -1:].astype(np.uint16)
    return np.asarray((colour * opacity + 255 * (255 - opacity) + 127) // 255, np.uint8)


def turn(images: Array, degrees: float) -> Array:
    """Turn a stack of square images anticlockwise. Quarter turns lose nothing.

    Other angles interpolate, and fill the corners from the nearest edge.
    """
    if degrees % 90 == 0:
        return np.rot90(images, int(degrees // 90), (1, 2))
    last, angle = images.shape[1] - 1, math.radians(degrees)
    y, x = np.mgrid[: last + 1, : last + 1] - last / 2
    rows = np.clip(last / 2 + y * math.cos(angle) + x * math.sin(angle), 0, last)
    columns = np.clip(last / 2 + x * math.cos(angle) - y * math.sin(angle), 0, last)
    top, left = np.minimum(rows.astype(int), last - 1), np.minimum(columns.astype(int), last - 1)
    turned = np.zeros(images.shape, np.float32)
    for row, column in ((top, left), (top, left + 1), (top + 1, left), (top + 1, left + 1)):
        nearness = (1 - abs(rows - row)) * (1 - abs(columns - column))
        turned += images[:, row, column] * nearness[:, :, None].astype(np.float32)
    return np.rint(turned).astype(np.uint8)


def as_input(images: Array) -> Array:
    """What the model takes: channels first, and from 0 to 1."""
    return images.transpose(0, 3, 1, 2).astype(np.float32, order="C") / np.float32(255)


@lru_cache(maxsize=16)
def _shares(old: int, new: int) -> Array:
    """For each new pixel of a line, how much of it each old pixel covers."""
    edges = np.arange(new + 1)[:, None] * (old / new)
    pixels = np.arange(old)
    overlap = np.minimum(edges[1:], pixels + 1) - np.maximum(edges[:-1], pixels)
    return np.asarray(overlap.clip(0) * (new / old), np.float32)
