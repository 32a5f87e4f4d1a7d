"""Spares torch the algebra on free lengths where a result's shape is plain to see."""

from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensorMode

# Of float32 tensors that are alike, these make one more.
_ALIKE = {
    *("add", "clamp", "clone", "copy_", "div", "full_like", "mul", "rsqrt", "sub"),
    *("gelu", "hardsigmoid", "hardswish", "hardtanh", "relu", "sigmoid", "silu", "tanh"),
    *("gelu_backward", "hardsigmoid_backward", "hardswish_backward", "hardtanh_backward"),
    *("sigmoid_backward", "silu_backward", "tanh_backward", "threshold_backward"),
}
_PLAIN_OPTIONS = None, False, torch.preserve_format, torch.contiguous_format


class WithoutNumbers(FakeTensorMode):
    """While it is entered, torch works out only the shapes of its results."""

    def dispatch(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        is_plain = name in _ALIKE and all(
            any(each is option for option in _PLAIN_OPTIONS) for each in kwargs.values()
        )
        if not is_plain or (first := _common(args)) is None:
            return super().dispatch(func, types, args, kwargs)
        if name == "copy_":
            return args[0]
        options = {"dtype": first.dtype, "device": torch.device("cpu")}
        made = torch.ops.aten.empty_strided.default
        return super().dispatch(made, types, (first.shape, first.stride()), options)


def without_descriptions() -> AbstractContextManager[Any]:
    """torch would describe each tensor's layout in memory, which no graph needs."""
    return mock.patch("torch.fx.experimental.proxy_tensor._extract_tensor_metadata", lambda _: None)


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
