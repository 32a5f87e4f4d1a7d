"""The coordinator's halves of the baselines. All read a pruned weight as unchanged."""

import contextlib
from collections.abc import Collection

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.cluster.vq import ClusterError, kmeans2
from scipy.spatial.distance import squareform

from nightfleet_core.errors import Refusal
from nightfleet_core.methods.baselines.train import CHOICE, BaselineSettings, FlHcSettings
from nightfleet_core.methods.combiner import Combiner, Lineup, Replies
from nightfleet_core.methods.groups import (
    Groups,
    average_by_group,
    members,
    renumbered,
    without_rows,
)
from nightfleet_core.methods.mscfl import by_signature
from nightfleet_core.methods.mscfl.clustering import has_moved
from nightfleet_core.methods.mscfl.combine import signatures_in
from nightfleet_core.methods.update import Update
from nightfleet_core.models.weights import flat
from nightfleet_core.protocol.messages import Trained
from nightfleet_core.seeds import Rng, rng_for
from nightfleet_core.values import Array, Arrays

_STARTS = 10
_TINY = 1e-12

MAX_DEVICES = 5000
MAX_UPDATE_BYTES = 2 * 2**30


# Each works from the rows' inner products: the same groups, many times faster than from the rows.


def by_k_means(rows: Array, number: int, rng: Rng) -> Array:
    return _k_means(_principal_coordinates(rows), number, rng)


def by_ward(rows: Array, number: int, rng: Rng) -> Array:
    if len(rows) < 2:
        return np.zeros(len(rows), int)
    products = rows @ rows.T
    squares = np.add.outer(products.diagonal(), products.diagonal()) - 2 * products
    tree = linkage(np.sqrt(squareform(squares, checks=False).clip(min=0)), "ward")
    return np.asarray(fcluster(tree, number, "maxclust") - 1)


def by_decomposed_cosines(rows: Array, number: int, rng: Rng) -> Array:
    """k-means on each row's cosines to the top singular vectors, one for each group."""
    coordinates = _principal_coordinates(rows)
    lengths = np.linalg.norm(coordinates, axis=1, keepdims=True)
    return _k_means(coordinates[:, :number] / (lengths + _TINY), number, rng)


def cosines(rows: Array, row: Array) -> Array:
    return np.asarray(rows @ row / (np.linalg.norm(rows, axis=1) * np.linalg.norm(row) + _TINY))


def _principal_coordinates(rows: Array) -> Array:
    """The rows along their singular vectors, largest first, which keeps every distance."""
    squares, directions = np.linalg.eigh((rows @ rows.T).astype(np.float64))
    return np.asarray((directions * np.sqrt(squares.clip(min=0)))[:, ::-1])


def _k_means(points: Array, number: int, rng: Rng) -> Array:
    """The best of several starts by k-means++."""
    number = min(number, len(np.unique(points.round(6), axis=0)))
    best, least = np.zeros(len(points), int), np.inf
    for _ in range(_STARTS):
        with contextlib.suppress(ClusterError):  # a start that leaves a group empty
            centres, groups = kmeans2(points, number, minit="++", missing="raise", rng=rng)
            if (inertia := ((points - centres[groups]) ** 2).sum()) < least:
                best, least = groups, inertia
    return best


class GroupOnce(Combiner):
    """A combiner that groups the first round's devices by k-means, and keeps those groups.

    A later device joins the model it moves to.
    """

    settings: BaselineSettings
    group = staticmethod(by_k_means)

    def describe(self, update: Update, start: Arrays) -> Array:
        """The row of numbers by which a device is grouped: here, its change of the weights."""
        return update.change_from(start, self.layout)

    def combine(self, previous: Lineup, replies: Replies) -> Lineup:
        return self.combine_moving((), previous, replies)

    def combine_moving(self, movers: Collection[str], previous: Lineup, replies: Replies) -> Lineup:
        if previous.groups:
            unplaced = [each for each in replies if each in movers or each not in previous.groups]
            groups = previous.groups | {
                device: self._nearest_model(device, replies[device], previous)
                for device in unplaced
            }
        else:
            groups = self._first_groups(previous, replies)
        lineup = average_by_group(self, previous, groups, replies)
        # From between the models, a newcomer's update points to the one that suits it.
        models = [self.load(lineup.own[devices[0]]) for devices in members(groups).values()]
        between = {name: np.mean([each[name] for each in models], 0) for name in models[0]}
        return lineup.with_(shared=self.save(between))

    def _first_groups(self, previous: Lineup, replies: Replies) -> Groups:
        start = self.load(previous.shared)
        size = len(replies) * flat(start).nbytes
        if len(replies) > MAX_DEVICES or size > MAX_UPDATE_BYTES:
            raise Refusal(
                f"This method groups all updates at once, and {len(replies):,} devices sent "
                f"{size / 2**30:.1f} GiB. It takes {MAX_DEVICES:,} devices and "
                f"{MAX_UPDATE_BYTES / 2**30:.0f} GiB at most. Use --method mscfl."
            )
        rows = np.stack([self.describe(self.update_in(reply), start) for reply in replies.values()])
        found = self.group(rows, self.settings.groups, rng_for(self.seed, "k-means"))
        return renumbered(dict(zip(replies, found.tolist(), strict=True)), {})

    def _nearest_model(self, device: str, reply: Trained, previous: Lineup) -> int:
        start, by_group = self.load(previous.of(device)), members(previous.groups)
        models = np.stack([flat(self.load(previous.own[each[0]])) for each in by_group.values()])
        change = self.update_in(reply).change_from(start, self.layout)
        return list(by_group)[cosines(models - flat(start), change).argmax()]


class WardOnce(GroupOnce):
    """FL+HC's combiner: the mean for `rounds_together` rounds, then groups by Ward linkage."""

    settings: FlHcSettings
    group = staticmethod(by_ward)

    def combine(self, previous: Lineup, replies: Replies) -> Lineup:
        round_ = next(iter(replies.values())).turn.round
        if previous.groups or round_ > self.settings.rounds_together:
            return super().combine(previous, replies)
        return Combiner.combine(self, previous, replies)


class EqualBitsOnce(GroupOnce):
    """Nxor's combiner: groups once, by the bits of the masks."""

    def describe(self, update: Update, start: Arrays) -> Array:
        return flat(update.mask)


class DecomposeThenMigrate(GroupOnce):
    """FlexCFL's combiner: groups once, and places a device anew when its signature moves."""

    group = staticmethod(by_decomposed_cosines)
    without = without_rows

    def combine(self, previous: Lineup, replies: Replies) -> Lineup:
        memory = self.load(previous.memory) if previous.memory else {}
        placed_by = by_signature.recalled(memory, previous.groups)
        if not (sent := signatures_in(self, replies)):
            return previous.with_(shared=previous.shared or self.untrained)
        movers = {
            device: now
            for device, now in sent.items()
            if device not in placed_by or has_moved(placed_by[device], now)
        }
        lineup = self.combine_moving(movers, previous, {device: replies[device] for device in sent})
        memory = by_signature.remembered({**placed_by, **movers})
        drifted = tuple(device for device in movers if device in placed_by)
        return lineup.with_(memory=self.save(memory), drifted=drifted)


class AverageByChoice(Combiner):
    """IFCA's combiner: averages each model over the devices that chose to train it."""

    settings: BaselineSettings

    def first_lineup(self) -> Lineup:
        """Draw a model for each group, by shuffling each array of the untrained one."""
        rng, untrained = rng_for(self.seed, "choices"), sorted(self.load(None).items())
        models = (
            {name: rng.permuted(array) for name, array in untrained}
            for _ in range(self.settings.groups)
        )
        return Lineup(choices=tuple(map(self.save, models)))

    def combine(self, previous: Lineup, replies: Replies) -> Lineup:
        chosen = {
            device: choice
            for device, reply in replies.items()
            if (choice := self._choice_in(reply)) is not None
        }
        models = list(previous.choices)
        for choice, devices in members(chosen).items():
            models[choice] = self.average(models[choice], {each: replies[each] for each in devices})
        groups = previous.groups | chosen
        return Lineup(
            shared=models[np.bincount(list(groups.values()), minlength=1).argmax()],
            own={device: models[group] for device, group in groups.items()},
            groups=groups,
            choices=tuple(models),
        )

    def _choice_in(self, reply: Trained) -> int | None:
        choice = self.update_in(reply).extras.get(CHOICE)
        if choice is None or choice.dtype != np.int64 or choice.shape != (1,):
            return None
        return int(choice[0]) if 0 <= choice[0] < self.settings.groups else None
