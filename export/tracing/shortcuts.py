"""Spares torch the work in a trace that no graph needs."""

import gc
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.fx.experimental.sym_node import SymNode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

_ALGEBRA = "_add", "_sub", "_mul", "_eq", "_ne", "_lt", "_le", "_gt", "_ge", "_sym_max"


@contextmanager
def without_needless_work() -> Iterator[None]:
    with ExitStack() as changes:
        # torch would describe each tensor's layout in memory, which no graph needs.
        describer = "torch.fx.experimental.proxy_tensor._extract_tensor_metadata"
        changes.enter_context(mock.patch(describer, lambda _: None))
        # To say which line made a free length, torch would load much of its own compiler.
        changes.enter_context(mock.patch.object(ShapeEnv, "_get_user_frame", lambda _: None))
        steps = {name: _remembering(getattr(SymNode, name)) for name in _ALGEBRA}
        changes.enter_context(mock.patch.multiple(SymNode, **steps))
        if gc.isenabled():  # a trace leaves little garbage, and each search reads all of torch
            gc.disable()
            changes.callback(gc.enable)
        yield


def _remembering(step: Callable[[SymNode, SymNode], SymNode]) -> Any:
    """torch works out the same few strides for every tensor."""
    known: dict[tuple[Any, ...], SymNode] = {}

    def remembered(one: SymNode, other: SymNode) -> SymNode:
        if get_proxy_mode():  # the model's own arithmetic, which must be recorded
            return step(one, other)
        key = one.expr, one.pytype, other.expr, other.pytype
        if key not in known:
            known[key] = step(one, other)
        return known[key]

    return remembered
