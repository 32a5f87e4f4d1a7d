"""Tells which module and which line of a user's code was running."""

import linecache
import sysconfig
from collections.abc import Iterable
from pathlib import Path
from types import FrameType

import torch
from torch import nn

_OURS = f"{Path(__file__).parent.parent}/"
_TORCHS = (f"{Path(torch.__file__).parent}/", str(Path(torch.__file__).parent.with_name("sympy")))
_STANDARD = sysconfig.get_path("stdlib")
_HOOKS = ("forward", "loss", "extract", "summary", "output_shape")
_WAYS_IN = ("forward", "output_shape", "build")  # where the compiler calls a user's code


def origin_in(frames: Iterable[tuple[FrameType, int]]) -> str:
    """A sentence, or nothing. `frames` have their line numbers, and run from the innermost out."""
    modules: list[nn.Module] = []
    line = torchs_line = ""
    for frame, number in frames:
        code = frame.f_code
        if code.co_name in _HOOKS and code.co_argcount:
            owner = frame.f_locals.get(code.co_varnames[0])
            modules += [owner] if isinstance(owner, nn.Module) else []
            torchs_line = torchs_line or _spelled(code.co_filename, number)
        if not line and _is_the_users(code.co_filename):
            line = _spelled(code.co_filename, number)
        if code.co_filename.startswith(_OURS) and code.co_name in _WAYS_IN:
            if modules:
                return f"It is in {_named(modules[0], modules[-1])}, at {line or torchs_line}"
            return line and f"It is at {line}"
    return ""


def _is_the_users(file: str) -> bool:
    is_standard = file.startswith(_STANDARD) and "site-packages" not in file
    return not is_standard and not file.startswith((_OURS, *_TORCHS, "<"))


def _named(module: nn.Module, root: nn.Module) -> str:
    """By its path in the user's own module, without the wrappers around that."""
    path = next((f"{name}." for name, each in root.named_modules() if each is module), "")
    path = path.removeprefix("model.").removeprefix("network.").rstrip(".")
    return f"`{path}` ({type(module).__name__})" if path else type(module).__name__


def _spelled(file: str, number: int) -> str:
    return f"line {number} of {file}: {linecache.getline(file, number).strip()}"
