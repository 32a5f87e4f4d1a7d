"""Writes small sets of images in each format."""

import gzip
import io
import struct

import numpy as np
from PIL import Image

from nightfleet_tasks.vision.records.reading.source import open_images


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def read(path):
    """The classes, and for each part its images and the name of each one's class."""
    with open_images(path) as found:
        names = list(found.classes)
        parts = [
            (list(part.images), [names[place] for place in found.places(part)])
            for part in (found.train, found.test)
            if part is not None
        ]
        return found, *parts


def npz(folder, name="set.npz", **arrays):
    np.savez(folder / name, **arrays)
    return folder / name


def idx(path, array):
    data = bytes([0, 0, 8, array.ndim]) + struct.pack(f">{array.ndim}I", *array.shape)
    data += array.astype(np.uint8).tobytes()
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)


def photo(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(path, **options)
    return path


def png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


def cifar_rows(images, *labels):
    planes = images.transpose(0, 3, 1, 2).reshape(len(images), -1)
    return np.column_stack([*labels, planes]).astype(np.uint8).tobytes()


def python2_batch(images, labels):
    """As Python 2 pickled CIFAR: its strings are bytes, which Python 3 cannot write."""

    def text(data):
        return b"T" + struct.pack("<I", len(data)) + data

    def small(*numbers):
        return b"".join(b"M" + struct.pack("<H", number) for number in numbers)

    kind = b"cnumpy\ndtype\n" + text(b"u1") + b"K\0K\1\x87R(K\3" + text(b"|") + b"NNN"
    kind += b"J\xff\xff\xff\xffJ\xff\xff\xff\xffK\0tb"
    array = b"cnumpy.core.multiarray\n_reconstruct\nq\2cnumpy\nndarray\nK\0\x85" + text(b"b")
    array += b"\x87R(K\1" + small(len(images), 3072) + b"\x86" + kind + b"\x89"
    array += text(images.transpose(0, 3, 1, 2).tobytes()) + b"tb"
    return (
        b"\x80\2}q\1(" + text(b"data") + array + text(b"labels") + b"](" + small(*labels) + b"eu."
    )
