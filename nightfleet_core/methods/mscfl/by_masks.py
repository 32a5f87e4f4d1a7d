"""The paper's way of keeping groups: by the pruning masks, with its test of mask change."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from nightfleet_core.methods.groups import Grouping, Groups, renumbered
from nightfleet_core.methods.mscfl.clustering import SAMPLE
from nightfleet_core.methods.mscfl.train import MscflSettings
from nightfleet_core.models.pruning import Mask
from nightfleet_core.models.weights import named, prefixed
from nightfleet_core.seeds import Rng
from nightfleet_core.values import Array, Arrays

_FURTHER = 1.1  # how much further than in the round before a drifted device's mask moves
_FIRST_TESTED = 5  # masks need some rounds to settle

Side = Literal["pruned", "kept"]


@dataclass(frozen=True)
class Trail:
    """One device's first and latest masks, and how much they last moved."""

    first: Mask  # after training from the untrained weights, on its present records
    latest: Mask
    moved: int = 0  # the units in which `latest` differs from the mask before it
    rounds: int = 1

    def followed_by(self, now: "Trail") -> "Trail":
        moved = sum(int((kept != self.latest[layer]).sum()) for layer, kept in now.latest.items())
        return replace(now, moved=moved, rounds=self.rounds + 1)


Trails = Mapping[str, Trail]


def keep_groups(
    groups: Groups, memory: Arrays, sent: Trails, settings: MscflSettings, rng: Rng
) -> Grouping:
    before = _recalled(memory, groups)
    trails = {**before, **sent} | {
        device: before[device].followed_by(sent[device]) for device in sent if device in before
    }
    drifted = tuple(device for device in before if _has_drifted(before[device], trails[device]))
    if drifted or not groups:
        masks = [trail.first for trail in trails.values()]
        found = find_groups(masks, settings.mask_groups, settings.most_groups, rng)
        groups = renumbered(dict(zip(trails, found.tolist(), strict=True)), groups)
    elif newcomers := [device for device in sent if device not in groups]:
        nearest = nearest_groups(
            [sent[device].first for device in newcomers],
            [trails[device].first for device in groups],
            np.array(list(groups.values())),
        )
        groups = groups | dict(zip(newcomers, nearest.tolist(), strict=True))
    return Grouping(groups, _remembered(trails), drifted)


def _has_drifted(before: Trail, now: Trail) -> bool:
    return now.rounds >= _FIRST_TESTED and now.moved > _FURTHER * before.moved


def _remembered(trails: Trails) -> Arrays:
    """The trails as arrays, with rows in the order of the devices' names."""
    rows = [
        prefixed("first/", trail.first)
        | prefixed("latest/", trail.latest)
        | {"counts": np.array([trail.moved, trail.rounds])}
        for _, trail in sorted(trails.items())
    ]
    return {name: np.stack([row[name] for row in rows]) for name in rows[0]}


def _recalled(memory: Arrays, groups: Groups) -> Trails:
    trails = {}
    for index, device in enumerate(sorted(groups)):
        row = {name: array[index] for name, array in memory.items()}
        trails[device] = Trail(named("first/", row), named("latest/", row), *row["counts"].tolist())
    return trails


def overlaps(ours: Array, theirs: Array, side: Side) -> Array:
    """For rows of one layer's flags, the units that both have on a side, over the fewer."""
    ours, theirs = ((flags == (side == "kept")).astype(np.float32) for flags in (ours, theirs))
    smaller = np.minimum.outer(ours.sum(1), theirs.sum(1))
    return np.asarray(ours @ theirs.T / np.maximum(smaller, 1))


def similarities(ours: Sequence[Mask], theirs: Sequence[Mask]) -> Array:
    """Each two masks' mean overlap: of pruned units, or of kept ones if ratios add up to over 1."""
    total = np.zeros((len(ours), len(theirs)), np.float32)
    for layer in ours[0]:
        one, other = (np.stack([mask[layer] for mask in masks]) for masks in (ours, theirs))
        crowded = (~one).sum(1)[:, None] > other.sum(1)
        total += np.where(crowded, overlaps(one, other, "kept"), overlaps(one, other, "pruned"))
    return total / max(len(ours[0]), 1)


def find_groups(masks: Sequence[Mask], number: int | None, most: int, rng: Rng) -> Array:
    """Group masks by complete linkage. Without a `number`, cut the tree at its widest gap."""
    rows = [row for row in rng.permutation(len(masks)) if _prunes(masks[row])][:SAMPLE]
    if len(rows) < 2:
        return np.zeros(len(masks), int)
    sample = [masks[row] for row in rows]
    tree = linkage(squareform(1 - similarities(sample, sample), checks=False), "complete")
    if number is None:
        gaps = -np.diff(np.r_[tree[::-1, 2], 0])[: most - 1]
        number = int(gaps.argmax()) + 2 if gaps.any() else 1
    in_sample = fcluster(tree, number, "maxclust") - 1
    groups = nearest_groups(masks, sample, in_sample)
    groups[rows] = in_sample
    return groups


def nearest_groups(masks: Sequence[Mask], grouped: Sequence[Mask], groups: Array) -> Array:
    """For each mask, the most similar group, or the largest if the mask keeps every unit."""
    numbers, sizes = np.unique(groups, return_counts=True)
    alike = similarities(masks, grouped)
    nearest = np.argmax([alike[:, groups == number].mean(1) for number in numbers], 0)
    return np.asarray(numbers[np.where([_prunes(mask) for mask in masks], nearest, sizes.argmax())])


def _prunes(mask: Mask) -> bool:
    return not all(kept.all() for kept in mask.values())
