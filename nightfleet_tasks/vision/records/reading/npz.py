"""A NumPy archive of `x_train` and `y_train`, and optionally `x_test`, `y_test` and `classes`."""

import math
from collections.abc import Sequence
from pathlib import Path
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy

from nightfleet_core.values import Array
from nightfleet_tasks.vision.records.pixels import on_white
from nightfleet_tasks.vision.records.reading.labelled_images import (
    Found,
    Label,
    Unreadable,
    check_bytes,
    check_count,
    paired,
    whole_numbers,
)

# The first pair that an archive has is read. The later spellings are MedMNIST's and plain ones.
_TRAIN = (
    ("x_train", "y_train"),
    ("train_images", "train_labels"),
    ("x", "y"),
    ("images", "labels"),
)
_TEST = (("x_test", "y_test"), ("test_images", "test_labels"))
_NAMES = ("classes", "class_names", "label_names")
_CHANNELS = (1, 3, 4)
_ROUNDING = 1e-3
# Read as 0..16, pixels that end below this would lose most of their shades.
_LEAST_WHITE = 8
_IMAGES_AT_ONCE = 256


class _Pickled(Unreadable):
    pass


def read_npz(file: Path) -> Found:
    with ZipFile(file) as archive:
        members = {name.removesuffix(".npy").lower(): name for name in archive.namelist()}
        train, test = _pair(members, _TRAIN), _pair(members, _TEST)
        if train is None:
            raise Unreadable(
                f"it holds {', '.join(list(members)[:10]) or 'nothing'}, and no x_train. "
                "Save the images as x_train and their labels as y_train."
            )
        pairs = [train] if test is None else [train, test]
        images = [_with_channels_last(_array(archive, x), x) for x, _ in pairs]
        labels = [_as_labels(_array(archive, y), y) for _, y in pairs]
        if len({each.dtype.kind for each in labels}) > 1:
            raise Unreadable("one part's labels are text and the other's numbers. Make them alike.")
        names, notes = _names(archive, members, np.unique(np.concatenate(labels)))
    black, white = _range_of(images)
    if (black, white) != (0, 255):
        notes.append(f"Pixels are read from {black} for black to {white} for white.")
    parts = [paired(_as_bytes(x, black, white), y) for x, y in zip(images, labels, strict=True)]
    return Found("npz", parts[0], parts[1] if test else None, names, notes)


def _pair(members: dict[str, str], spellings: Sequence[tuple[str, str]]) -> tuple[str, str] | None:
    for x, y in spellings:
        if x in members and y in members:
            return members[x], members[y]
        if x in members or y in members:
            has, lacks = (x, y) if x in members else (y, x)
            raise Unreadable(f"it has {has} and no {lacks}. Save both.")
    return None


def _array(archive: ZipFile, member: str) -> Array:
    with archive.open(member) as stream:
        is_old = npy.read_magic(stream) == (1, 0)
        shape, _, kind = (npy.read_array_header_1_0 if is_old else npy.read_array_header_2_0)(
            stream
        )
        if kind.hasobject:
            raise _Pickled(
                f"{member} holds Python objects, and unpickling them could run code. "
                "Save it as a plain array of numbers or of text."
            )
        check_bytes(member, math.prod(max(1, length) for length in (*shape, kind.itemsize)))
        stream.seek(0)
        return npy.read_array(stream, allow_pickle=False)


def _with_channels_last(images: Array, name: str) -> Array:
    if images.dtype.kind not in "biuf":
        raise Unreadable(f"{name} holds {images.dtype}. Save its pixels as numbers.")
    if images.ndim == 2 and (side := math.isqrt(images.shape[1])) ** 2 == images.shape[1]:
        return images.reshape(len(images), side, side, 1)
    if images.ndim == 3:
        return images[..., None]
    if images.ndim == 4:
        first, last = images.shape[1], images.shape[3]
        if first in _CHANNELS and (last not in _CHANNELS or first < last == 4):
            return images.transpose(0, 2, 3, 1)
        if last in _CHANNELS:
            return images
    raise Unreadable(
        f"{name} has the shape {images.shape}. Save it as (images, height, width), with "
        "an axis of 1 or 3 channels before or after the last two if you wish."
    )


def _as_labels(labels: Array, name: str) -> Array:
    check_count(len(labels) if labels.ndim else 0)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim == 1 and labels.dtype.kind in "SU":
        return _as_text(labels)
    if (numbers := whole_numbers(labels)) is not None:
        if numbers.ndim == 1:
            return numbers
        if numbers.ndim == 2 and (numbers >= 0).all() and (numbers.sum(1) == 1).all():
            return np.asarray(numbers.argmax(1))
    raise Unreadable(
        f"{name}, of {labels.dtype} and the shape {labels.shape}, is not one class for each "
        "image. Save whole numbers, text or one-hot rows."
    )


def _as_text(array: Array) -> Array:
    return np.strings.decode(array, "utf-8") if array.dtype.kind == "S" else array


def _names(
    archive: ZipFile, members: dict[str, str], labels: Array
) -> tuple[dict[Label, str], list[str]]:
    member = next((members[name] for name in _NAMES if name in members), None)
    if member is None or labels.dtype.kind == "U" or not labels.size:
        return {}, []
    try:
        listed = _array(archive, member)
    except _Pickled:
        return {}, [f"{member} is pickled and was not read, so classes go by their numbers."]
    if listed.size > 2**16:
        raise Unreadable(f"{member} has {listed.size:,} entries. Give one name for each class.")
    names = [str(name) for name in _as_text(listed).ravel().tolist()]
    if len(names) == len(labels):
        return dict(zip(labels.tolist(), names, strict=True)), []
    if labels[0] >= 0 and labels[-1] < len(names):
        return dict(enumerate(names)), []
    raise Unreadable(
        f"{member} has {len(names)} names for {len(labels)} labels from {labels[0]} to "
        f"{labels[-1]}. Give one name for each label, in their order."
    )


def _range_of(parts: Sequence[Array]) -> tuple[int, int]:
    """The values of black and of white, which are the same for training and for testing."""
    filled = [images for images in parts if images.size]
    if not filled:
        return 0, 255
    lows, highs = ([float(end(images)) for images in filled] for end in (np.min, np.max))
    if not np.isfinite([*lows, *highs]).all():
        raise Unreadable("some of its pixels are not finite. Replace them.")
    if 0 < min(highs) <= 1 + _ROUNDING < 2 < max(highs):
        raise Unreadable("one part's pixels end at 1 and the other's do not. Scale them alike.")
    low, high = min(lows), max(highs)
    ranges = [(0, 1), (-1, 1)]
    if high >= _LEAST_WHITE:
        ranges += [(0, 16), (0, 255)] + [(0, 65535)] * (filled[0].dtype == np.uint16)
    for black, white in ranges:
        if black - _ROUNDING <= low and high <= white + _ROUNDING:
            return black, white
    raise Unreadable(
        f"its pixels run from {low:.4g} to {high:.4g}, so black and white are unclear. "
        "Scale them to 0..1 or 0..255."
    )


def _as_bytes(images: Array, black: int, white: int) -> Array:
    has_opacity = images.shape[3] == 4
    if images.dtype == np.uint8 and white == 255 and not has_opacity:
        return images
    converted = np.empty((*images.shape[:3], min(3, images.shape[3])), np.uint8)
    for start in range(0, len(images), _IMAGES_AT_ONCE):
        some = images[start : start + _IMAGES_AT_ONCE].astype(np.float32)
        some = np.rint((some - black) * (255 / (white - black))).astype(np.uint8)
        converted[start : start + _IMAGES_AT_ONCE] = on_white(some) if has_opacity else some
    return converted
