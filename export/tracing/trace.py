"""A computation as torch recorded it, in terms that owe nothing to torch."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nightfleet_core.values import Arrays

# An int, or a sympy formula of the free axes, such as `batch * stations`.
Length = Any


@dataclass(frozen=True)
class Slot:
    """A tensor in a trace, known only by its name, type and shape."""

    name: str
    dtype: str  # as NumPy names it
    shape: tuple[Length, ...]


@dataclass(frozen=True)
class Call:
    """One use of a torch operator in a trace."""

    operator: str  # as ATen names it
    arguments: Sequence[Any]
    options: Mapping[str, Any]
    result: Slot | list[Slot]
    origin: str = ""  # the module and the line that made it


@dataclass(frozen=True)
class Trace:
    """A model's computation, as the list of operator calls from its inputs to its outputs."""

    inputs: Mapping[str, Slot]
    constants: Arrays  # by the names of their slots
    calls: Sequence[Call]
    outputs: Mapping[str, Slot]
    turning_points: set[tuple[str, int]]  # lengths of free axes that would take another branch
    frozen: Collection[str] = ()  # the inputs that join a graph when it is opened
