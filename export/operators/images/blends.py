"""Which places of an axis each place of a resampled axis is made from, and in what shares.

Each function takes the two lengths and its settings. It gives two tables with a row for each place
that is made: the places that it reads, and their shares.
"""

from collections.abc import Callable

import numpy as np

from nightfleet_core.values import Array

Blend = tuple[Array, Array]
_CUBIC = -0.75  # as torch has it


def _sum(given: int, made: int, size: float, stride: float, pad: float) -> Blend:
    places = np.add.outer(np.arange(made) * stride - pad, np.arange(size))
    return places, (places >= 0) & (places < given)


def _mean(given: int, made: int, size: float, stride: float, pad: float, counts: float) -> Blend:
    places, inside = _sum(given, made, size, stride, pad)
    counted = places < given + pad if counts else inside
    return places, inside / counted.sum(1, keepdims=True)


def _area(given: int, made: int) -> Blend:
    at = np.arange(made)[:, None]
    starts, ends = at * given // made, -(-(at + 1) * given // made)
    places = starts + np.arange((ends - starts).max())
    return np.minimum(places, ends - 1), (places < ends) / (ends - starts)


def _copies(places: Array) -> Blend:
    return places.reshape(-1, 1), np.ones((places.size, 1))


def _apart(given: int, made: int, size: float) -> Blend:
    """The windows of `_area` side by side. A short one repeats its last place."""
    return _copies(_area(given, made // int(size))[0])


def _nearest(offset: float) -> Callable[..., Blend]:
    def blend(given: int, made: int, scale: float, _aligns: float) -> Blend:
        at = np.arange(made, dtype=np.float32) + offset
        return _copies(np.floor(at * np.float32(1 / scale)))

    return blend


def _sources(given: int, made: int, scale: float, aligns: float) -> Array:
    if aligns:
        return np.linspace(0, given - 1, made)
    return (np.arange(made) + 0.5) / scale - 0.5


def _linear(given: int, made: int, scale: float, aligns: float) -> Blend:
    sources = _sources(given, made, 1 if given == made else scale, aligns)[:, None]
    places = np.floor(sources) + np.arange(2)
    return places, 1 - abs(places - sources)


def _cubic(given: int, made: int, scale: float, aligns: float) -> Blend:
    sources = _sources(given, made, scale, aligns)[:, None]
    places = np.floor(sources) + np.arange(-1, 3)
    gap = abs(places - sources)
    near = ((_CUBIC + 2) * gap - _CUBIC - 3) * gap * gap + 1
    return places, np.where(gap <= 1, near, _CUBIC * (((gap - 5) * gap + 8) * gap - 4))


def _reflect(given: int, made: int, before: float) -> Blend:
    return _copies(given - 1 - abs(given - 1 - abs(np.arange(made) - before)))


KINDS: dict[str, Callable[..., Blend]] = {
    "sum": _sum,
    "mean": _mean,
    "area": _area,
    "apart": _apart,
    "nearest": _nearest(0),
    "nearest-exact": _nearest(0.5),
    "linear": _linear,
    "cubic": _cubic,
    "reflect": _reflect,
    "replicate": lambda _, made, before: _copies(np.arange(made) - before),
    "circular": lambda given, made, before: _copies((np.arange(made) - before) % given),
}


def blend_of(kind: str, given: int, made: int, *settings: float) -> Blend:
    """A place beyond an edge reads that edge."""
    places, shares = KINDS[kind](given, made, *settings)
    return places.clip(0, given - 1).astype(np.int64), shares.astype(np.float32)


def reversed_blend(blend: Blend, given: int) -> Blend:
    """The same shares, from the places made back to those given. It passes a gradient back."""
    places, shares = blend
    rows, columns = np.nonzero(shares)
    order = np.argsort(places[rows, columns], kind="stable")
    rows, columns = rows[order], columns[order]
    sources = places[rows, columns]
    turns = np.arange(len(sources)) - np.searchsorted(sources, sources)
    back = np.zeros((given, turns.max(initial=0) + 1), np.int64)
    parts = np.zeros(back.shape, np.float32)
    back[sources, turns], parts[sources, turns] = rows, shares[rows, columns]
    return back, parts
