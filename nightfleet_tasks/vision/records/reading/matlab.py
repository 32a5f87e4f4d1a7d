"""The arrays of numbers in a MATLAB file of version 5 to 7.

SciPy's reader can crash the process on a damaged file, and unpacks without a limit.
"""

import struct
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np

from nightfleet_core.values import Arrays
from nightfleet_tasks.vision.records.reading.labelled_images import (
    MAX_ARRAY_BYTES,
    Unreadable,
    check_bytes,
)

_HEADER = 128
_VERSION_5 = b"\x00\x01IM"  # in little-endian order, which every current machine writes
_MATRIX, _COMPRESSED = 14, 15
_REAL_NUMBERS = range(6, 16)  # the classes from double to uint64
_CLASS_AND_COMPLEX = 0x08FF  # in a matrix's flags
_STORED_AS = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8"}
_STORED_AS |= {12: "i8", 13: "u8"}


def read_arrays(file: Path, names: Collection[str]) -> Arrays:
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
