"""Where stand-ins, and the operators that they call, are entered."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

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
