"""MATLAB files as SVHN has them: `X` is (height, width, channels, images), and `y` the labels."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nightfleet_tasks.vision.records.reading.labelled_images import (
    Found,
    Split,
    Unreadable,
    check_count,
    paired,
    whole_numbers,
)
from nightfleet_tasks.vision.records.reading.matlab import read_arrays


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
    arrays = read_arrays(file, ("X", "y"))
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
