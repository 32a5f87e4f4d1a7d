"""Our way of keeping groups: by signatures, regrouping only when one has drifted."""

from collections.abc import Mapping

import numpy as np

from nightfleet_core.methods.groups import Grouping, Groups, renumbered
from nightfleet_core.methods.mscfl.clustering import (
    Signatures,
    find_groups,
    has_moved,
    nearest_groups,
)
from nightfleet_core.methods.mscfl.signature import Signature
from nightfleet_core.seeds import Rng
from nightfleet_core.values import Array, Arrays

ByDevice = Mapping[str, Signature]


def keep_groups(groups: Groups, memory: Arrays, sent: ByDevice, most: int, rng: Rng) -> Grouping:
    """Group by signature. Drift counts from the last grouping, so that a slow one adds up."""
    grouped_by = recalled(memory, groups)
    drifted = tuple(_drifted(groups, grouped_by, sent))
    if drifted or not groups:
        newest = {**grouped_by, **sent}
        return Grouping(renumbered(_find(newest, most, rng), groups), remembered(newest), drifted)
    newcomers = {device: sent[device] for device in sent if device not in groups}
    groups = _with_newcomers(groups, grouped_by, newcomers, most, rng)
    return Grouping(groups, remembered({**grouped_by, **newcomers}), ())


def _drifted(groups: Groups, grouped_by: ByDevice, sent: ByDevice) -> list[str]:
    """The devices that moved beyond their noise, or now lie nearer another group."""
    changed = {
        device: now
        for device, now in sent.items()
        if device in groups and not np.array_equal(now.bits, grouped_by[device].bits)
    }
    nearest = _nearest(changed, groups, grouped_by)
    return [
        device
        for device, now in changed.items()
        if has_moved(grouped_by[device], now) or nearest[device] != groups[device]
    ]


def remembered(signatures: ByDevice) -> Arrays:
    """The signatures as arrays, with rows in the order of the devices' names."""
    if not signatures:
        return {}
    rows = _rows(signatures)
    return {"bits": rows.bits, "noise": rows.noise}


def recalled(memory: Arrays, groups: Groups) -> ByDevice:
    return {
        device: Signature(memory["bits"][row], float(memory["noise"][row]))
        for row, device in enumerate(sorted(groups))
    }


def _with_newcomers(
    groups: Groups, grouped_by: ByDevice, newcomers: ByDevice, most: int, rng: Rng
) -> Groups:
    """Each newcomer joins the nearest group, unless it is of a kind that the fleet did not have."""
    if not newcomers:
        return groups
    found = _find({**grouped_by, **newcomers}, most, rng)
    known_kinds = {found[device] for device in groups}
    strangers = {each: found[each] for each in newcomers if found[each] not in known_kinds}
    if len(set(groups.values())) + len(set(strangers.values())) > most:
        strangers = {}
    return groups | _nearest(newcomers, groups, grouped_by) | renumbered(strangers, groups)


def _find(signatures: ByDevice, most: int, rng: Rng) -> Groups:
    return _named(signatures, find_groups(_rows(signatures), most, rng)) if signatures else {}


def _nearest(signatures: ByDevice, groups: Groups, grouped_by: ByDevice) -> Groups:
    if not signatures:
        return {}
    numbers = np.array([groups[device] for device in sorted(grouped_by)])
    return _named(signatures, nearest_groups(_rows(signatures), _rows(grouped_by), numbers))


def _rows(signatures: ByDevice) -> Signatures:
    return Signatures.of(signatures[device] for device in sorted(signatures))


def _named(signatures: ByDevice, numbers: Array) -> Groups:
    return dict(zip(sorted(signatures), numbers.tolist(), strict=True))
