"""Averages updates that may each have kept other units."""

from collections.abc import Iterable, Mapping

import numpy as np

from nightfleet_core.combining.combiner import Combiner, Lineup
from nightfleet_core.methods.update import Update
from nightfleet_core.models.graphs import Layout
from nightfleet_core.models.pruning import kept_places
from nightfleet_core.protocol.messages import Trained
from nightfleet_core.storage.blobs import Blob
from nightfleet_core.values import Arrays


def average(previous: Arrays, layout: Layout, shares: Iterable[tuple[Update, float]]) -> Arrays:
    """Each weight's mean over the updates that kept it; one that none kept stays as it was.

    It holds two running sums, however many updates there are.
    """
    totals = {name: np.zeros(array.shape) for name, array in previous.items()}
    wholes: Arrays = {name: np.zeros(()) for name in previous}  # one number, until a mask differs
    for update, share in shares:
        for name, array in previous.items():
            kept = kept_places(name, array.shape, layout, update.mask)
            totals[name][kept] += np.multiply(update.weights[name], share, dtype=np.float64)
            if kept[0] is not ... and not wholes[name].shape:
                wholes[name] = np.full(array.shape, wholes[name])
            wholes[name][kept] += share
    mean = {name: array.copy() for name, array in previous.items()}
    for name, array in mean.items():
        np.divide(totals[name], wholes[name], out=array, where=wholes[name] > 0)
    return mean


def average_of(combiner: Combiner, start: Blob | None, replies: Mapping[str, Trained]) -> Blob:
    """The next weights of devices that trained the same ones, by the job's aggregation."""
    previous = combiner.start_of_round(start or combiner.untrained)
    if combiner.aggregate is not None and replies:
        return combiner.save(combiner.aggregate(combiner, previous, replies))
    shares = ((combiner.update_in(reply), reply.examples) for reply in replies.values())
    return combiner.save(average(previous, combiner.layout, shares))


class Average(Combiner):
    def combine(self, previous: Lineup, replies: Mapping[str, Trained]) -> Lineup:
        return Lineup(shared=average_of(self, previous.shared, replies))
