"""Makes a photo into what a backbone takes, as timm does: it resizes, and crops the middle."""

import math
from functools import lru_cache
from typing import Literal

import numpy as np
from pydantic import Field

from nightfleet_core.models.graphs import Layout
from nightfleet_core.values import Array, Value
from nightfleet_tasks.vision.records.pixels import LUMA, Shape


class Framing(Value):
    """How a backbone wants its photos framed, in timm's words."""

    crop_pct: float = Field(0.875, ge=0.25, le=2)  # the share of the resized photo that is kept
    crop_mode: Literal["center", "squash"] = "center"  # squash gives up the proportions
    interpolation: Literal["bicubic", "bilinear"] = "bicubic"


def input_shape(layout: Layout) -> Shape:
    channels, height, width = map(int, layout.inputs["images"].shape[1:])
    return Shape(height, width, channels)


def framed(photo: Array, layout: Layout) -> Array:
    """Bytes with the axes (height, width, channels), as the photo has them."""
    framing, shape = Framing(**layout.preparation), input_shape(layout)
    old, kept = photo.shape[:2], shape[:2]
    resized = [max(1, math.floor(side / framing.crop_pct)) for side in kept]
    if framing.crop_mode == "center":
        new, tight = max(zip(resized, old, strict=True), key=lambda pair: pair[0] / pair[1])
        resized = [new * side // tight for side in old]
    down, across = (
        _shares(*line, framing.interpolation == "bilinear")
        for line in zip(old, resized, kept, strict=True)
    )
    values = photo @ LUMA if photo.shape[2] > shape.channels else photo
    planes = down @ values.transpose(2, 0, 1).astype(np.float32, order="C") @ across.T
    return np.broadcast_to(np.rint(planes.clip(0, 255)).astype(np.uint8).transpose(1, 2, 0), shape)


@lru_cache(maxsize=8)
def _shares(old: int, new: int, kept: int, is_linear: bool) -> Array:
    """For the `kept` middle pixels of a resized line, how much each old pixel counts."""
    if new < kept:  # timm pads it with black
        before = (kept - new) // 2
        return np.pad(_shares(old, new, new, is_linear), [(before, kept - new - before), (0, 0)])
    middles = (np.arange(kept) + round((new - kept) / 2) + 0.5) * (old / new)
    far = abs(np.arange(old) + 0.5 - middles[:, None]) / max(1, old / new)
    if is_linear:
        shares = (1 - far).clip(0)
    else:  # Keys's cubic, as Pillow has it
        near, outer = (1.5 * far - 2.5) * far**2 + 1, ((2.5 - 0.5 * far) * far - 4) * far + 2
        shares = np.where(far < 1, near, np.where(far < 2, outer, 0))
    return np.asarray(shares / shares.sum(1, keepdims=True), np.float32)
