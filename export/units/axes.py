"""The axes of tensors, and which of them count the same units."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

NO_LAYER = ""  # why inputs, outputs and positions stay whole, which needs no telling

_SERIALS = count(1)


@dataclass(eq=False)
class Axis:
    """One axis of a tensor. It counts units of its own, or is made of `runs` of other axes'."""

    length: int
    whole: str | None = None  # why its units cannot be pruned, if they cannot
    runs: list["Run"] = field(default_factory=list)
    made_at: int = 0  # when a product first gave one result for each place on it, if ever
    is_read: bool = False  # a product sums over it
    is_scale: bool = False  # it is a norm's factors
    serial: int = field(default_factory=_SERIALS.__next__)

    @property
    def is_free(self) -> bool:
        return any(run.axis.whole is None for run in runs_of(self))

    def note_made(self) -> None:
        self.made_at = self.made_at or next(_SERIALS)


class Run(NamedTuple):
    """A stretch that lists another axis's units `repeats` times, with `each` places for a unit."""

    axis: Axis
    each: int = 1
    repeats: int = 1

    @property
    def places(self) -> int:
        """For one unit."""
        return self.each * self.repeats


Axes = list[Axis]


def fresh(shape: Iterable[int], whole: str | None = None) -> Axes:
    return [Axis(length, whole if length > 1 else NO_LAYER) for length in shape]


def runs_of(axis: Axis) -> list[Run]:
    """What the axis is made of, down to axes that count units of their own."""
    if not axis.runs:
        return [Run(axis)]
    found = []
    for part, each, repeats in axis.runs:
        inner = [Run(run.axis, run.each * each, run.repeats) for run in runs_of(part)]
        if len(inner) == 1:
            found.append(inner[0]._replace(repeats=inner[0].repeats * repeats))
        else:
            found += inner * repeats
    axis.runs = found
    return found


def like(axis: Axis) -> Axis:
    """The same units on a new tensor, whose use says nothing of the old one."""
    return Axis(axis.length, runs=runs_of(axis))


def keep_whole(axes: Iterable[Axis], why: str) -> None:
    for axis in axes:
        for run in runs_of(axis):
            if run.axis.whole is None or why == NO_LAYER:
                run.axis.whole = why


def join(one: Axis, other: Axis) -> bool:
    """Make two axes of one length count the same units, unless they are laid out differently."""
    ours, theirs = runs_of(one), runs_of(other)
    plain = [runs for runs in (ours, theirs) if len(runs) == 1 and runs[0].places == 1]
    if ours == theirs:
        return True
    if plain:
        # The newer gives way, so that chains stay short however long a loop runs.
        newer = max(plain, key=lambda runs: runs[0].axis.serial)
        axis = newer[0].axis
        axis.runs = theirs if newer is ours else ours
        if axis.whole is not None:
            keep_whole([axis], axis.whole)
        return True
    return _pattern(ours) == _pattern(theirs) and all(
        join(mine.axis, its.axis) for mine, its in zip(ours, theirs, strict=True)
    )


def _pattern(runs: list[Run]) -> list[tuple[int, int, int]]:
    return [(run.axis.length, run.each, run.repeats) for run in runs]
