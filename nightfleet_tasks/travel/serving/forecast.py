"""Runs a release for some residents on one day, and says what follows from its outputs."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nightfleet_core.task import joined
from nightfleet_core.values import Array, Arrays
from nightfleet_tasks.travel.training.features import Features

_BATCH = 256  # onnxruntime keeps the memory of the largest batch that it ever ran


@dataclass(frozen=True)
class Forecast:
    """One day's predictions, as arrays with a row for each resident."""

    probabilities: Array  # of the first trip's slot, if there is a trip
    chance: Array  # of going out at all
    trips: Array  # expected, by slot
    place: Array  # the likeliest destination's index into the names; 0 for none
    place_probability: Array

    @property
    def slot(self) -> Array:
        return np.asarray(self.probabilities.argmax(1))

    @property
    def chance_in_slot(self) -> Array:
        """That the resident goes out, and first does so in the predicted slot."""
        return np.asarray(self.chance * self.probabilities.max(1))


def forecast(run: Callable[[Arrays], Arrays], made: Features) -> Forecast:
    count = len(made.places)
    outputs = joined(
        run({name: array[start : start + _BATCH] for name, array in made.inputs.items()})
        for start in range(0, count, _BATCH)
    )
    places = outputs["place_probabilities"][:, :-1] * (made.places > 0)
    return Forecast(
        probabilities=outputs["slot_probabilities"],
        chance=outputs["chance_of_trip"][:, 0],
        trips=outputs["expected_trips"],
        place=made.places[np.arange(count), places.argmax(1)],
        place_probability=places.max(1),
    )
