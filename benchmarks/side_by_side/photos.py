"""The photos of a camera night, dealt so that both sides train on the same ones in full batches."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from nightfleet_tasks.vision.records.images import Images
from nightfleet_tasks.vision.records.pixels import shrink
from nightfleet_tasks.vision.records.reading.photos import SUFFIXES, read_photo
from nightfleet_tasks.vision.settings import VisionSettings

_SYNTHETIC = {"train": 1200, "test": 120}
_SYNTHETIC_CLASSES = 6


@dataclass(frozen=True)
class Hand:
    """Some photos of one device. Flower scores nothing, so it gets only those that train."""

    training: list[Path]
    held_out: list[Path]

    def copy_to(self, folder: Path) -> list[Path]:
        for photo in (*self.training, *self.held_out):
            (folder / photo.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(photo, folder / photo.parent.name)
        return [folder]


def shuffled(folder: Path) -> list[Path]:
    """The photos in a folder of class folders."""
    found = sorted(each for each in folder.glob("*/*") if each.suffix.lower() in SUFFIXES)
    if not found:
        raise SystemExit(f"There are no photos in class folders under {folder}.")
    return [found[row] for row in np.random.default_rng(0).permutation(len(found))]


def deal(pile: Iterator[Path], training: int) -> Hand:
    """So many photos to train on, and those among them that an agent holds out."""
    hand = Hand([], [])
    for photo in pile:
        small = shrink(read_photo(photo.read_bytes()), VisionSettings().side)
        [is_held_out] = Images(small[None], np.zeros(1)).held_out
        (hand.held_out if is_held_out else hand.training).append(photo)
        if len(hand.training) == training:
            return hand
    raise SystemExit("There are too few training photos for a camera night.")


def accuracy(said: Sequence[str], photos: Sequence[Path]) -> float:
    return 100 * np.mean(
        [name == each.parent.name for name, each in zip(said, photos, strict=True)]
    )


def write_synthetic(folder: Path) -> Path:
    """Noisy stripes of 320 x 240, whose slope is the class."""
    rng, (y, x) = np.random.default_rng(0), np.mgrid[:240, :320].astype(np.float32)
    for part, count in _SYNTHETIC.items():
        for number in range(count):
            label = number % _SYNTHETIC_CLASSES
            angle = np.pi * (label + rng.normal(0, 0.25)) / _SYNTHETIC_CLASSES
            waves = np.sin((x * np.cos(angle) + y * np.sin(angle)) / rng.uniform(2, 8))
            pixels = (
                110
                + waves[..., None] * rng.uniform(20, 80, 3)
                + rng.integers(40, size=(240, 320, 1))
            )
            file = folder / part / f"synthetic-{label}" / f"{number}.jpg"
            file.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.astype(np.uint8)).save(file)
    return folder
