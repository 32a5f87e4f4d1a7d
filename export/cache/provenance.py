"""Tells whether a model follows from its code and its seed alone, or also from outside data."""

import hashlib
import os
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from export.model import Model

_CODE = (".py", ".pyc", ".so", "METADATA", "entry_points.txt", ".zip")
_SYSTEM = ("/proc/", "/sys/", "/dev/")
_MOST_TYPED_IN = 64  # numbers, in a tensor that is made from a list or from NumPy


def built_from_outside_data(build: Callable[[], Model]) -> tuple[Model, bool]:
    """Python tells of the files that it opens. What others read shows as tensors from nowhere."""
    with _Sources() as sources:
        sys.addaudithook(sources.note_event)
        model = build()
    sources.note_use(list(_tensors_of(model).values()))
    return model, sources.are_outside


def digest_of(model: Model) -> str:
    """Of all that graphs could depend on: the modules, their settings and their tensors."""
    digest = hashlib.sha256(repr(model).encode())
    for module in model.modules():
        plain = (each for each in vars(module).values() if isinstance(each, int | float | str))
        digest.update(repr(list(plain)).encode())
    for name, tensor in _tensors_of(model).items():
        digest.update(f"{name} {tensor.requires_grad}".encode())
        digest.update(tensor.detach().contiguous().numpy().tobytes())
    return digest.hexdigest()


def _tensors_of(model: nn.Module) -> dict[str, Tensor]:
    plain = {
        f"{path}.{name}": each
        for path, module in model.named_modules()
        for name, each in vars(module).items()
        if isinstance(each, Tensor)
    }
    return dict(model.named_parameters()) | dict(model.named_buffers()) | plain


class _Sources(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.are_outside = False
        self._made: set[int] = set()

    def note_event(self, event: str, details: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(details[0], int):
            path = str(details[0])
            is_code = path.endswith(_CODE) or "__pycache__" in path or path.startswith(_SYSTEM)
            is_new = details[2] & os.O_EXCL  # as when `tempfile` first tries its folder
            self.are_outside |= not (is_code or is_new)

    def note_use(self, values: Any) -> None:
        self.are_outside |= not self._made.issuperset(_storages(values))

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        is_typed_in = (
            func is torch.ops.aten.lift_fresh.default and args[0].numel() <= _MOST_TYPED_IN
        )
        if not is_typed_in:
            self.note_use(args)
        self.are_outside |= func.overloadpacket is torch.ops.aten.set_
        result = func(*args, **(kwargs or {}))
        self._made.update(_storages(result))
        return result


def _storages(values: Any) -> list[int]:
    tensors = (each for each in tree_leaves(values) if isinstance(each, Tensor))
    return [each.untyped_storage()._cdata for each in tensors if each.layout == torch.strided]
