"""Where stand-ins, and the operators that they call, are entered."""

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any, TypeVar

import torch
from torch import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])

# One that returns `NotImplemented` leaves that call to torch.
STAND_INS: dict[Callable[..., Any], Callable[..., Any]] = {}

_LIBRARY = torch.library.Library("nightfleet", "DEF")  # type: ignore[no-untyped-call]


def stands_in_for(*functions: Callable[..., Any]) -> Callable[[Function], Function]:
    def register(stand_in: Function) -> Function:
        STAND_INS.update(dict.fromkeys(functions, stand_in))
        return stand_in

    return register


def whole(schema: str, blank: Callable[..., Any], real: Callable[..., Any] | None = None) -> Any:
    """An operator that a trace keeps whole. `blank` gives empty tensors of its results' shapes."""
    name = _LIBRARY.define(schema)  # type: ignore[no-untyped-call]
    torch.library.register_fake(f"nightfleet::{name}", blank, lib=_LIBRARY)
    if real is not None:
        _LIBRARY.impl(name, real, "CPU")  # type: ignore[no-untyped-call]
    return getattr(torch.ops.nightfleet, name).default


def with_gradient(step: Callable[..., tuple[Any, Callable[[Tensor], Any]]]) -> Callable[..., Any]:
    """`step` gives its result, and a function from that result's gradient to its first arguments'.

    Of several results, only the first has a gradient.
    """

    class Step(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, *arguments: Any) -> Any:
            result, context.back = step(*arguments)
            if isinstance(result, tuple):
                context.mark_non_differentiable(*result[1:])
            context.set_materialize_grads(False)
            return result

        @staticmethod
        def backward(context: Any, *upstream: Tensor) -> Any:
            found = () if upstream[0] is None else context.back(upstream[0])
            pairs = zip_longest(found, context.needs_input_grad)
            return tuple(gradient if is_needed else None for gradient, is_needed in pairs)

    return Step.apply


def is_learning(*tensors: Tensor | None) -> bool:
    """Whether a gradient will pass through a step on these tensors."""
    return torch.is_grad_enabled() and any(
        each is not None and each.requires_grad for each in tensors
    )


def each_axis(numbers: Any, rank: int) -> list[Any]:
    """torch lets one number stand for all axes."""
    given = list(numbers) if isinstance(numbers, Sequence) else [numbers]
    return given * rank if len(given) == 1 else given


def sides_of(x: Tensor) -> list[int]:
    """The lengths after the batch and the channels. A free one is fixed from here on."""
    return [int(length) for length in x.shape[2:]]


def require(condition: bool, complaint: str) -> None:
    if not condition:
        raise RuntimeError(complaint)


def require_equal(one: Any, other: Any, complaint: str) -> None:
    """Unlike `if`, this tells torch that two free lengths are one."""
    formulas = {each if isinstance(each, int) else each.node.expr for each in (one, other)}
    if len(formulas) > 1:
        torch._check(one == other, lambda: complaint)  # type: ignore[no-untyped-call]
