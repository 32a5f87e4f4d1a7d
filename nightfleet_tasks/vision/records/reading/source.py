"""Tells the formats apart."""

import struct
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tokenize import TokenError

from nightfleet_core.errors import Refusal
from nightfleet_tasks.vision.records.reading.cifar import (
    is_cifar,
    read_cifar_archive,
    read_cifar_files,
)
from nightfleet_tasks.vision.records.reading.folders import (
    TRAIN,
    is_photo,
    is_visible,
    read_class_folders,
    read_one_photo,
)
from nightfleet_tasks.vision.records.reading.idx import is_idx, read_idx
from nightfleet_tasks.vision.records.reading.labelled_images import Found, Unreadable
from nightfleet_tasks.vision.records.reading.matlab import is_mat, read_svhn
from nightfleet_tasks.vision.records.reading.npz import read_npz

_FORMATS = (
    "Give a folder with a folder of images for each class, a folder of IDX files, an .npz, "
    "SVHN's .mat files, or CIFAR's folder or .tar.gz."
)
# How the standard library and NumPy report a file that is not what it claims to be.
_DAMAGE = (
    *(EOFError, KeyError, OSError, RuntimeError, SyntaxError, TokenError, ValueError),
    *(struct.error, tarfile.TarError, zipfile.BadZipFile, zlib.error),
)


@contextmanager
def open_images(path: Path, label: str | None = None) -> Iterator[Found]:
    """Photos are decoded as they are used, so a refusal may come from within the block."""
    try:
        found = _read(path) if label is None else read_one_photo(path, label)
        if not len(found.train.labels):
            raise Unreadable(" ".join(["it holds no labelled images.", *found.notes, _FORMATS]))
        yield found
    except Unreadable as fault:
        raise Refusal(f"Cannot read {path}: {fault}") from fault


def _read(path: Path) -> Found:
    try:
        if path.is_dir():
            return _read_folder(path)
        if path.is_file():
            return _read_file(path)
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.filename:
            raise  # such as a missing permission, which the command explains
        raise Unreadable(f"it is damaged ({str(error)[:200]}). Copy it again.") from error
    raise Unreadable("there is no such file or folder. Check the path.")


def _read_file(file: Path) -> Found:
    with file.open("rb") as stream:
        start = stream.read(6)
    if is_idx(file) or is_cifar(file):
        raise Unreadable("it is one file of a set. Give the folder that holds it.")
    if is_photo(file) or start.startswith((b"\x89PNG", b"\xff\xd8\xff")):
        raise Unreadable(
            "one image has no class. Give it one with --label, or put it in photos/CLASS/ and give "
            "photos."
        )
    if is_mat(file):
        return read_svhn([file])
    if start.startswith(b"PK"):
        return read_npz(file)
    if start.startswith(b"\x1f\x8b"):
        return read_cifar_archive(file)
    raise Unreadable(f"it is {'no set of images' if start else 'empty'}. {_FORMATS}")


def _read_folder(folder: Path, may_be_wrapped: bool = True) -> Found:
    entries = _visible(folder)
    files = [entry for entry in entries if entry.is_file()]
    if any(map(is_idx, files)):
        return read_idx(files)
    if any(map(is_cifar, files)):
        return read_cifar_files(files)
    folders = [entry for entry in entries if entry.is_dir()]
    if len(folders) == 1 and may_be_wrapped and _holds_a_set(folders[0]):
        found = _read_folder(folders[0], may_be_wrapped=False)
        return replace(found, notes=[f"The set is read from {folders[0].name}/.", *found.notes])
    if not folders:
        if mats := [file for file in files if is_mat(file)]:
            return read_svhn(mats)
        archives = [file.name for file in files if file.name.endswith((".npz", ".tar.gz", ".tgz"))]
        if len(archives) > 1:
            raise Unreadable(f"it holds several sets: {', '.join(archives[:5])}. Give one of them.")
        if archives:
            return _read_file(folder / archives[0])
    return read_class_folders(folder)


def _holds_a_set(only_folder: Path) -> bool:
    """Unpacking leaves a folder around a set. One with images in it is a device's only class."""
    inside = _visible(only_folder)
    return only_folder.name.lower() not in TRAIN and not any(map(is_photo, inside))


def _visible(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if is_visible(entry.name))
