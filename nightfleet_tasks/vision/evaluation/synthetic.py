"""Synthetic images for the demo: noisy strokes that form simple signs."""

from pathlib import Path

import numpy as np

from nightfleet_core.seeds import Rng, rng_for
from nightfleet_core.values import Array

_SIDE = 16
_TRAIN, _TEST = 2400, 800

# Each stroke runs from (x, y) to (x, y). A turned sign looks like another sign, so devices that see
# the signs turned need a model of their own.
_SIGNS = {
    "bar": [(-4, 0, 4, 0)],
    "post": [(0, -4, 0, 4)],
    "rising": [(-3, 3, 3, -3)],
    "falling": [(-3, -3, 3, 3)],
    "roof": [(-4, 2, 0, -2), (0, -2, 4, 2)],
    "arrow": [(2, -4, -2, 0), (-2, 0, 2, 4)],
    "tee": [(-4, -3, 4, -3), (0, -3, 0, 4)],
    "cross": [(-4, 0, 4, 0), (0, -4, 0, 4)],
}


def write_synthetic(folder: Path, seed: int) -> Path:
    rng = rng_for(seed, "synthetic images")
    labels = rng.permutation(_TRAIN + _TEST) % len(_SIGNS)
    signs = [np.array(strokes, float) for strokes in _SIGNS.values()]
    images = np.stack([_draw(signs[label], rng) for label in labels])
    path = folder / "synthetic-signs.npz"
    np.savez(
        path,
        x_train=images[:_TRAIN],
        y_train=labels[:_TRAIN],
        x_test=images[_TRAIN:],
        y_test=labels[_TRAIN:],
        classes=np.array(list(_SIGNS)),
    )
    return path


def _draw(strokes: Array, rng: Rng) -> Array:
    """Points are complex numbers here, which makes the distance to a stroke short to write."""
    y, x = np.mgrid[:_SIDE, :_SIDE] - (_SIDE - 1) / 2
    points = x + 1j * y - complex(*rng.uniform(-1.5, 1.5, 2))
    ink = np.zeros((_SIDE, _SIDE))
    for start, end in (strokes + rng.normal(0, 0.5, strokes.shape)).view(complex):
        along = ((points - start) / (end - start)).real.clip(0, 1)
        ink = np.maximum(ink, np.exp(-(abs(points - start - along * (end - start)) ** 2) / 1.5))
    shades = 60 + rng.uniform(70, 180) * ink + rng.normal(0, 32, ink.shape)
    return np.asarray(shades.clip(0, 255), np.uint8)
