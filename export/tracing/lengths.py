"""The free lengths of a model's axes, and what torch comes to assume about them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import sympy  # type: ignore[import-untyped]
from torch import nn
from torch._guards import Source
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv

from export.tracing.shapes import WithoutNumbers
from export.tracing.spared_imports import as_if_imported

# torch takes the branches that this length would take. 0 and 1 would make it drop an axis.
_TRACED_LENGTH = 101
_LONGEST_AXIS = 5000


class FreeLengths:
    """A symbol for each axis, and the mode in which tensors may have those lengths."""

    def __init__(self, axes: Sequence[str]) -> None:
        with as_if_imported():
            self._environment = environment = ShapeEnv(duck_shape=False)
            self.without_numbers = WithoutNumbers(environment)
        self.lengths: dict[str, Any] = {}
        self._traced, self.axes = {}, {}  # by symbol
        for index, axis in enumerate(axes):
            example = _TRACED_LENGTH + 2 * index
            symbol = environment.create_symbol(example, _Axis(axis), DimDynamic.DYNAMIC)
            self._traced[symbol], self.axes[symbol] = sympy.Integer(example), axis
            self.lengths[axis] = environment.create_symintnode(symbol, hint=example)

    @property
    def assume_nothing(self) -> bool:
        known = self._environment
        return not (known.guards or known.replacements or known.deferred_runtime_asserts)

    def turning_points(self) -> Iterator[tuple[str, int]]:
        """For each branch on a length, the lengths near its numbers that take the other side."""
        traced = self._traced
        for condition in {guard.expr for guard in self._environment.guards}:
            numbers = {1, *(abs(int(number)) for number in condition.atoms(sympy.Integer))}
            marks = {one // other for one in numbers for other in numbers if other}
            near = {mark + side for mark in marks for side in (-1, 0, 1)}
            for symbol in condition.free_symbols & traced.keys():
                turning = [
                    length
                    for length in sorted(near)
                    if 1 < length <= _LONGEST_AXIS
                    and condition.xreplace(traced | {symbol: sympy.Integer(length)}) == sympy.false
                ]
                yield from ((self.axes[symbol], length) for length in turning[:1])


_LATEST: WeakKeyDictionary[nn.Module, FreeLengths] = WeakKeyDictionary()


def free_lengths(model: nn.Module, axes: Sequence[str]) -> FreeLengths:
    """A model's graphs have many shapes in common, but none may inherit what another assumed."""
    latest = _LATEST.get(model)
    if latest is None or [*latest.lengths] != [*axes] or not latest.assume_nothing:
        latest = _LATEST[model] = FreeLengths(axes)
    return latest


@dataclass(frozen=True)
class _Axis(Source):
    """Where a free length comes from. torch's own kinds of source would load its compiler."""

    axis: str

    @property
    def _name_template(self) -> str:
        return self.axis
