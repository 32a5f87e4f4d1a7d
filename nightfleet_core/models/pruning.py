"""Pruning removes whole units: it slices every weight that a unit touches."""

from types import EllipsisType

import numpy as np

from nightfleet_core.models.graphs import Layer, Layout, Span
from nightfleet_core.models.statistics import is_statistic
from nightfleet_core.values import Array, Arrays

MAX_RATIO = 0.9

Mask = dict[str, Array]  # for each prunable layer, a flag for each unit: whether it is kept


def kept_units(units: int, ratio: float) -> int:
    return max(1, round(units * (1 - ratio)))


def magnitudes(weights: Arrays, layer: Layer) -> Array:
    """The L2 norm of each unit's incoming weights."""
    rows = [
        np.moveaxis(weights[name], axis, 0)[_stretch(span, layer)]
        .reshape(span.repeats, layer.units, -1)
        .swapaxes(0, 1)
        .reshape(layer.units, -1)
        for name, axis in layer.incoming.items()
        for span in layer.spans_in(name)
        if span.axis == axis and not is_statistic(name)
    ]
    return np.asarray(np.linalg.norm(np.concatenate(rows, axis=1), axis=1))


def keep_highest(importance: Array, ratio: float) -> Array:
    kept = np.zeros(importance.size, bool)
    kept[np.argsort(-importance, kind="stable")[: kept_units(importance.size, ratio)]] = True
    return kept


def mask_by_magnitude(weights: Arrays, layout: Layout, ratio: float) -> Mask:
    return {
        name: keep_highest(magnitudes(weights, layer) if ratio else np.ones(layer.units), ratio)
        for name, layer in layout.layers.items()
    }


def is_mask_for(mask: Mask, layout: Layout, ratio: float | None) -> bool:
    """None stands for any ratio."""
    return mask.keys() == layout.layers.keys() and all(
        mask[name].dtype == bool
        and mask[name].shape == (layer.units,)
        and (ratio is None or mask[name].sum() == kept_units(layer.units, ratio))
        for name, layer in layout.layers.items()
    )


def mask_to_serve(trained: Mask, weights: Arrays, layout: Layout, ratio: float) -> Mask:
    """The units that the device last trained together, unless its ratio has changed since."""
    if is_mask_for(trained, layout, ratio):
        return trained
    return mask_by_magnitude(weights, layout, ratio)


def prune(weights: Arrays, layout: Layout, mask: Mask) -> Arrays:
    return {
        name: array[kept_places(name, array.shape, layout, mask)] for name, array in weights.items()
    }


def restore(pruned: Arrays, onto: Arrays, layout: Layout, mask: Mask) -> Arrays:
    """Whole weights again: those that were pruned away are as in `onto`."""
    whole = {name: array.copy() for name, array in onto.items()}
    for name, array in whole.items():
        array[kept_places(name, array.shape, layout, mask)] = pruned[name]
    return whole


def kept_places(
    weight: str, shape: tuple[int, ...], layout: Layout, mask: Mask
) -> tuple[Array | EllipsisType, ...]:
    """An index of the part of a whole weight that the mask keeps."""
    flags: dict[int, Array] = {}
    for name, layer in layout.layers.items():
        if (weight in layer.incoming or weight in layer.outgoing) and not mask[name].all():
            for span in layer.spans_in(weight):
                kept = flags.setdefault(span.axis % len(shape), np.ones(shape[span.axis], bool))
                kept[_stretch(span, layer)] = np.tile(mask[name].repeat(span.each), span.repeats)
    if not flags:
        return (...,)
    # Later axes need no index, and are copied much faster without one.
    return np.ix_(*(flags.get(axis, np.arange(shape[axis])) for axis in range(max(flags) + 1)))


def _stretch(span: Span, layer: Layer) -> slice:
    return slice(span.start, span.start + span.places * layer.units)
