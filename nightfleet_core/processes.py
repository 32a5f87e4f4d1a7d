"""Child processes that never outlive their parent, and the signals that stop a program."""

import ctypes
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from nightfleet_core.storage.owner import home_opener

_PR_SET_PDEATHSIG = 1
_STOP_SECONDS = 10


_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


def die_with_parent() -> None:
    if _prctl is not None:
        _prctl(_PR_SET_PDEATHSIG, int(signal.SIGTERM))


def start_child(command: Sequence[str | Path], log: Path) -> subprocess.Popen[bytes]:
    """Call it from the main thread: Linux ties the child to the thread that starts it."""

    empty_log(log)
    # Appending, so that the file can be emptied under the child.
    with open(log, "ab", opener=home_opener) as output:
        return subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            # Out of the reach of Ctrl-C, so that the parent stops its children in its own order.
            start_new_session=True,
            preexec_fn=die_with_parent,
        )


def empty_log(log: Path) -> None:
    open(log, "wb", opener=home_opener).close()


def stop_children(children: Iterable[subprocess.Popen[bytes]]) -> None:
    running = [child for child in children if child.poll() is None]
    for child in running:
        child.terminate()
    for child in running:
        try:
            child.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            child.kill()
            child.wait()


def last_words(log: Path) -> str:
    """The end of a child's log, to say why it stopped."""
    return " ".join(log.read_text(errors="replace").strip().splitlines()[-3:])


def on_stop_signal(stop: Callable[[], None]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop())
