"""The coordinator's half of a method: what becomes of a round's updates."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from nightfleet_core.methods.method import MethodSettings
from nightfleet_core.methods.update import Update
from nightfleet_core.models.graphs import Layout
from nightfleet_core.models.pruning import kept_places
from nightfleet_core.models.weights import pack, unpack
from nightfleet_core.protocol.messages import Trained
from nightfleet_core.storage.blobs import Blob, Blobs
from nightfleet_core.values import Arrays, Value


class Lineup(Value):
    """Which whole weights each device gets. It lasts from round to round, and in a release."""

    shared: Blob | None = None  # for every device without weights of its own
    own: dict[str, Blob] = {}
    groups: dict[str, int] = {}  # by device, under a method that groups
    drifted: tuple[str, ...] = ()  # the devices that seemed to have drifted in the last round
    choices: tuple[Blob, ...] = ()  # further models, sent to every device
    home: frozenset[str] = frozenset()  # devices that have weights of their own in place of these
    memory: Blob | None = None  # whatever else the method must remember

    def of(self, device: str | None) -> Blob | None:
        return self.shared if device is None else self.own.get(device, self.shared)

    def models(self) -> list[Blob]:
        return [*self.own.values(), *([self.shared] if self.shared else [])]

    def blobs(self) -> list[Blob]:
        return [*self.models(), *self.choices, *([self.memory] if self.memory else [])]


# Takes the place of the plain mean: from the weights that some devices were sent, to their next.
Aggregate = Callable[["Combiner", Arrays, Mapping[str, Trained]], Arrays]


@dataclass(frozen=True)
class Combiner(ABC):
    """Keeps nothing between calls, so a round can be combined after a restart."""

    settings: MethodSettings
    layout: Layout
    untrained: Blob
    seed: int
    blobs: Blobs
    aggregate: Aggregate | None = None

    def first_lineup(self) -> Lineup:
        """For a job without a release. A device that it gives no weights starts untrained."""
        return Lineup()

    @abstractmethod
    def combine(self, previous: Lineup, replies: Mapping[str, Trained]) -> Lineup:
        """`replies` are in the order of names, so that no result depends on who was first."""

    def update_in(self, reply: Trained) -> Update:
        data = self.blobs.get(reply.update)
        if reply.change_from is None:
            return Update.unpack(data)
        return Update.expand(data, self.start_of_round(reply.change_from), self.layout)

    @cached_property
    def start_of_round(self) -> Callable[[Blob], Arrays]:
        """Like `load`, for weights that are only read. Most updates in a row share them."""
        blobs = self.blobs
        return lru_cache(maxsize=1)(lambda start: unpack(blobs.get(start)))

    def load(self, weights: Blob | None) -> Arrays:
        return unpack(self.blobs.get(weights or self.untrained))

    def save(self, weights: Arrays) -> Blob:
        return self.blobs.put(pack(weights))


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
