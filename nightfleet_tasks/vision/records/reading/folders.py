"""Class folders: a folder of image files for each class, with or without train/ and test/ above."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nightfleet_core.values import Array
from nightfleet_tasks.vision.records.copies import Kept
from nightfleet_tasks.vision.records.reading.labelled_images import (
    MAX_IMAGES,
    Found,
    Split,
    Unreadable,
    check_count,
    class_name,
)
from nightfleet_tasks.vision.records.reading.photos import SUFFIXES, decode, keep

MAX_ENTRIES = 4 * MAX_IMAGES  # files and folders of any kind

TRAIN = ("train", "training")
_AROUND_TRAIN = re.compile(r"(.*?)train(?:ing)?(.*)")
_TEST = ("test", "testing", "val", "valid", "validation")  # the first that has images is taken
_SYSTEM = ("__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini")


def is_visible(name: str) -> bool:
    return not name.startswith(".") and name not in _SYSTEM


def is_photo(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def read_class_folders(root: Path) -> Found:
    walk = _Walk(root)
    parts = {folder.name.lower(): folder for folder in walk.folders_in(root)}
    if not (names := _names_of_parts(parts)):
        walk = _Walk(root)
        return Found("class folders", walk.part(root), notes=walk.notes())
    train, test = walk.part(parts.pop(names[0])), None
    for name in names[1:]:
        if test is None and len((part := walk.part(parts.pop(name))).labels):
            test = part
    left_out = [f"The folder {folder.name} was left out." for folder in parts.values()]
    return Found("class folders", train, test, notes=[*left_out[:5], *walk.notes()])


def read_one_photo(file: Path, label: str) -> Found:
    if not file.is_file():
        raise Unreadable("--label is for one photo, and this is no file. Leave it out.")
    labels = np.array([class_name(label)], object)
    return Found("one photo", _SplitOfPhotos(_Photos(file.parent, [file.name]), labels))


def _names_of_parts(folders: Mapping[str, Path]) -> list[str]:
    """The folder for training, and then those for testing. Nothing if the folders are classes.

    A name such as `training_set` needs its twin, and a `train` of images beside a `bus` is a class.
    """
    for name in sorted(folders, key=len):
        if around := _AROUND_TRAIN.fullmatch(name):
            tests = [twin for word in _TEST if (twin := word.join(around.groups())) in folders]
            if tests or (name in TRAIN and (len(folders) == 1 or _has_folders(folders[name]))):
                return [name, *tests]
    return []


def _has_folders(folder: Path) -> bool:
    return any(is_visible(entry.name) and entry.is_dir() for entry in folder.iterdir())


@dataclass(frozen=True)
class _Photos:
    """Decoded one at a time, so that an import of any size needs little memory."""

    root: Path
    files: Sequence[str]

    def __iter__(self) -> Iterator[Array]:
        return (decode(self.root / file, file) for file in self.files)


class _SplitOfPhotos(Split):
    images: _Photos

    def kept(self) -> Iterator[Kept]:
        return (keep(self.images.root / file, file) for file in self.images.files)


class _Walk:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._entries = 0
        self._others: Counter[str] = Counter()  # files that are no images, by suffix
        self._unlabelled = 0

    def part(self, folder: Path) -> Split:
        """In the order of the folders' names and then the files', by code point."""
        files: list[str] = []
        labels: list[str] = []
        for each in self.folders_in(folder):
            if found := sorted(self._photos_under(each)):
                files += found
                labels += [class_name(each.name)] * len(found)
                check_count(len(files))
        return _SplitOfPhotos(_Photos(self._root, files), np.array(labels, object))

    def folders_in(self, folder: Path) -> list[Path]:
        entries = [Path(entry) for entry in self._entries_in(folder)]
        self._unlabelled += sum(is_photo(entry) and entry.is_file() for entry in entries)
        return sorted((entry for entry in entries if entry.is_dir()), key=lambda path: path.name)

    def notes(self) -> list[str]:
        notes = []
        if self._unlabelled:
            notes.append(f"Images in no class folder were left out: {self._unlabelled:,}.")
        if self._others:
            kinds = ", ".join(f"{count:,} {kind}" for kind, count in self._others.most_common(5))
            notes.append(f"Files of other kinds were left out: {kinds}.")
        return notes

    def _photos_under(self, top: Path) -> Iterator[str]:
        """Within a class, links to folders are not followed: they could form a ring."""
        folders = [top]
        while folders:
            for entry in self._entries_in(folders.pop()):
                path = Path(entry)
                if entry.is_dir(follow_symlinks=False):
                    folders.append(path)
                elif is_photo(path) and entry.is_file():
                    yield path.relative_to(self._root).as_posix()
                else:
                    self._others[path.suffix.lower() or "without a suffix"] += 1

    def _entries_in(self, folder: Path) -> Iterator[os.DirEntry[str]]:
        with os.scandir(folder) as entries:
            for entry in entries:
                self._entries += 1
                if self._entries > MAX_ENTRIES:
                    raise Unreadable(f"it has more than {MAX_ENTRIES:,} files. Check the path.")
                if is_visible(entry.name):
                    yield entry
