"""What every reader gives, and the limits that all of them keep."""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from nightfleet_core.values import Array
from nightfleet_tasks.vision.records.copies import Kept
from nightfleet_tasks.vision.records.images import MAX_CLASS_NAME, MAX_CLASSES, in_natural_order

MAX_IMAGES = 1_000_000
MAX_ARRAY_BYTES = 2 * 2**30  # once unpacked
MAX_ARRAY_SIDE = 4096
MAX_PIXELS = 16_800_000  # of an image file as it is decoded, at four bytes each

Label = int | str


class Unreadable(Exception):
    """What is wrong with a file, and the fix. Whoever opened the file adds its name."""


@dataclass(frozen=True)
class Split:
    """The images for training, or for testing."""

    images: Iterable[Array]  # bytes with the axes (height, width, channel), which may differ
    labels: Array  # whole numbers or text, as they were read

    def kept(self) -> Iterator[Kept]:
        return map(Kept.of, self.images)


@dataclass(frozen=True)
class Found:
    """The labelled images that a reader found in a file or folder."""

    format: str
    train: Split
    test: Split | None = None
    names: Mapping[Label, str] = field(default_factory=dict)  # where labels do not speak for it
    notes: Sequence[str] = ()

    @cached_property
    def classes(self) -> dict[str, Label]:
        """The name of each class with its label, in the order of the labels."""
        parts = [self.train] if self.test is None else [self.train, self.test]
        labels = {
            *self.names,
            *(each for part in parts for each in part.labels.tolist()),
        }
        if len(labels) > MAX_CLASSES:
            raise Unreadable(
                f"it has {len(labels):,} classes, and the limit is {MAX_CLASSES:,}. "
                "Check that the labels are classes, and not numbers of images."
            )
        if all(isinstance(label, int) for label in labels):
            ordered: Sequence[Label] = sorted(labels)
        else:
            ordered = in_natural_order(map(str, labels))
        classes: dict[str, Label] = {}
        for label in ordered:
            name = class_name(self.names.get(label, str(label)))
            if classes.setdefault(name, label) != label:
                raise Unreadable(f'two of its classes are called "{name}". Rename one.')
        return classes

    def places(self, part: Split) -> Array:
        """For each image, the place of its class in `classes`."""
        places = {label: place for place, label in enumerate(self.classes.values())}
        return np.array([places[label] for label in part.labels.tolist()], int)

    def labelled(self, part: Split) -> Iterator[tuple[Kept, int]]:
        return zip(part.kept(), self.places(part).tolist(), strict=True)


def paired(images: Array, labels: Array) -> Split:
    if len(images) != len(labels):
        raise Unreadable(
            f"it has {len(images):,} images for {len(labels):,} labels. Give each image one label."
        )
    check_count(len(images))
    height, width = images.shape[1:3]
    if not (0 < height <= MAX_ARRAY_SIDE and 0 < width <= MAX_ARRAY_SIDE):
        raise Unreadable(
            f"its images are {width:,} x {height:,}. Give 1 to {MAX_ARRAY_SIDE:,} pixels a side."
        )
    return Split(images, labels)


def whole_numbers(labels: Array) -> Array | None:
    """None if a label is anything else."""
    if labels.dtype.kind not in "biuf":
        return None
    numbers = labels.astype(np.float64)
    is_whole = (abs(numbers) < 2**53) & (numbers == np.rint(numbers))
    return labels.astype(np.int64) if is_whole.all() else None


def class_name(text: str) -> str:
    # macOS decomposes accents in the names of folders, and its devices must agree with the rest.
    name = unicodedata.normalize("NFC", text).strip()
    if not 0 < len(name) <= MAX_CLASS_NAME or not name.replace("\u3000", " ").isprintable():
        raise Unreadable(
            f"{text[:80]!r} cannot name a class. Use 1 to {MAX_CLASS_NAME} printable characters."
        )
    return name


def check_count(images: int) -> None:
    if images > MAX_IMAGES:
        raise Unreadable(f"it has more than {MAX_IMAGES:,} images, which is the limit. Split it.")


def check_bytes(what: str, size: int) -> None:
    """Called with the size that a header states, before anything is unpacked."""
    if size > MAX_ARRAY_BYTES:
        raise Unreadable(
            f"{what} would take {size / 2**30:,.1f} GiB, and the limit is "
            f"{MAX_ARRAY_BYTES // 2**30} GiB. Split it, or give smaller images."
        )
