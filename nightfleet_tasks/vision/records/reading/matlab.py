"""MATLAB files of version 5 to 7, as SVHN has them.

`X` is (height, width, channels, images), and `y` the labels.
SciPy's reader can crash the process on a damaged file, and unpacks without a limit.
"""

import struct
import zlib
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np

from nightfleet_core.values import Arrays
from nightfleet_tasks.vision.records.reading.labelled_images import (
    MAX_ARRAY_BYTES,
    Found,
    Split,
    Unreadable,
    check_bytes,
    check_count,
    paired,
    whole_numbers,
)

_HEADER = 128
_VERSION_5 = b"\x00\x01IM"  # in little-endian order, which every current machine writes
_MATRIX, _COMPRESSED = 14, 15
_REAL_NUMBERS = range(6, 16)  # the classes from double to uint64
_CLASS_AND_COMPLEX = 0x08FF  # in a matrix's flags
_STORED_AS = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8"}
_STORED_AS |= {12: "i8", 13: "u8"}


def is_mat(path: Path) -> bool:
    return path.suffix.lower() == ".mat"


def read_svhn(files: Sequence[Path]) -> Found:
    """In a folder, the names say which file is for training and which for testing."""
    trains = [file for file in files if len(files) == 1 or "train" in file.name.lower()]
    tests = [file for file in files if file not in trains and "test" in file.name.lower()]
    if len(trains) != 1 or len(tests) > 1:
        raise Unreadable(
            "its .mat files are not one for training and one for testing. "
            "Name them train_32x32.mat and test_32x32.mat, or give one file."
        )
    notes = [f"{file.name} was left out." for file in files if file not in trains + tests]
    parts = [_split(file) for file in trains + tests]
    labels = np.concatenate([part.labels for part in parts])
    if np.isin(labels, range(1, 11)).all() and 10 in labels:
        parts = [Split(part.images, part.labels % 10) for part in parts]
        notes.append("Label 10 is read as the digit 0, as SVHN means it.")
    return Found("SVHN", parts[0], parts[1] if tests else None, notes=notes)


def _split(file: Path) -> Split:
    arrays = _read_arrays(file, ("X", "y"))
    if len(arrays) < 2 or arrays["X"].dtype != np.uint8:
        raise Unreadable(
            f"{file.name} lacks an X of bytes or a y of numbers. Of SVHN, take the cropped digits."
        )
    check_count(arrays["y"].size)
    images, labels = arrays["X"], whole_numbers(arrays["y"].ravel())
    if images.ndim != 4 or images.shape[2] not in (1, 3) or labels is None:
        raise Unreadable(
            f"in {file.name}, X has the shape {images.shape}. It must be (height, width, 1 or 3, "
            "images), with a whole number in y for each image."
        )
    return paired(images.transpose(3, 0, 1, 2), labels)


def _read_arrays(file: Path, names: Collection[str]) -> Arrays:
    """A variable that is missing, or holds anything but real numbers, is not in the result."""
    check_bytes(file.name, file.stat().st_size)
    data = memoryview(file.read_bytes())
    if data[_HEADER - 4 : _HEADER] != _VERSION_5:
        raise Unreadable(f"{file.name} is no MATLAB file of version 5 to 7. Save it with -v7.")
    arrays = {}
    for matrix in _matrices(data[_HEADER:]):
        parts = _elements(matrix)
        if int.from_bytes(next(parts)[1][:4], "little") & _CLASS_AND_COMPLEX in _REAL_NUMBERS:
            (_, shape), (_, name), (kind, values) = parts
            if (text := str(name, "latin-1")) in names:
                flat = np.frombuffer(values, f"<{_STORED_AS[kind]}")
                arrays[text] = flat.reshape(np.frombuffer(shape, "<u4").tolist(), order="F")
    return arrays


def _matrices(data: memoryview) -> Iterator[memoryview]:
    left = MAX_ARRAY_BYTES
    for kind, content in _elements(data):
        if kind == _COMPRESSED:
            _, size = struct.unpack("<II", zlib.decompressobj().decompress(content, 8))
            left -= size
            check_bytes("its arrays", MAX_ARRAY_BYTES - left)
            unpacker = zlib.decompressobj()
            unpacked = unpacker.decompress(content, 8 + size + 8)
            if not unpacker.eof:  # so its checksum has not been compared
                raise ValueError("an array does not end where its header says")
            kind, content = next(_elements(memoryview(unpacked)))
        if kind == _MATRIX and content:
            yield content


def _elements(data: memoryview) -> Iterator[tuple[int, memoryview]]:
    at = 0
    while at < len(data):
        kind, size = struct.unpack_from("<II", data, at)
        if short := kind >> 16:  # up to four bytes stand in the tag itself
            yield kind & 0xFFFF, data[at + 4 : at + 4 + short]
            size = 0
        elif not kind or at + 8 + size > len(data):
            raise ValueError("it ends within an array")
        else:
            yield kind, data[at + 8 : at + 8 + size]
        at += 8 + size + (0 if kind == _COMPRESSED else -size % 8)
