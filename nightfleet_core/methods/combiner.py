"""The coordinator's half of a method: what becomes of a round's updates."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, ClassVar, NamedTuple

import numpy as np

from nightfleet_core.errors import Refusal
from nightfleet_core.methods.mean import average
from nightfleet_core.methods.method import Method, MethodSettings
from nightfleet_core.methods.update import Update
from nightfleet_core.models.graphs import Layout
from nightfleet_core.models.pruning import restore
from nightfleet_core.models.weights import find_flaw, pack, unpack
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

    def without(self, gone: Collection[str]) -> "Lineup":
        own = {name: model for name, model in self.own.items() if name not in gone}
        groups = {name: group for name, group in self.groups.items() if name not in gone}
        return self.with_(own=own, groups=groups)

    def models(self) -> list[Blob]:
        return [*self.own.values(), *([self.shared] if self.shared else [])]

    def blobs(self) -> list[Blob]:
        return [*self.models(), *self.choices, *([self.memory] if self.memory else [])]


Replies = Mapping[str, Trained]  # by device, in the order of names, whoever answered first

# Takes the place of the plain mean: from the weights that some devices were sent, to their next.
Aggregate = Callable[["Combiner", Arrays, Replies], Arrays]


@dataclass(frozen=True)
class Combiner:
    """Turns a round's replies into the next lineup: by default, one mean for all devices.

    A method that groups overrides `combine`. It keeps nothing between calls, so that a round can
    be combined after a restart.
    """

    settings: MethodSettings
    layout: Layout
    untrained: Blob
    seed: int
    blobs: Blobs
    aggregate: Aggregate | None = None

    # Whether it reads nothing but the mean of all updates, which may then be added as they arrive.
    needs_only_mean: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        cls.needs_only_mean = vars(cls).get("needs_only_mean", False)  # each says so for itself

    def first_lineup(self) -> Lineup:
        """The lineup of a job without a release. A device without weights starts untrained."""
        return Lineup()

    def combine(self, previous: Lineup, replies: Replies) -> Lineup:
        """The next round's lineup. Under secure aggregation only `average` can reach weights."""
        return Lineup(shared=self.average(previous.shared, replies))

    def without(self, lineup: Lineup, gone: Collection[str]) -> Lineup:
        """The lineup once these devices have left their groups. A `memory` needs an override."""
        return lineup if lineup.memory else lineup.without(gone)

    def average(self, start: Blob | None, replies: Replies) -> Blob:
        """The next weights of devices that all trained `start`, by the job's aggregation."""
        return self.save(self.mean_of(start, replies))

    def mean_of(self, start: Blob | None, replies: Replies) -> Arrays:
        """What `average` saves. It may be shared, so it is only to be read."""
        previous = self.start_of_round(start or self.untrained)
        if self.aggregate is not None and replies:
            return self.aggregate(self, previous, replies)
        shares = ((self.update_in(reply), reply.examples) for reply in replies.values())
        return average(previous, self.layout, shares)

    def update_in(self, reply: Trained) -> Update:
        data = self.blobs.get(reply.update)
        if reply.change_from is None:
            return Update.unpack(data)
        return Update.expand(data, self.start_of_round(reply.change_from), self.layout)

    @cached_property
    def start_of_round(self) -> Callable[[Blob], Arrays]:
        """Loads weights that are only read, and keeps the last: most updates share them."""
        blobs = self.blobs
        return lru_cache(maxsize=1)(lambda start: unpack(blobs.get(start)))

    def load(self, weights: Blob | None) -> Arrays:
        return unpack(self.blobs.get(weights or self.untrained))

    def save(self, weights: Arrays) -> Blob:
        return self.blobs.put(pack(weights))


class WholeUpdate(NamedTuple):
    """One device's update, in the shapes of the whole model."""

    weights: Arrays  # one that the device pruned is as it was before the round
    kept: Arrays  # for each weight, whether the device trained it
    examples: int
    extras: Arrays


@dataclass
class ArrayCombiner(ABC):
    """A rule for combining, on plain arrays. Its jobs need `--aggregation mean`."""

    settings: Any  # the method's
    reads_updates = True

    @abstractmethod
    def combine(self, previous: Arrays, updates: Sequence[WholeUpdate]) -> Arrays:
        """The next round's weights, from those that the devices were sent and what they made."""


@dataclass(frozen=True, kw_only=True)
class _ByArrays(Combiner):
    rule: ArrayCombiner

    def combine(self, previous: Lineup, replies: Replies) -> Lineup:
        start, updates = self.load(previous.shared), []
        for reply in replies.values():
            sent = self.update_in(reply)
            whole = restore(sent.weights, start, self.layout, sent.mask)
            kept = sent.kept_in(start, self.layout)
            updates.append(WholeUpdate(whole, kept, reply.examples, sent.extras))
        found, culprit = self.rule.combine(start, updates), f"{type(self.rule).__name__}.combine"
        if not isinstance(found, Mapping):
            raise Refusal(f"{culprit} must return a dict of arrays, like the `previous` it gets.")
        found = {name: np.asarray(array, np.float32) for name, array in found.items()}
        if flaw := find_flaw(found, start):
            raise Refusal(f"{culprit} returned no usable model: {flaw}. Mend it.")
        return Lineup(shared=self.save(found))


def combiner_type(method: Method, aggregation: str) -> type[Combiner] | type[ArrayCombiner]:
    """The class that a method names as its combiner, if it suits the job's aggregation."""
    named = method.combiner
    try:
        found = pkgutil.resolve_name(named) if isinstance(named, str) else named
    except (ImportError, AttributeError, ValueError) as error:
        raise Refusal(f'The combiner "{named}" does not load: {error}. Mend it.') from error
    if not isinstance(found, type) or not issubclass(found, Combiner | ArrayCombiner):
        raise Refusal(f"The combiner {named} must be a subclass of ArrayCombiner or Combiner.")
    if issubclass(found, ArrayCombiner) and aggregation != "mean":
        raise Refusal(
            f"{found.__name__} combines single updates by its own rule, so it allows neither a "
            "secure sum nor a robust mean. To let the coordinator see them, use --aggregation mean."
        )
    return found


def make_combiner(method: Method, aggregation: str, *parts: Any) -> Combiner:
    """The method's combiner for one night. `parts` are a `Combiner`'s fields after `settings`."""
    found = combiner_type(method, aggregation)
    if issubclass(found, ArrayCombiner):
        return _ByArrays(method.settings, *parts, rule=found(method.settings))
    return found(method.settings, *parts)
