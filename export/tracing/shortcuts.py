"""Spares torch the work in a trace that no graph needs."""

import gc
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

from torch.fx.experimental import symbolic_shapes
from torch.fx.experimental.sym_node import SymNode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from export.tracing.spared_imports import without_dynamo

_ALGEBRA = "_add", "_sub", "_mul", "_eq", "_ne", "_lt", "_le", "_gt", "_ge", "_sym_max"


@contextmanager
def without_needless_work() -> Iterator[None]:
    with ExitStack() as changes:
        changes.enter_context(without_dynamo())
        # To log which line made a free length, torch would load much of its own compiler.
        changes.enter_context(mock.patch.object(ShapeEnv, "_get_user_frame", lambda _: None))
        changes.enter_context(mock.patch.object(symbolic_shapes, "trace_structured", _no_log))
        steps = {name: _remembering(getattr(SymNode, name)) for name in _ALGEBRA}
        changes.enter_context(mock.patch.multiple(SymNode, **steps))
        if gc.isenabled():  # a trace leaves little garbage, and each search reads all of torch
            gc.disable()
            changes.callback(gc.enable)
        yield


def _no_log(*_: Any, **__: Any) -> None:
    pass


def _remembering(step: Callable[[SymNode, SymNode], SymNode]) -> Any:
    """torch works out the same few strides for every tensor."""
    known: dict[tuple[Any, ...], SymNode] = {}

    def remembered(one: SymNode, other: SymNode) -> SymNode:
        key = one.expr, one.pytype, other.expr, other.pytype
        if key not in known:
            known[key] = step(one, other)
        return known[key]

    return remembered
