"""The part of a model that never leaves its device."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from nightfleet_core.models.changes import Change
from nightfleet_core.models.graphs import Private
from nightfleet_core.models.statistics import statistics_in
from nightfleet_core.models.weights import find_flaw, named, pack, prefixed, unpack
from nightfleet_core.seeds import rng_for
from nightfleet_core.values import Arrays, Json

_DESCRIBED = ("rows", "notes", "int8_for", "int8_time", "statistics_for", "comparison")


@dataclass(frozen=True)
class PrivateState:
    """What a device keeps to itself of a job's model, such as its private weights and its mask."""

    rows: tuple[str, ...] = ()  # what each row of a private weight belongs to, such as a station
    weights: Arrays = field(default_factory=dict)
    mask: Arrays = field(default_factory=dict)  # the units that the device last trained
    notes: Json = field(default_factory=dict)  # what the task measured on held-out records
    moments: Arrays = field(default_factory=dict)  # the optimiser's, between rounds of one night
    unsent: Change = field(default_factory=Change)  # what rounding left out of tonight's updates
    int8_for: str = ""  # the hash of the weights that proved quicker and no worse in int8
    int8_time: Json = field(
        default_factory=dict
    )  # by graph and ratio, as a share of the float time
    unshared: Arrays = field(default_factory=dict)  # single weights that no sum took in
    statistics: Arrays = field(default_factory=dict)  # of its own units, where devices prune
    statistics_for: str = ""  # the hash of the weights that they were measured with
    comparison: Json = field(default_factory=dict)  # a `day.choice.Comparison`, if it has made one
    # Whole weights, for when no sum can take them in:
    trained: Arrays = field(default_factory=dict)  # as tonight's last round left them
    own: Arrays = field(default_factory=dict)  # that passed the gate on this device

    def at_dawn(self) -> "PrivateState":
        """Without what only the night's next round would need."""
        return replace(self, moments={}, unsent=Change(), trained={})

    def for_weights(self, sha256: str) -> "PrivateState":
        """Without running statistics that were measured with other weights."""
        is_stale = sha256 != self.statistics_for
        return replace(self, statistics={}, statistics_for="") if is_stale else self

    def with_statistics(self, kept: Arrays) -> Arrays:
        """Pruned weights with this device's own running statistics, if it has some that fit."""
        is_misfit = find_flaw(self.statistics, statistics_in(kept))
        return kept if is_misfit else kept | self.statistics

    def for_rows(
        self, rows: Sequence[str], declared: Mapping[str, Private], seed: int
    ) -> "PrivateState":
        """Keep the rows that go on, drop the rest, and draw a row for each newcomer."""
        known = {row: index for index, row in enumerate(self.rows)}
        weights = {}
        for name, private in declared.items():
            old = self.weights.get(name)
            new = np.empty((len(rows), *private.row_shape), np.float32)
            for index, row in enumerate(rows):
                if old is not None and row in known and old.shape[1:] == private.row_shape:
                    new[index] = old[known[row]]
                else:
                    # Drawn by name, so a station starts alike whichever device holds it.
                    new[index] = rng_for(seed, name, row).normal(
                        0, private.deviation, private.row_shape
                    )
            weights[name] = new
        moments = self.moments if tuple(rows) == self.rows else {}
        return replace(self, rows=tuple(rows), weights=weights, moments=moments)

    def arrays(self) -> Arrays:
        arrays = prefixed("weight/", self.weights) | prefixed("mask/", self.mask)
        arrays |= prefixed("moment/", self.moments) | prefixed("unsent/", self.unsent.steps)
        arrays |= prefixed("step/", self.unsent.sizes) | prefixed("own/", self.own)
        arrays |= prefixed("measured/", self.statistics)
        return arrays | prefixed("trained/", self.trained) | prefixed("unshared/", self.unshared)

    def pack(self) -> tuple[str, bytes]:
        """As JSON and safetensors."""
        described = {name: getattr(self, name) for name in _DESCRIBED}
        return json.dumps(described), pack(self.arrays())

    @classmethod
    def unpack(cls, text: str, packed: bytes) -> "PrivateState":
        described, arrays = json.loads(text), unpack(packed)
        return cls(
            rows=tuple(described["rows"]),
            weights=named("weight/", arrays),
            mask=named("mask/", arrays),
            notes=described["notes"],
            int8_for=described.get("int8_for", ""),
            int8_time=described.get("int8_time", {}),
            statistics=named("measured/", arrays),
            statistics_for=described.get("statistics_for", ""),
            comparison=described.get("comparison", {}),
            moments=named("moment/", arrays),
            unsent=Change(named("step/", arrays), named("unsent/", arrays)),
            trained=named("trained/", arrays),
            own=named("own/", arrays),
            unshared=named("unshared/", arrays),
        )
