"""Keeps torch from importing parts of itself that take longer to load than a small model to trace.

It would import its own compiler, Dynamo, only to tell it to keep out of some functions, and to
read a few settings. Whatever needs more of it, such as torchvision, imports it as ever.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any
from unittest import mock

import torch

_DYNAMO = "torch._dynamo"


class _Placeholder(ModuleType):
    """Knows some of a module's members, and imports the module for any other."""

    def __init__(self, name: str, **members: Any) -> None:
        super().__init__(name)
        self._members = members

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # questions of the import system
            raise AttributeError(name)
        if name in self._members and _DYNAMO not in sys.modules:
            return self._members[name]
        _withdraw_placeholders()
        return getattr(import_module(self.__name__), name)


_SETTINGS = _Placeholder(
    f"{_DYNAMO}.config",
    fake_tensor_cache_enabled=False,
    fake_tensor_cache_crosscheck_enabled=False,
    _custom_ops_profile=None,
)
_VALIDATOR = _Placeholder(
    "torch.fx.experimental.validator", translation_validation_enabled=lambda: False
)


@contextmanager
def without_dynamo() -> Iterator[None]:
    placeholder = _Placeholder(_DYNAMO, config=_SETTINGS)
    vars(torch).setdefault("_dynamo", placeholder)
    try:
        with mock.patch("torch._compile.getattr", _guarded, create=True):
            yield
    finally:
        if vars(torch)["_dynamo"] is placeholder:
            del vars(torch)["_dynamo"]


@contextmanager
def as_if_imported() -> Iterator[None]:
    """For two of torch's constructors, inside `without_dynamo`. No other code may run meanwhile."""
    for each in (_SETTINGS, _VALIDATOR):
        sys.modules.setdefault(each.__name__, each)
    try:
        yield
    finally:
        _withdraw_placeholders()


def expect_no_distributed_tensors() -> None:
    """For the rest of the process: torch looks up their class only once, at its first need."""

    class Probe(torch.Tensor):
        __torch_dispatch__: Any = classmethod(lambda *_: torch.empty(0))

    if (name := "torch.distributed.tensor") not in sys.modules:
        sys.modules[name] = placeholder = ModuleType(name)
        vars(placeholder)["DTensor"] = type("DTensor", (), {})
        try:
            torch.empty(0).as_subclass(Probe).neg()
        finally:
            del sys.modules[name]


def _guarded(function: Any, name: str, default: Any) -> Any:
    """torch looks up a copy of the function that Dynamo leaves alone. Without Dynamo, any is."""
    return getattr(function, name, default) if _DYNAMO in sys.modules else function


def _withdraw_placeholders() -> None:
    for each in (_SETTINGS, _VALIDATOR):
        if sys.modules.get(each.__name__) is each:
            del sys.modules[each.__name__]
