"""A folder of IDX files, gzipped or not: the format of MNIST and Fashion-MNIST."""

import gzip
import math
import re
import struct
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nightfleet_core.values import Array
from nightfleet_tasks.vision.records.reading.labelled_images import (
    Found,
    Split,
    Unreadable,
    check_bytes,
    paired,
)

_NAME = re.compile(r"(?!\.)(.*?)[-_.]?(images|labels)[-_.]idx\d[-_.]ubyte(?:\.gz)?", re.I)
_TEST = re.compile(r"t10k|test", re.I)
_OF_BYTES = b"\0\0\x08"
_BLOCK = 2**20


def is_idx(path: Path) -> bool:
    return bool(_NAME.fullmatch(path.name))


def read_idx(files: Sequence[Path]) -> Found:
    by_set: dict[str, dict[str, Path]] = {}
    # The unpacked copy of a file comes last, and wins.
    for file in sorted(files, reverse=True):
        if match := _NAME.fullmatch(file.name):
            by_set.setdefault(match[1], {})[match[2].lower()] = file
    tests = [name for name in by_set if _TEST.search(name)]
    trains = [name for name in by_set if name not in tests]
    if len(trains) > 1 or len(tests) > 1:
        raise Unreadable(
            f"it has IDX files of several sets: {', '.join(sorted(by_set))}. "
            "Give each set a folder of its own."
        )
    first, *others = (_part(by_set[name]) for name in trains + tests)
    return Found("IDX", first, others[0] if others else None)


def _part(files: dict[str, Path]) -> Split:
    for kind, other in (("images", "labels"), ("labels", "images")):
        if kind not in files:
            raise Unreadable(f"{files[other].name} has no file of {kind} beside it. Add that file.")
    images, labels = _array(files["images"]), _array(files["labels"])
    if images.ndim == 3:
        images = images[..., None]
    if images.ndim != 4 or images.shape[3] not in (1, 3) or labels.ndim != 1:
        raise Unreadable(
            f"{files['images'].name} has the shape {images.shape} and {files['labels'].name} "
            f"{labels.shape}. They must be (images, height, width) and (images,)."
        )
    return paired(images, labels)


def _array(file: Path) -> Array:
    # Browsers unpack a download and keep its name, so the first bytes decide.
    with file.open("rb") as start:
        is_packed = start.read(2) == b"\x1f\x8b"
    with gzip.open(file) if is_packed else file.open("rb") as stream:
        magic = stream.read(4)
        axes = magic[3] if len(magic) == 4 else 0
        lengths = stream.read(4 * axes)
        if magic[:3] != _OF_BYTES or not 1 <= axes <= 4 or len(lengths) != 4 * axes:
            raise Unreadable(f"{file.name} is not an IDX file of bytes. Download it again.")
        shape = struct.unpack(f">{axes}I", lengths)
        check_bytes(file.name, math.prod(max(1, length) for length in shape))
        size, data = math.prod(shape), bytearray()
        while len(data) <= size and (block := stream.read(_BLOCK)):
            data += block
    if len(data) != size:
        raise Unreadable(
            f"{file.name} is {'shorter' if len(data) < size else 'longer'} than the {size:,} "
            "bytes that its header states. Download it again."
        )
    return np.frombuffer(data, np.uint8).reshape(shape)
