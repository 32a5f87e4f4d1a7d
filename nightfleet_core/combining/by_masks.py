"""The paper's way of keeping groups: by the pruning masks, with its test of mask change."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from nightfleet_core.combining.groups import Grouping, Groups, renumbered
from nightfleet_core.combining.masks import find_groups, nearest_groups
from nightfleet_core.methods.mscfl import MscflSettings
from nightfleet_core.models.pruning import Mask
from nightfleet_core.models.weights import named, prefixed
from nightfleet_core.seeds import Rng
from nightfleet_core.values import Arrays

_FURTHER = 1.1  # how much further than in the round before a drifted device's mask moves
_FIRST_TESTED = 5  # masks need some rounds to settle


@dataclass(frozen=True)
class Trail:
    """What is known of one device's masks."""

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
    """Rows in the order of the devices' names."""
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
