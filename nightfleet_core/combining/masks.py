"""The paper's similarity of pruning masks, and the groups that it makes of them."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from nightfleet_core.combining.signatures import SAMPLE
from nightfleet_core.models.pruning import Mask
from nightfleet_core.seeds import Rng
from nightfleet_core.values import Array

Part = Literal["pruned", "kept"]


def overlaps(ours: Array, theirs: Array, part: Part) -> Array:
    """For rows of one layer's flags: the units in both parts, as a share of the smaller part."""
    ours, theirs = ((flags == (part == "kept")).astype(np.float32) for flags in (ours, theirs))
    smaller = np.minimum.outer(ours.sum(1), theirs.sum(1))
    return np.asarray(ours @ theirs.T / np.maximum(smaller, 1))


def similarities(ours: Sequence[Mask], theirs: Sequence[Mask]) -> Array:
    """The mean over layers: on pruned parts, or on kept parts where ratios add up to over 1."""
    total = np.zeros((len(ours), len(theirs)), np.float32)
    for layer in ours[0]:
        one, other = (np.stack([mask[layer] for mask in masks]) for masks in (ours, theirs))
        crowded = (~one).sum(1)[:, None] > other.sum(1)
        total += np.where(crowded, overlaps(one, other, "kept"), overlaps(one, other, "pruned"))
    return total / max(len(ours[0]), 1)


def find_groups(masks: Sequence[Mask], number: int | None, most: int, rng: Rng) -> Array:
    """Complete linkage. Unless told the number of groups, it cuts the tree at its widest gap."""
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
    """A mask that keeps every unit says nothing, so its device joins the largest group."""
    numbers, sizes = np.unique(groups, return_counts=True)
    alike = similarities(masks, grouped)
    nearest = np.argmax([alike[:, groups == number].mean(1) for number in numbers], 0)
    return np.asarray(numbers[np.where([_prunes(mask) for mask in masks], nearest, sizes.argmax())])


def _prunes(mask: Mask) -> bool:
    return not all(kept.all() for kept in mask.values())
