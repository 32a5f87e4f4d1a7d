"""Tests each device's served model on that device's own test images."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from nightfleet_core.models.served import Served
from nightfleet_core.study import Placement, TrainedFleet
from nightfleet_core.values import Array
from nightfleet_tasks.vision.evaluation.dealing import Hand
from nightfleet_tasks.vision.records.images import Records
from nightfleet_tasks.vision.serving.answers import probabilities_of
from nightfleet_tasks.vision.training.terms import VisionTerms

Key = TypeVar("Key", int, float)


@dataclass(frozen=True)
class DeviceScore:
    """One device's guesses for its test images."""

    hand: Hand
    guesses: Array  # for each test image, a place in the hand's classes
    ratio: float
    weights: int  # in the model that it serves; 0 if it has none

    @property
    def right(self) -> int:
        return int(np.count_nonzero(self.guesses == self.hand.test.labels))

    @property
    def accuracy(self) -> float:
        return _accuracy_of([self])


@dataclass(frozen=True)
class VisionBacktest:
    """One method's results on each device's test images."""

    method: str
    devices: Mapping[str, DeviceScore]
    by_round: Mapping[int, float]  # accuracy on held-out images
    placements: Sequence[Placement]

    @property
    def accuracy(self) -> float:
        return _accuracy_of(self.devices.values())

    @property
    def by_ratio(self) -> dict[float, float]:
        return self._accuracy_by(lambda device: device.ratio)

    @property
    def by_true_group(self) -> dict[int, float]:
        return self._accuracy_by(lambda device: device.hand.group)

    def _accuracy_by(self, key: Callable[[DeviceScore], Key]) -> dict[Key, float]:
        alike = defaultdict(list)
        for score in self.devices.values():
            alike[key(score)].append(score)
        return {each: _accuracy_of(alike[each]) for each in sorted(alike)}


def _accuracy_of(scores: Iterable[DeviceScore]) -> float:
    right, tested = np.sum([(score.right, len(score.guesses)) for score in scores], axis=0)
    return float(right / tested) if tested else math.nan


def score(trained: TrainedFleet[Records], hands: Mapping[str, Hand]) -> VisionBacktest:
    """The one model of a method that pools the images is tested on every hand."""
    pooled = None if hands.keys() == trained.records.keys() else next(iter(trained.served.values()))
    devices = {
        name: _score_device(hand, trained.served.get(name, pooled), trained.ratios.get(name, 0.0))
        for name, hand in hands.items()
    }
    by_round = {
        rounds: metrics["accuracy"]
        for rounds, metrics in sorted(trained.by_round.items())
        if "accuracy" in metrics
    }
    return VisionBacktest(trained.method, devices, by_round, trained.placements)


def _score_device(hand: Hand, served: Served | None, ratio: float) -> DeviceScore:
    if served is None:
        commonest = np.bincount(hand.images.labels).argmax()
        return DeviceScore(hand, np.full(len(hand.test), commonest), ratio, 0)
    places = VisionTerms.of(served.terms).places_of(hand.classes)
    guesses = probabilities_of(served, hand.test)[:, places].argmax(1)
    return DeviceScore(hand, guesses, ratio, sum(each.size for each in served.weights.values()))
