"""What every method that groups does with a round, once it knows who belongs where."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from nightfleet_core.methods.combiner import Combiner, Lineup, Replies
from nightfleet_core.storage.blobs import Blob
from nightfleet_core.values import Arrays

Groups = dict[str, int]  # by device


class Grouping(NamedTuple):
    """The groups after a round, with the devices that drifted in it."""

    groups: Groups
    memory: Arrays  # what the next round must know of their devices
    drifted: tuple[str, ...]


def average_by_group(
    combiner: Combiner,
    previous: Lineup,
    groups: Groups,
    replies: Replies,
    drifted: Collection[str] = (),
) -> Lineup:
    """Average each group's updates, going on with the model that most of its devices had.

    A device that trained another model adds nothing in this round: its units mean other things.
    A device without a group, as a newcomer to the fleet is, goes with the largest.
    """
    own: dict[str, Blob] = {}
    by_group = members(groups)
    guests = [device for device in replies if device not in groups]
    if (largest := max(by_group.values(), key=len, default=None)) is None:
        return Lineup(shared=combiner.average(previous.shared, replies))
    for devices in by_group.values():
        # A newcomer's model was only lent to it, and a drifted device's suits its old records.
        earlier = [device for device in devices if device in previous.groups]
        voters = [device for device in earlier if device not in drifted] or earlier or devices
        [(start, _)] = Counter(previous.of(device) for device in voters).most_common(1)
        trained = {
            device: replies[device]
            for device in (sorted(devices + guests) if devices is largest else devices)
            if device in replies and previous.of(device) == start
        }
        own |= dict.fromkeys(devices, combiner.average(start, trained))
    return Lineup(shared=own[largest[0]], own=own, groups=groups)


def without_rows(combiner: Combiner, lineup: Lineup, gone: Collection[str]) -> Lineup:
    """`Combiner.without`, where the memory has a row for each grouped device, by name."""
    stays = np.array([device not in gone for device in sorted(lineup.groups)], bool)
    memory = combiner.load(lineup.memory) if lineup.memory else {}
    rows = {name: array[stays] for name, array in memory.items()}
    return lineup.without(gone).with_(memory=combiner.save(rows))


def members(groups: Groups) -> dict[int, list[str]]:
    by_group = defaultdict(list)
    for device, group in sorted(groups.items()):
        by_group[group].append(device)
    return dict(sorted(by_group.items()))


def renumbered(found: Groups, before: Groups) -> Groups:
    """Number each group as the old one that it overlaps most. A new one takes a free number."""
    known = [device for device in found if device in before]
    numbers = match_groups([before[each] for each in known], [found[each] for each in known])
    taken = set(before.values())
    free = (number for number in count() if number not in taken)
    for _, group in sorted(found.items()):
        if group not in numbers:
            numbers[group] = next(free)
    return {device: numbers[group] for device, group in sorted(found.items())}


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
