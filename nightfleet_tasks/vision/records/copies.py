"""The copy of an image that a backbone reads: a JPEG file, or compressed pixels."""

import hashlib
import importlib
import io
import math
import struct
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from nightfleet_core.compression import compress_numbers, decompress
from nightfleet_core.errors import Refusal
from nightfleet_core.values import Array
from nightfleet_tasks.vision.records.pixels import MAX_SIDE, fit, shape_of, shrink, turn

_JPEG = b"\xff\xd8"
_SHAPE = struct.Struct(">3H")  # before compressed pixels, which need no Pillow
_DAMAGED = "One of its stored images is damaged. Check the disk."


class Kept(NamedTuple):
    """What a device keeps of an image."""

    small: Array
    large: bytes | None  # None if the small copy is the whole image

    @classmethod
    def of(cls, image: Array) -> "Kept":
        small, shape = shrink(image, MAX_SIDE), shape_of(image)
        if max(shape[:2]) <= MAX_SIDE:
            return cls(small, None)
        return cls(small, packed(fit(image[None], shape.large())[0]))


@dataclass(frozen=True)
class Copy:
    """An image's best copy, which is read only when its features are missing."""

    key: int
    read: Callable[[], bytes | None]  # None once the image has been taken back
    degrees: float | None = None  # by which a simulation turns its middle square

    @classmethod
    def of(cls, kept: Kept) -> "Copy":
        data = kept.large or packed(kept.small)
        return cls(_hash_of(data), partial(bytes, data))

    def turned(self, degrees: float) -> "Copy":
        return replace(self, key=_hash_of(b"%d %r" % (self.key, degrees)), degrees=degrees)

    def pixels(self) -> Array | None:
        if (data := self.read()) is None:
            return None
        pixels = _unpacked(data)
        if self.degrees is None:
            return pixels
        side = min(pixels.shape[:2])
        top, left = ((length - side) // 2 for length in pixels.shape[:2])
        return np.asarray(turn(pixels[None, top : top + side, left : left + side], self.degrees)[0])


def is_jpeg(data: bytes) -> bool:
    return data.startswith(_JPEG)


def packed(pixels: Array) -> bytes:
    return _SHAPE.pack(*pixels.shape) + compress_numbers(pixels.tobytes())


def _unpacked(data: bytes) -> Array:
    if is_jpeg(data):
        require_pillow()
        from PIL import Image

        try:
            with Image.open(io.BytesIO(data), formats=["JPEG"]) as image:
                return np.atleast_3d(np.asarray(image))
        except OSError as error:
            raise Refusal(_DAMAGED) from error
    shape = _SHAPE.unpack_from(data)
    if (pixels := decompress(data[_SHAPE.size :], math.prod(shape))) is None:
        raise Refusal(_DAMAGED)
    return np.frombuffer(pixels, np.uint8).reshape(shape)


def require_pillow() -> None:
    """The plain install leaves it out, to stay small."""
    try:
        importlib.import_module("PIL")
    except ImportError as error:
        raise Refusal(
            "Reading image files needs the extra `vision`, which this install lacks. "
            'In the source folder, run: pip install ".[vision]"'
        ) from error


def _hash_of(data: bytes) -> int:
    return int.from_bytes(hashlib.sha256(data).digest()[:8], signed=True)
