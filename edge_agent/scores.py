"""A task's measures, example by example, and the tallies in which they may travel."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from nightfleet_core.protocol.messages import Tally
from nightfleet_core.values import Array, Arrays


def joined(batches: Iterable[Arrays]) -> Arrays:
    parts = defaultdict(list)
    for measures in batches:
        for name, values in measures.items():
            parts[name].append(values)
    return {name: np.concatenate(values) for name, values in parts.items()}


def tallies_of(measures: Arrays) -> dict[str, Tally]:
    return {name: tally_of(values) for name, values in measures.items()}


def tally_of(values: Array) -> Tally:
    known = values[~np.isnan(values)].astype(np.float64)
    return Tally(count=known.size, total=float(known.sum()), squares=float(known @ known))
