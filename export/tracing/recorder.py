"""Notes each operator that torch runs, with the operators that made its tensors.

torch's own `make_fx` does this too, but it also records the arithmetic on every length and stride,
which takes longer than all the rest. Here a length stays a formula.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch._decomp import _core_aten_decompositions_post_autograd
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.utils._python_dispatch import TorchDispatchMode

from export.tracing.shapes import storage_of

_aten = torch.ops.aten
_decompositions = cache(_core_aten_decompositions_post_autograd)


@dataclass(eq=False)
class Value:
    """A tensor between two changes to it."""

    tensor: Tensor  # kept, so that no later tensor gets its address
    shape: torch.Size
    place: int  # of the step that made it, or -1
    is_constant: bool = False  # it is neither an input nor made by a step
    number: Tensor | None = None  # known for a constant, and for one number that follows from such


@dataclass
class Step:
    """One use of an operator, with a `Value` in place of each tensor."""

    operator: Any
    arguments: list[Any]
    options: dict[str, Any]
    result: Any = None
    origin: str = ""

    @property
    def reads(self) -> list[Value]:
        return leaves([self.arguments, self.options], Value)


class Recorder(TorchDispatchMode):
    """Operators named in `kept` stay whole. torch breaks the others down as far as it can."""

    def __init__(self, inputs: Sequence[Tensor], kept: Collection[str]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.inputs = [Value(each, each.shape, -1) for each in inputs]
        self.steps: list[Step] = []
        self._values = {id(each.tensor): each for each in self.inputs}
        self._kept = kept

    def value_of(self, tensor: Tensor) -> Value:
        if id(tensor) not in self._values:
            self._values[id(tensor)] = Value(tensor, tensor.shape, -1, True, tensor)
        return self._values[id(tensor)]

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func.namespace == "prim":
            return func(*args, **kwargs)
        if (pieces := _decomposition(func, name_of(func) in self._kept)) is not None:
            with self:
                if (result := pieces(*args, **kwargs)) is not NotImplemented:
                    return result
        func = _aten.lift_fresh_copy.default if func is _aten.lift_fresh.default else func
        step = Step(func, *replaced([args, kwargs], Tensor, self.value_of))
        if torch.Tag.data_dependent_output in func.tags and _is_known(step):
            return _computed(step)  # such as `torch.tensor(2.0).sqrt().item()`
        result = func(*args, **kwargs)
        step.result = replaced(result, Tensor, self._made)
        if _is_known(step) and _is_one_number(result) and _is_typed_in(step):
            step.result.number = _computed(step)
        elif func._schema.is_mutable:
            self._forget_numbers_in(result)
        self.steps.append(step)
        return result

    def _forget_numbers_in(self, changed: Any) -> None:
        """Or a branch on one of its views would go by the number from before the change."""
        storages = {*map(storage_of, leaves(changed, Tensor))}
        for value in self._values.values():
            if value.number is not None and storage_of(value.tensor) in storages:
                value.number = None

    def _made(self, tensor: Tensor) -> Value:
        self._values[id(tensor)] = made = Value(tensor, tensor.shape, len(self.steps))
        return made


def replaced(values: Any, kind: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of nested lists and dicts, with each member of this kind changed."""
    if isinstance(values, kind):
        return change(values)
    if isinstance(values, list | tuple):
        return [replaced(each, kind, change) for each in values]
    if isinstance(values, dict):
        return {name: replaced(each, kind, change) for name, each in values.items()}
    return values


def leaves(values: Any, kind: Any) -> list[Any]:
    found: list[Any] = []
    replaced(values, kind, found.append)
    return found


@cache
def name_of(op: Any) -> str:
    """Such as "add", whichever overload of it."""
    name = str(op.__name__).partition(".")[0]
    return f"prims.{name}" if op.namespace == "prims" else name


@cache
def _decomposition(op: Any, is_kept: bool) -> Any:
    if not is_kept and op in _decompositions():
        return _decompositions()[op]
    if not op._can_decompose():
        return None
    # Without a kernel of its own it is only a way to write other operators, even if it is kept.
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), "CPU")
    return None if is_kept and has_kernel else op.decompose


def _is_known(step: Step) -> bool:
    given = leaves([step.arguments, step.options], Value | torch.SymInt | torch.SymFloat)
    return bool(given) and all(getattr(each, "number", None) is not None for each in given)


def _is_typed_in(step: Step) -> bool:
    """A module's own tensor may be state, such as a count of steps. No branch may rest on that."""
    is_new = step.operator is _aten.lift_fresh_copy.default
    return is_new or not all(each.is_constant for each in step.reads)


def _is_one_number(result: Any) -> bool:
    return isinstance(result, Tensor) and all(type(n) is int and n == 1 for n in result.shape)


def _computed(step: Step) -> Any:
    arguments, options = replaced([step.arguments, step.options], Value, lambda each: each.number)
    with unset_fake_temporarily():
        return step.operator(*arguments, **options)
