"""Spares torch the algebra on free lengths where a result's shape is plain to see."""

import gc
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch._dispatch.python import no_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode, in_kernel_invocation_manager
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.fx.experimental.sym_node import SymNode

# Of float32 tensors that are alike, these make one more.
_ALIKE = {
    *("add", "clamp", "clone", "copy_", "div", "full_like", "mul", "rsqrt", "sub"),
    *("gelu", "hardsigmoid", "hardswish", "hardtanh", "relu", "sigmoid", "silu", "tanh"),
    *("gelu_backward", "hardsigmoid_backward", "hardswish_backward", "hardtanh_backward"),
    *("sigmoid_backward", "silu_backward", "tanh_backward", "threshold_backward"),
}
_PLAIN_OPTIONS = None, False, torch.preserve_format, torch.contiguous_format
_ALGEBRA = "_add", "_sub", "_mul", "_eq", "_ne", "_lt", "_le", "_gt", "_ge", "_sym_max"


class WithoutNumbers(FakeTensorMode):  # type: ignore[no-untyped-call]
    """While it is entered, torch works out only the shapes of its results."""

    def dispatch(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        if name == "new_empty" and kwargs.keys() <= {"pin_memory"}:
            return self._blank(args[1], args[0].dtype)
        is_plain = name in _ALIKE and all(
            any(each is option for option in _PLAIN_OPTIONS) for each in kwargs.values()
        )
        if not is_plain or (first := _common(args)) is None:
            return super().dispatch(func, types, args, kwargs)
        return args[0] if name == "copy_" else self._blank(first.shape, first.dtype)

    def _blank(self, shape: Any, dtype: torch.dtype) -> Tensor:
        with no_python_dispatcher(), in_kernel_invocation_manager(self):
            made = torch.empty(shape, dtype=dtype, device="meta")
        return FakeTensor(self, made, torch.device("cpu"))


@contextmanager
def without_needless_work() -> Iterator[None]:
    with ExitStack() as changes:
        # torch would describe each tensor's layout in memory, which no graph needs.
        describer = "torch.fx.experimental.proxy_tensor._extract_tensor_metadata"
        changes.enter_context(mock.patch(describer, lambda _: None))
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


def _common(args: Any) -> Tensor | None:
    """The first tensor, if all are float32, in order in memory, and of one shape or of none."""
    tensors = [each for each in args if isinstance(each, Tensor)]
    if not tensors or any(each.dtype != torch.float32 for each in tensors):
        return None
    shapes = {tuple(map(_formula, each.shape)) for each in tensors if each.ndim}
    is_alike = shapes <= {tuple(map(_formula, tensors[0].shape))}
    return tensors[0] if is_alike and _is_in_order(tensors[0]) else None


def _formula(length: Any) -> Any:
    return length.node.expr if isinstance(length, torch.SymInt) else length


def _is_in_order(tensor: Tensor) -> bool:
    step = 1
    for pair in zip(reversed(tensor.shape), reversed(tensor.stride()), strict=True):
        length, stride = (n.node.hint if isinstance(n, torch.SymInt) else n for n in pair)
        if length is None or stride != step:
            return False
        step *= length
    return True
