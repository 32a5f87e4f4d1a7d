"""Labelled images in memory, and the rule for which of them are held out."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from nightfleet_core.values import Array

MAX_CLASSES = 1000
MAX_CLASS_NAME = 200
HELD_OUT_ONE_IN = 10


@dataclass(frozen=True)
class Images:
    """Images of one shape, with their labels."""

    pixels: Array  # bytes, with the axes (image, height, width, channel)
    labels: Array  # for each image, a place in the classes of its `Records`
    copies: Array | None = None  # for a backbone: each image's `Copy`

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Array) -> "Images":
        copies = None if self.copies is None else self.copies[rows]
        return Images(self.pixels[rows], self.labels[rows], copies)

    @classmethod
    def joined(cls, parts: Sequence["Images"]) -> "Images":
        columns = zip(*((each.pixels, each.labels, each.copies) for each in parts), strict=True)
        return cls(*(np.concatenate(each) for each in columns if each[0] is not None))

    @cached_property
    def keys(self) -> Array:
        return np.array([key_of(image) for image in self.pixels], np.int64)

    @property
    def held_out(self) -> Array:
        """A flag for each image. Its pixels decide, so it is the same on any night and device."""
        return np.asarray(self.keys % HELD_OUT_ONE_IN == 0)


@dataclass(frozen=True)
class Records:
    """A device's labelled images, with the names of their classes."""

    classes: tuple[str, ...]
    images: Images  # oldest first
    too_small: int = field(default=0, kw_only=True)  # photos that a backbone has to leave out


def key_of(image: Array) -> int:
    """What an image is known by: 64 bits of a hash of its shape and pixels."""
    digest = hashlib.blake2b(bytes(image.shape) + image.tobytes(), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


def in_natural_order(names: Iterable[str]) -> list[str]:
    """Each name once, with 9 before 10."""

    def key(name: str) -> tuple[list[int | str], str]:
        parts = re.split(r"([0-9]+)", name)
        return [int(part) if index % 2 else part for index, part in enumerate(parts)], name

    return sorted(set(names), key=key)
