"""What changes in torch while a model is traced."""

import builtins
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from export.stand_ins import STAND_INS
from export.stand_ins.table import stands_in_for
from export.tracing.origin import origin_in
from export.tracing.recorder import Step
from nightfleet_core.errors import Refusal

_DEVICE = torch.ops.prim.device.default


@contextmanager
def while_tracing(
    model: nn.Module, steps: list[Step], after_each: Callable[[], None]
) -> Iterator[None]:
    """`steps` is the list that the operators are being recorded in."""
    with ExitStack() as modes:
        modes.enter_context(sdpa_kernel(SDPBackend.MATH))
        # It compares a mask's values, only to choose a quicker kernel.
        modes.enter_context(
            mock.patch(
                "torch.nn.modules.transformer._detect_is_causal_mask",
                lambda mask, is_causal=None, size=None: is_causal is True,
            )
        )
        # Python's own `len` would fix a free length.
        for name in {type(module).__module__ for module in model.modules()}:
            if name in sys.modules and not name.startswith("torch."):
                modes.enter_context(mock.patch.object(sys.modules[name], "len", _len, create=True))
        modes.enter_context(_Operators(steps, after_each))
        modes.enter_context(_Functions())
        yield


def _len(sized: Any) -> int:
    return sized.shape[0] if isinstance(sized, Tensor) else builtins.len(sized)


@stands_in_for(Tensor.data.__set__)  # type: ignore[attr-defined]
def _set_data(tensor: Tensor, values: Tensor) -> None:
    """No operator runs for `tensor.data = values`, so a trace would miss it."""
    if tensor.requires_grad:
        raise Refusal(
            "it changes a weight while it runs, which only the optimiser may. Compute with a "
            "changed copy instead, as torch.nn.utils.parametrize does."
        )
    tensor.copy_(values.detach())


class _Functions(TorchFunctionMode):
    """Calls each function's stand-in, if it has one."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in STAND_INS and (result := STAND_INS[func](*args, **kwargs)) is not NotImplemented:
            return result
        return func(*args, **kwargs)


class _Operators(TorchDispatchMode):
    """Leaves `copy_` as the only operator that works in place, and notes each step's origin."""

    def __init__(self, steps: list[Step], after_each: Callable[[], None]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._steps, self._after_each = steps, after_each
        self._origins: dict[int, str] = {}  # by the number of a step of the backward pass

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is _DEVICE:  # torch asks this many times for each operator
            return args[0].device
        if func.namespace == "prim":
            return func(*args, **(kwargs or {}))
        count = len(self._steps)
        if (pure := _out_of_place(func)) is None:
            result = func(*args, **(kwargs or {}))
        else:
            result = args[0].copy_(pure(*args, **(kwargs or {})))
        self._after_each()
        origin = self._origin()
        for step in self._steps[count:]:
            step.origin = origin
        return result

    def _origin(self) -> str:
        if (step := torch._C._current_autograd_node()) is not None:
            return self._origins.get(step._sequence_nr(), "")
        origin = origin_in(traceback.walk_stack(sys._getframe()))
        self._origins.setdefault(torch.autograd._get_sequence_nr() - 1, origin)
        return origin


def _out_of_place(func: Any) -> Any:
    name = func.overloadpacket.__name__
    if not name.endswith("_") or name == "copy_" or torch.Tag.inplace_view in func.tags:
        return None
    if name == "zero_":
        return torch.zeros_like
    return getattr(torch.ops.aten, name[:-1], None)
