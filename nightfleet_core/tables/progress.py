"""Lets a command show how far the reading of a table has come."""

from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path

# Is told the file, and the line that has been reached.
on_lines: ContextVar[Callable[[Path, int], None]] = ContextVar(
    "on_lines", default=lambda path, line: None
)
