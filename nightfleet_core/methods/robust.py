"""Aggregations that a few wrong updates cannot drag far. A pruned weight has no say in them."""

import tempfile
from collections.abc import Callable
from functools import partial
from statistics import median, median_low

import numpy as np

from nightfleet_core.methods.combiner import Aggregate, Combiner, Replies
from nightfleet_core.models.statistics import places_of_statistics, statistics_in
from nightfleet_core.models.weights import flat, shaped
from nightfleet_core.protocol.messages import Trained
from nightfleet_core.values import Array, Arrays

TRIMMED_SHARE = 0.2  # at each end
_BLOCK_NUMBERS = 2**22  # in memory at once


def clipped_mean(combiner: Combiner, previous: Arrays, replies: Replies) -> Arrays:
    """A mean in which no change is larger, and no device weighs more, than the median one.

    Running statistics have no common size to be clipped to, so each takes its median.
    """
    change_in, measured = partial(_change_in, combiner, previous), places_of_statistics(previous)
    sizes = [
        float(np.sqrt(np.nanmean(np.square(np.delete(change_in(each), measured), dtype="f8"))))
        for each in replies.values()
    ]
    limit, most = median_low(sizes), median(each.examples for each in replies.values())
    start = flat(previous)
    total, whole = np.zeros((2, start.size))
    for reply, size in zip(replies.values(), sizes, strict=True):
        change, share = change_in(reply).astype(np.float64), min(reply.examples, most)
        total += share * (limit / size if size > limit else 1) * np.nan_to_num(change)
        whole += share * ~np.isnan(change)
    mean = shaped(start + total / np.maximum(whole, 1), previous)
    if statistics_in(previous):
        mean |= statistics_in(ROBUST["median"](combiner, previous, replies))
    return mean


def _without_extremes(
    cut: Callable[[Array], Array], combiner: Combiner, previous: Arrays, replies: Replies
) -> Arrays:
    """Each weight's mean change, less the `cut(count)` at each end (Yin et al., 2018)."""
    weights, rank = flat(previous), np.arange(len(replies))[:, None]
    with tempfile.TemporaryFile() as file:
        for reply in replies.values():
            file.write(_change_in(combiner, previous, reply).tobytes())
        file.flush()
        changes = np.memmap(file, np.float32, "r", shape=(len(replies), weights.size))
        width = max(1, _BLOCK_NUMBERS // len(replies))
        for first in range(0, weights.size, width):
            block = np.sort(changes[:, first : first + width], axis=0)  # NaN goes last
            count = (~np.isnan(block)).sum(0)
            middle = (rank >= cut(count)) & (rank < count - cut(count))
            total = np.where(middle, block, 0).sum(0, dtype=np.float64)
            weights[first : first + width] += total / np.maximum(middle.sum(0), 1)
    return shaped(weights, previous)


def _change_in(combiner: Combiner, previous: Arrays, reply: Trained) -> Array:
    """The device's change of each weight, flat, with NaN where it pruned."""
    update, layout = combiner.update_in(reply), combiner.layout
    return np.where(
        update.kept_of(previous, layout), update.change_from(previous, layout), np.float32("nan")
    )


def _all_but_the_middle(count: Array) -> Array:
    return np.asarray(np.maximum(count - 1, 0) // 2)


def _a_share(count: Array) -> Array:
    return np.asarray(np.ceil(TRIMMED_SHARE * count - 1e-9).clip(max=_all_but_the_middle(count)))


ROBUST: dict[str, Aggregate] = {
    "clipped": clipped_mean,
    "trimmed": partial(_without_extremes, _a_share),
    "median": partial(_without_extremes, _all_but_the_middle),
}
