"""How units pass through the operators that only move numbers about."""

import math
from collections.abc import Iterator, Sequence

from export.units.axes import NO_LAYER, Axes, Axis, Run, fresh, like, runs_of
from export.units.following import Use

_MOST_RUNS = 64  # on one axis; each is a line in the plan that devices get


def unchanged(use: Use) -> list[Axes]:
    return [use.first]


def permuted(use: Use) -> list[Axes]:
    axes = list(use.first)
    if "dims" in use.given:
        return [[axes[each] for each in use.given["dims"]]]
    if axes:
        one, other = use.given.get("dim0", 0), use.given.get("dim1", -1)
        axes[one], axes[other] = axes[other], axes[one]
    return [axes]


def expanded(use: Use) -> list[Axes]:
    axes, made = use.first, fresh(use.shape)
    for back in range(1, len(axes) + 1):
        if axes[-back].length == made[-back].length:
            made[-back] = axes[-back]
        elif axes[-back].length > 1:  # it is repeated
            use.keep_whole([axes[-back], made[-back]])
    return [made]


def reshaped(use: Use) -> list[Axes] | None:
    if 0 in use.shape:
        return None
    axes = [axis for axis in use.first if axis.length > 1]
    lengths = [length for length in use.shape if length > 1]
    made = iter(
        axis
        for before, after in _stretches(axes, lengths)
        for axis in _unflattened(use, _flattened(use, before), after)
    )
    return [[next(made) if length > 1 else Axis(1, NO_LAYER) for length in use.shape]]


def _stretches(axes: Axes, lengths: list[int]) -> Iterator[tuple[Axes, list[int]]]:
    """The shortest stretches of the old axes and the new lengths that hold the same numbers."""
    while axes:
        before, after = [axes.pop(0)], [lengths.pop(0)]
        while gap := math.prod(axis.length for axis in before) - math.prod(after):
            if gap < 0:
                before.append(axes.pop(0))
            else:
                after.append(lengths.pop(0))
        yield before, after


def _flattened(use: Use, axes: Axes) -> Axis:
    if len(axes) == 1:
        return axes[0]
    lengths = [axis.length for axis in axes]
    free = [place for place, axis in enumerate(axes) if axis.is_free]
    if len(free) == 1:
        [place] = free
        each, repeats = math.prod(lengths[place + 1 :]), math.prod(lengths[:place])
        if (runs := len(runs_of(axes[place]))) == 1 or runs * repeats <= _MOST_RUNS:
            return Axis(math.prod(lengths), runs=[Run(axes[place], each, repeats)])
    use.keep_whole(axes, "its units are flattened together with others.")
    return Axis(math.prod(lengths), NO_LAYER)


def _unflattened(use: Use, axis: Axis, lengths: Sequence[int]) -> Axes:
    if len(lengths) == 1:
        return [axis]
    made, (run, *others) = fresh(lengths, NO_LAYER), runs_of(axis)
    for place, length in enumerate(lengths):
        if not others and (math.prod(lengths[:place]), length) == (run.repeats, run.axis.length):
            return [*made[:place], like(run.axis), *made[place + 1 :]]
    use.keep_whole([axis], "its units are spread over several axes, as attention's heads are.")
    return made


def concatenated(use: Use) -> list[Axes]:
    parts = [use.axes_of(each) for each in use.tensors if each.numel()]
    at = use.given.get("dim", 0) % len(use.shape)
    if use.operator == "stack":
        parts = [[*axes[:at], Axis(1, NO_LAYER), *axes[at:]] for axes in parts]
    made = []
    for place, axes in enumerate(zip(*parts, strict=True)):
        if place == at and len(axes) <= _MOST_RUNS:
            made.append(Axis(use.shape[at], runs=[Run(axis) for axis in axes]))
        elif place == at:
            use.keep_whole(axes)
            made += fresh([use.shape[at]], NO_LAYER)
        else:
            for axis in axes[1:]:
                use.join(axes[0], axis)
            made.append(like(axes[0]))
    return [made] if parts else []


def split(use: Use) -> list[Axes]:
    """Equal pieces, such as a recurrence's gates, each have units of their own."""
    axes, at = use.first, use.given.get("dim", 0) % len(use.first)
    pieces = fresh(each.shape[at] for each in use.results)
    if len({piece.length for piece in pieces}) > 1 or len(pieces) > _MOST_RUNS:
        use.keep_whole([axes[at], *pieces])
    else:
        use.join(axes[at], Axis(axes[at].length, runs=[Run(piece) for piece in pieces]))
    return [[*map(like, axes[:at]), like(piece), *map(like, axes[at + 1 :])] for piece in pieces]


def gated(use: Use) -> list[Axes]:
    made, at = [*map(like, use.first)], use.given.get("dim", -1)
    [half] = fresh([use.shape[at]])
    use.join(made[at], Axis(made[at].length, runs=[Run(half, repeats=2)]))
    made[at] = like(half)
    return [made]


def along(use: Use) -> list[Axes] | None:
    """An operator that picks or mixes places by their numbers, along the axes that it names."""
    named = use.given.get("dim", use.given.get("dims", 0 if use.operator in _FROM_0 else -1))
    named, axes = [named] if isinstance(named, int) else named, use.first
    if not axes or not named:
        return None
    if use.operator == "slice" and use.given.get("end") in (None, 2**63 - 1):
        named = named if use.shape != use.tensors[0].shape else []
    return _but_for(use, {each % len(axes) for each in named})


_FROM_0 = ("slice", "unbind")


def padded(use: Use) -> list[Axes]:
    pads = use.given.get("pad") or use.given["padding"]
    return _but_for(use, {len(use.shape) - 1 - at // 2 for at, pad in enumerate(pads) if pad})


def resampled(use: Use) -> list[Axes]:
    """Pooling and upsampling, whose names say how many axes are positions."""
    positions = next(count for count in (1, 2, 3) if f"{count}d" in use.operator)
    return _but_for(use, set(range(len(use.shape) - positions, len(use.shape))))


def indexed(use: Use) -> list[Axes]:
    """The axes after the last index pass, as in `states[rows, lengths - 1]`."""
    axes, indices = use.first, [each for each in use.given["indices"] if each is not None]
    taken = len(use.given["indices"]) + sum(
        each.ndim - 1 for each in indices if each.dtype.itemsize == 1
    )
    rest = [*map(like, axes[taken:])]
    use.keep_whole([*axes[:taken], *(axis for each in indices for axis in use.axes_of(each))])
    return [[*fresh(use.shape[: len(use.shape) - len(rest)], NO_LAYER), *rest]]


def _but_for(use: Use, places: set[int]) -> list[Axes]:
    """The first argument's axes. Those at these places stay whole, or are gone."""
    axes, others = use.first, use.tensors[1:]
    use.keep_whole([*(axes[at] for at in places), *(a for t in others for a in use.axes_of(t))])
    if len(use.shape) < len(axes):
        return [[like(axis) for at, axis in enumerate(axes) if at not in places]] * len(use.results)
    return [
        [
            Axis(length, NO_LAYER) if at in places else like(axes[at])
            for at, length in enumerate(each.shape)
        ]
        for each in use.results
    ]
