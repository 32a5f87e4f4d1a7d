"""One line at the foot of a terminal that shows how far long work has come. A pipe gets none."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from nightfleet_core.tables.progress import on_lines

_WIDTH = 24


def show_bar(label: str, done: int, total: int) -> None:
    filled = _WIDTH * done // total
    _show(f"[{'#' * filled}{'-' * (_WIDTH - filled)}] {done} of {total} {label}")


def clear_bar() -> None:
    _show("")


@contextmanager
def counting_lines() -> Iterator[None]:
    """A count and no bar, since a file that streams does not say how long it is."""
    token = on_lines.set(lambda path, line: _show(f"{line:,} lines of {path.name}"))
    try:
        yield
    finally:
        on_lines.reset(token)
        clear_bar()


def _show(text: str) -> None:
    if sys.stderr.isatty():
        shown = "".join(filter(str.isprintable, text))[: shutil.get_terminal_size().columns - 1]
        print(f"\r\x1b[K{shown}", end="", file=sys.stderr, flush=True)
