"""One device's images for one night. They stay bytes, and become floats a batch at a time."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from nightfleet_core.errors import Refusal
from nightfleet_core.models.graphs import Layout
from nightfleet_core.seeds import Rng
from nightfleet_core.task import EXAMPLE_KEYS, TOO_FEW_FEATURES, Dataset, Keyed
from nightfleet_core.values import Array, Arrays, Json
from nightfleet_tasks.vision.records.framing import framed
from nightfleet_tasks.vision.records.images import Records
from nightfleet_tasks.vision.records.pixels import as_input, fit
from nightfleet_tasks.vision.settings import VisionSettings
from nightfleet_tasks.vision.training.terms import MIN_TRAINING_IMAGES, VisionTerms

BATCH = 32
RECENT_IMAGES = 512

_TINY = 1e-7  # keeps the loss of a sure mistake finite


class VisionDataset(Dataset):
    """One device's images for one night."""

    def __init__(self, records: Records, terms: VisionTerms, settings: VisionSettings) -> None:
        images = records.images
        self._inputs: Callable[[Array], Arrays]
        if images.copies is None:
            pixels = fit(images.pixels, terms.shape)
            self._inputs = lambda rows: {"images": as_input(pixels[rows])}
        else:
            keys = np.array([copy.key for copy in images.copies], np.int64)
            self._inputs = lambda rows: {EXAMPLE_KEYS: keys[rows]}
        self._labels = terms.places_of(records.classes)[images.labels]
        self._classes, self._settings = len(terms.classes), settings
        # A class that was ingested after the night's survey waits for the next night.
        known = self._labels >= 0
        self._training = np.flatnonzero(known & ~images.held_out)
        self._held_out = np.flatnonzero(known & images.held_out)
        self.examples = len(self._training)
        if self.examples < MIN_TRAINING_IMAGES:
            raise Refusal("Too few of its images are of the classes that this night agreed on.")
        self._batches_an_epoch = math.ceil(self.examples / BATCH)
        self.steps = settings.epochs * self._batches_an_epoch

    def batches(self, own: Rng, shared: Rng) -> Iterator[Arrays]:
        for _ in range(self._settings.epochs):
            yield from self._in_batches(own.permutation(self._training), self._batches_an_epoch)

    def recent(self, rng: Rng) -> Iterator[Arrays]:
        """The batches make eight equal parts, between which a signature's noise is measured."""
        newest = rng.permutation(self._training[-RECENT_IMAGES:])
        parts = MIN_TRAINING_IMAGES
        return self._in_batches(newest, parts * math.ceil(len(newest) / (parts * BATCH)))

    def held_out(self) -> Iterator[Arrays]:
        return self._in_batches(self._held_out, math.ceil(len(self._held_out) / BATCH))

    def baseline(self, batch: Arrays) -> Arrays:
        """The device's own shares of the classes, whatever the image shows."""
        counts = np.bincount(self._labels[self._training], minlength=self._classes)
        shares = (counts + 1 / self._classes) / (self.examples + 1)
        rows = np.tile(shares, (len(batch["labels"]), 1))
        return {"probabilities": self._settings.smoothed(rows)}

    def measure(self, batch: Arrays, outputs: Arrays) -> Arrays:
        probabilities, labels = outputs["probabilities"], batch["labels"]
        logs = np.log(np.maximum(probabilities, _TINY))
        return {
            "loss": self._settings.loss_of_classes(labels, probabilities, logs),
            "accuracy": (probabilities.argmax(1) == labels.argmax(1)).astype(np.float32),
        }

    def notes(self, measures: Arrays) -> Json:
        right = measures["accuracy"]
        return {"held_out_images": len(right), "held_out_accuracy": float(right.mean())}

    def _in_batches(self, rows: Array, count: int) -> Iterator[Arrays]:
        """Of even sizes, since a last batch of one image would be a noisy step."""
        for some in np.array_split(rows, count) if count else ():
            labels = self._labels[some, None] == np.arange(self._classes)
            yield self._inputs(some) | {"labels": labels.astype(np.float32)}


def keyed(records: Records, terms: VisionTerms, settings: VisionSettings, layout: Layout) -> Keyed:
    """The images as a backbone takes them, the newest first."""
    images = records.images
    assert images.copies is not None
    copies = {copy.key: copy for copy in images.copies}
    keys = np.array([copy.key for copy in images.copies], np.int64)

    def inputs_of(key: int) -> Arrays | None:
        pixels = copies[key].pixels()
        return None if pixels is None else {"images": as_input(framed(pixels, layout)[None])}

    def dataset_of(ready: Array) -> VisionDataset:
        some = images.take(np.isin(keys, ready))
        if len(some) < len(images) and np.count_nonzero(~some.held_out) < MIN_TRAINING_IMAGES:
            raise Refusal(TOO_FEW_FEATURES)
        return VisionDataset(Records(records.classes, some), terms, settings)

    return Keyed(keys[::-1], inputs_of, dataset_of)
