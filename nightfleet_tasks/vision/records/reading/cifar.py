"""CIFAR-10 and CIFAR-100: the binary and the python version, as a folder or as its .tar.gz."""

import gzip
import io
import re
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import cast

import numpy as np

from nightfleet_core.values import Array
from nightfleet_tasks.vision.records.reading.labelled_images import (
    Found,
    Label,
    Split,
    Unreadable,
    paired,
)
from nightfleet_tasks.vision.records.reading.pickles import entries

MAX_CIFAR_BYTES = 512 * 2**20  # once unpacked; the published sets have 185 MB
MAX_MEMBERS = 1000

_PIXELS = 3 * 32 * 32
_BATCH = re.compile(r"(data_batch_\d+|test_batch|train|test)(\.bin)?")
_NAMES = ("batches.meta.txt", "fine_label_names.txt", "batches.meta", "meta")
_TOO_LARGE = (
    f"it has more than {MAX_CIFAR_BYTES // 2**20} MiB or {MAX_MEMBERS:,} files, so it is not "
    "CIFAR. If it is an archive of other images, unpack it."
)


def is_cifar(path: Path) -> bool:
    return bool(_BATCH.fullmatch(path.name))


def read_cifar_files(files: Iterable[Path]) -> Found:
    wanted = [file for file in files if _is_wanted(file.name)]
    if len(wanted) > MAX_MEMBERS or sum(file.stat().st_size for file in wanted) > MAX_CIFAR_BYTES:
        raise Unreadable(_TOO_LARGE)
    return _read((file.name, file.read_bytes()) for file in wanted)


def read_cifar_archive(file: Path) -> Found:
    """Nothing is extracted, so a member's path cannot lead anywhere."""
    with _Limited(file) as stream, tarfile.open(fileobj=stream, mode="r|") as archive:
        return _read(_members(archive))


class _Limited(gzip.GzipFile):
    def read(self, size: int | None = -1) -> bytes:
        if self.tell() > MAX_CIFAR_BYTES:
            raise Unreadable(_TOO_LARGE)
        return super().read(cast(int, size))


def _members(archive: tarfile.TarFile) -> Iterator[tuple[str, bytes]]:
    for count, member in enumerate(archive, 1):
        if count > MAX_MEMBERS or member.size > MAX_CIFAR_BYTES:
            raise Unreadable(_TOO_LARGE)
        name = PurePosixPath(member.name).name
        if member.isfile() and not member.issparse() and _is_wanted(name):
            yield name, cast(io.BufferedReader, archive.extractfile(member)).read()


def _is_wanted(name: str) -> bool:
    return bool(_BATCH.fullmatch(name)) or name in _NAMES


def _read(files: Iterable[tuple[str, bytes]]) -> Found:
    names: dict[Label, str] = {}
    batches: dict[str, tuple[Array, Array]] = {}
    for name, data in files:
        if name in _NAMES:
            names = dict(enumerate(_class_names(name, data)))
        else:
            read = _binary_batch if name.endswith(".bin") else _python_batch
            batches[name.removesuffix(".bin")] = read(name, data)
    train = [batches[name] for name in sorted(batches) if not name.startswith("test")]
    test = [batches[name] for name in sorted(batches) if name.startswith("test")]
    if not train:
        raise Unreadable(
            "it holds no CIFAR batch to train on, such as data_batch_1.bin or train.bin. "
            "If it is an archive of other images, unpack it."
        )
    classes = len(names) or (100 if "train" in batches else 10)
    if any(((labels < 0) | (labels >= classes)).any() for _, labels in batches.values()):
        raise Unreadable(f"a label is not one of its {classes} classes. Download it again.")
    return Found("CIFAR", _joined(train), _joined(test) if test else None, names)


def _joined(batches: list[tuple[Array, Array]]) -> Split:
    planes = np.concatenate([planes for planes, _ in batches]).reshape(-1, 3, 32, 32)
    return paired(planes.transpose(0, 2, 3, 1), np.concatenate([labels for _, labels in batches]))


def _binary_batch(name: str, data: bytes) -> tuple[Array, Array]:
    """A row is the label and three planes. CIFAR-100 has a coarse label in front."""
    labels = 2 if name in ("train.bin", "test.bin") else 1
    if len(data) % (labels + _PIXELS):
        raise Unreadable(f"{name} ends within an image. Download it again.")
    rows = np.frombuffer(data, np.uint8).reshape(-1, labels + _PIXELS)
    return rows[:, labels:], rows[:, labels - 1].astype(np.int64)


def _python_batch(name: str, data: bytes) -> tuple[Array, Array]:
    batch = entries(name, data)
    labels, pixels = batch.get("fine_labels", batch.get("labels")), batch.get("data")
    if not (
        isinstance(labels, list)
        and all(isinstance(label, int) and 0 <= label < 256 for label in labels)
        and isinstance(pixels, np.ndarray)
        and pixels.shape == (len(labels), _PIXELS)
    ):
        raise Unreadable(f"{name} is not a CIFAR batch. Use the binary version of the set.")
    return pixels, np.array(labels, np.int64)


def _class_names(name: str, data: bytes) -> list[str]:
    if name.endswith(".txt"):
        return [line for line in data[: 2**20].decode().splitlines() if line.strip()]
    meta = entries(name, data)
    names = meta.get("fine_label_names", meta.get("label_names"))
    if not isinstance(names, list) or not all(isinstance(each, str) for each in names):
        raise Unreadable(f"{name} does not list the classes. Use the binary version of the set.")
    return names
