"""Hosts in processes on this machine. What is pickled passes only between parent and child.

A pool would not do: multiprocessing runs the user's script again in each child, and loky replaces
a child whose memory grows, along with the devices that it holds.
"""

import os
import pickle
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any

from nightfleet.simulation.hosts import Call, Host
from nightfleet_core.errors import Refusal
from nightfleet_core.processes import die_with_parent


@contextmanager
def processes(count: int) -> Iterator[list[Call]]:
    with ExitStack() as stack:
        yield [stack.enter_context(closing(_Process())).call for _ in range(count)]


def can_take(records: Any) -> bool:
    """A user's task may keep an open file or the like among its records."""
    try:
        pickle.dumps(records)
    except (pickle.PicklingError, TypeError, AttributeError):
        return False
    return True


class _Process:
    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                start_new_session=True,  # Ctrl-C is the parent's to act on
            )
            self._pipe = Connection(ours.detach())
        # A thread for each direction, so that neither side waits for the other to read.
        self._sender, self._receiver = ThreadPoolExecutor(1), ThreadPoolExecutor(1)

    def call(self, method: str, *arguments: Any) -> Callable[[], Any]:
        self._sender.submit(self._pipe.send_bytes, pickle.dumps((method, arguments)))
        return self._receiver.submit(self._receive).result

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        for thread in (self._sender, self._receiver):
            thread.shutdown(cancel_futures=True)
        self._pipe.close()

    def _receive(self) -> Any:
        try:
            return self._pipe.recv()
        except (EOFError, OSError) as error:
            raise Refusal(_cause_of_death(self._process.wait())) from error


def _cause_of_death(code: int) -> str:
    if code == -signal.SIGKILL:
        return (
            "Its process was killed, as happens when the machine runs out of memory. "
            "Free some, or simulate fewer devices."
        )
    how = signal.strsignal(-code) if code < 0 else f"exit code {code}"
    return (
        f"Its process has stopped ({how}), and the output above may say why. "
        "To debug the task, simulate with --one-process."
    )


def _serve(pipe: Connection) -> None:
    host = Host()
    with suppress(EOFError, ConnectionError):
        while True:
            method, arguments = pipe.recv()
            pipe.send(getattr(host, method)(*arguments))


if __name__ == "__main__":
    die_with_parent()
    _serve(Connection(int(sys.argv[1])))
