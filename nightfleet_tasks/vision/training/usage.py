"""How a night of the vision task uses its model. An example is an image."""

import math

from nightfleet_core.footprint import Usage, offered
from nightfleet_core.values import Json
from nightfleet_tasks.vision.records.images import HELD_OUT_ONE_IN
from nightfleet_tasks.vision.settings import VisionSettings
from nightfleet_tasks.vision.training.dataset import BATCH, RECENT_IMAGES
from nightfleet_tasks.vision.training.terms import VisionTerms

_HELD_OUT = 1 / HELD_OUT_ONE_IN
_HELD_FEATURES = 16e6  # bytes at most; the others stay on disk


def typical_terms(settings: VisionSettings) -> VisionTerms:
    classes = tuple("0123456789")
    return VisionTerms(height=settings.side, width=settings.side, channels=3, classes=classes)


def usage(settings: VisionSettings, images: int | None, details: Json) -> Usage:
    images = min(images or settings.window, settings.window)
    terms = offered(VisionTerms, details, typical_terms(settings))
    batches = math.ceil(images * (1 - _HELD_OUT) / BATCH)
    colours = "grey" if terms.channels == 1 else "colour"
    kind = f"{colours} images of {terms.width} x {terms.height}"
    return Usage(
        basis=f"{images:,} {'photos' if settings.backbone else kind}",
        examples=images,
        steps=settings.epochs * batches,
        batch=images * (1 - _HELD_OUT) / batches,
        signature_steps=min(batches, RECENT_IMAGES // BATCH),
        record_bytes=images * (math.prod(terms.shape) + 300)
        + _HELD_FEATURES * bool(settings.backbone),
        preparing_work=5e9 + 2e6 * images,
    )
