"""Watches torch's operators run, and keeps the axes of every tensor that they make."""

import sys
import traceback
from collections.abc import Callable, Iterable, MutableMapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from export.tracing.origin import origin_in
from export.units.axes import Axes, Axis, fresh, join, keep_whole

_CONSTANT = "its units meet a frozen weight or a constant."


@dataclass(frozen=True)
class Use:
    """One use of an operator, with its arguments by their names in ATen."""

    operator: str
    given: dict[str, Any]
    results: list[Tensor]
    axes_of: Callable[[Tensor], Axes]

    @property
    def tensors(self) -> list[Tensor]:
        return [each for each in tree_leaves([*self.given.values()]) if isinstance(each, Tensor)]

    @property
    def first(self) -> Axes:
        return self.axes_of(self.tensors[0])

    @property
    def shape(self) -> torch.Size:
        return self.results[0].shape

    def join(self, one: Axis, other: Axis) -> None:
        if not join(one, other):
            self.keep_whole([one, other])

    def keep_whole(self, axes: Iterable[Axis], why: str = "") -> None:
        if free := [axis for axis in axes if axis.is_free]:
            why = why or f"its units pass through `{self.operator}`, which needs them all."
            origin = origin_in(traceback.walk_stack(sys._getframe()))
            keep_whole(free, f"{why} {origin}".strip())


# Gives the axes of each result. Those that it leaves out, or all if it gives None, stay whole.
Rule = Callable[[Use], list[Axes] | None]


class Following(TorchDispatchMode):
    """While it is entered, `axes` holds the axes of every tensor that is computed."""

    def __init__(self, rule_for: Callable[[Any, str], Rule | None]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._rule_for = rule_for
        self.axes: MutableMapping[Tensor, Axes] = WeakIdKeyDictionary()
        self._counted: MutableMapping[Tensor, Axis] = WeakIdKeyDictionary()  # by places along it

    def axes_of(self, tensor: Tensor) -> Axes:
        known = self.axes.get(tensor)
        return fresh(tensor.shape, _CONSTANT) if known is None else known

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        names = (argument.name for argument in func._schema.arguments)
        use = Use(
            func.overloadpacket.__name__.strip("_"),
            dict(zip(names, args, strict=False)) | (kwargs or {}),
            [each for each in tree_leaves(result) if isinstance(each, Tensor)],
            self.axes_of,
        )
        # Pruning renumbers units. Most models never read the places that `max` also gives.
        counted = (self._counted[each] for each in use.tensors if each in self._counted)
        use.keep_whole(counted, "its units are chosen by their numbers, as experts are.")
        if use.operator in ("max", "min") and len(use.results) == 2 and use.first:
            self._counted[use.results[1]] = use.first[use.given["dim"]]
        rule = self._rule_for(func, use.operator)
        if (found := rule(use) if rule else None) is None:
            use.keep_whole(axis for each in use.tensors for axis in self.axes_of(each))
        unknown = f"its units meet the result of `{use.operator}`."
        for index, tensor in enumerate(use.results):
            is_known = found is not None and index < len(found)
            self.axes[tensor] = found[index] if found and is_known else fresh(tensor.shape, unknown)
        return result
