"""Works out the shapes of torch's results, and spares it the algebra where they are known."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._dispatch.python import no_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode, in_kernel_invocation_manager
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._pytree import tree_leaves

# Of float32 tensors that are alike, these make one more.
_ALIKE = {
    *("add", "clamp", "clone", "copy_", "div", "full_like", "mul", "rsqrt", "sub"),
    *("gelu", "hardsigmoid", "hardswish", "hardtanh", "relu", "sigmoid", "silu", "tanh"),
    *("gelu_backward", "hardsigmoid_backward", "hardswish_backward", "hardtanh_backward"),
    *("sigmoid_backward", "silu_backward", "tanh_backward", "threshold_backward"),
}
_PLAIN_OPTIONS = None, False, torch.preserve_format, torch.contiguous_format
_PLAIN_VALUES = int | float | str | None | torch.dtype | torch.device
_DEPEND_ON_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


@dataclass(frozen=True)
class _Outline:
    """All that a trace knows of a result."""

    dtype: torch.dtype
    shape: Any
    strides: Any
    offset: Any
    is_view: bool  # of the operator's first argument


class _Unrepeatable(Exception):
    """An operator's result may depend on more than its arguments' outlines."""


class WithoutNumbers(FakeTensorMode):  # type: ignore[no-untyped-call]
    """While it is entered, torch works out only the shapes of its results."""

    def __init__(self, environment: ShapeEnv) -> None:
        super().__init__(shape_env=environment, allow_non_fake_inputs=True)
        self.cache_enabled = False  # with free lengths, a hit in it is slower than the work
        self._environment = environment
        self._known: dict[Any, Any] = {}

    def dispatch(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        if name == "new_empty" and kwargs.keys() <= {"pin_memory"}:
            return self._blank(args[1], args[0].dtype)
        is_plain = name in _ALIKE and all(
            any(each is option for option in _PLAIN_OPTIONS) for each in kwargs.values()
        )
        # torch must see a change to a constant, to forget its number.
        changes_constant = name == "copy_" and getattr(args[0], "constant", None) is not None
        if is_plain and not changes_constant and (first := _common(args)) is not None:
            return args[0] if name == "copy_" else self._blank(first.shape, first.dtype)
        return self._once(func, types, args, kwargs)

    def _once(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        """Loops and repeated blocks ask for the same result many times."""
        key = _key_of(func, args, kwargs)
        if key in self._known:
            return self._filled(self._known[key], args)
        result = super().dispatch(func, types, args, kwargs)
        if key is not None:
            with suppress(_Unrepeatable):
                self._known[key] = _outlined(result, args)
        return result

    def _filled(self, outline: Any, args: Any) -> Any:
        if not isinstance(outline, _Outline):
            return type(outline)(self._filled(each, args) for each in outline)
        shape, strides = outline.shape, outline.strides
        with (
            no_python_dispatcher(),
            in_kernel_invocation_manager(self),
            self._environment.suppress_guards(),
        ):
            if outline.is_view:
                made = args[0].as_strided(shape, strides, outline.offset)
            else:
                made = torch.empty_strided(shape, strides, dtype=outline.dtype, device="meta")
        return FakeTensor(self, made, torch.device("cpu"))

    def _blank(self, shape: Any, dtype: torch.dtype) -> Tensor:
        with no_python_dispatcher(), in_kernel_invocation_manager(self):
            made = torch.empty(shape, dtype=dtype, device="meta")
        return FakeTensor(self, made, torch.device("cpu"))


def _key_of(func: Any, args: Any, kwargs: Any) -> Any:
    """What decides the outline of an operator's result, or None if that cannot be told."""
    if func.namespace == "prim" or func._schema.is_mutable or _DEPEND_ON_VALUES & {*func.tags}:
        return None
    try:
        return func, _described(args), _described([*kwargs.items()])
    except _Unrepeatable:
        return None


def _described(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(_described, value))
    if isinstance(value, torch.SymInt):
        return value.node.expr
    if isinstance(value, _PLAIN_VALUES | torch.layout | torch.memory_format):
        return type(value), value  # 1 and 1.0 are equal, but give results of two types
    _check_is_blank(value)
    return value.dtype, _described((value.shape, value.stride(), value.storage_offset()))


def _outlined(result: Any, args: Any) -> Any:
    if type(result) in (list, tuple):
        return type(result)(_outlined(each, args) for each in result)
    _check_is_blank(result)
    shared = [
        place
        for place, each in enumerate(tree_leaves(args))
        if isinstance(each, Tensor) and storage_of(each) == storage_of(result)
    ]
    is_view = shared == [0] and getattr(args[0], "dtype", None) == result.dtype
    if not is_view and (shared or _formula(result.storage_offset()) != 0):
        raise _Unrepeatable
    return _Outline(result.dtype, result.shape, result.stride(), result.storage_offset(), is_view)


def storage_of(tensor: Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def _check_is_blank(value: Any) -> None:
    """torch keeps the numbers of a small constant, and computes with them."""
    if not isinstance(value, FakeTensor) or value.constant is not None:
        raise _Unrepeatable
    if value.layout != torch.strided or value.is_complex() or value.fake_device.type != "cpu":
        raise _Unrepeatable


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
