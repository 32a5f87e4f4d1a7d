"""What a night of the vision task costs. An example is an image.

The factors are fitted to measurements, and benchmarks/pruning.py holds them against real agents.
"""

import math

from nightfleet_core.footprint import Footprint, offered
from nightfleet_core.models.pruning import kept_units
from nightfleet_core.values import Json
from nightfleet_tasks.vision.settings import VisionSettings
from nightfleet_tasks.vision.training.dataset import BATCH, RECENT_IMAGES
from nightfleet_tasks.vision.training.terms import VisionTerms

_HELD_OUT = 0.1
_KERNEL, _PADDED_BELOW = 5, 24  # as in model.py, which needs torch


def footprint(
    settings: VisionSettings, ratio: float, images: int | None, details: Json
) -> Footprint:
    images = min(images or settings.window, settings.window)
    typical = VisionTerms(
        height=settings.side, width=settings.side, channels=3, classes=("any",) * 10
    )
    terms = offered(VisionTerms, details, typical)
    first, second, dense = (kept_units(units, ratio) for units in settings.units)
    first_places, second_places, positions = _places(terms)

    kernels = _KERNEL**2 * terms.channels * first, _KERNEL**2 * first * second
    links = dense * (second * positions + len(terms.classes))
    weights = sum(kernels) + links + 2 * (first + second + dense) + len(terms.classes)
    products = first_places * kernels[0] + second_places * kernels[1] + links
    activations = first_places * first + second_places * second
    patches = first_places * _KERNEL**2 * terms.channels

    batches = math.ceil(images * (1 - _HELD_OUT) / BATCH)
    batch = images * (1 - _HELD_OUT) / batches
    step_work = 2.5e7 + batch * (6 * products + 650 * activations + 70 * patches)
    colours = "grey" if terms.channels == 1 else "colour"
    return Footprint(
        basis=f"{images:,} {colours} images of {terms.width} x {terms.height}",
        weights=weights,
        record_bytes=images * (math.prod(terms.shape) + 300),
        step_bytes=1.4e7 + batch * (30 * activations + 2 * patches),
        steps=settings.epochs * batches,
        step_work=step_work,
        preparing_work=5e9 + 2e6 * images,
        scoring_work=0.35 * step_work * images * _HELD_OUT / batch,
        answer_work=5e6 + 3.5 * products,
        signature_steps=min(batches, RECENT_IMAGES // BATCH),
    )


def _places(terms: VisionTerms) -> tuple[int, int, int]:
    """How many pixels each convolution gives, and how many are left for the dense layer."""
    lost = 0 if min(terms.height, terms.width) < _PADDED_BELOW else _KERNEL - 1
    first = [side - lost for side in (terms.height, terms.width)]
    second = [side // 2 - lost for side in first]
    return math.prod(first), math.prod(second), math.prod(side // 2 for side in second)
