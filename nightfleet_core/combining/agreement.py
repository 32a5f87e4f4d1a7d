"""How far two groupings of the same devices agree, whatever their groups are called."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment


def clustering_accuracy(true: Sequence[int], found: Sequence[int]) -> float:
    """The share of devices placed right, under the best one-to-one matching of groups."""
    matched = match_groups(true, found)
    right = [matched.get(ours) == theirs for theirs, ours in zip(true, found, strict=True)]
    return float(np.mean(right))


def match_groups(old: Sequence[int], new: Sequence[int]) -> dict[int, int]:
    """The old group that each new one stands for. One that matches none is missing."""
    old_names, old_places = np.unique(np.asarray(old, int), return_inverse=True)
    new_names, new_places = np.unique(np.asarray(new, int), return_inverse=True)
    common = np.zeros((len(new_names), len(old_names)), int)
    np.add.at(common, (new_places, old_places), 1)
    return {
        int(new_names[row]): int(old_names[column])
        for row, column in zip(*linear_sum_assignment(common, maximize=True), strict=True)
        if common[row, column]
    }
