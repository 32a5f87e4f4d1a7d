"""Hands work from any thread to the one thread that owns a program's rules."""

import queue
from collections.abc import Callable
from contextlib import suppress

MAX_WAITING_PACKETS = 1024
_BATCH = 256  # so that a flood cannot keep the clock from ticking

Call = Callable[[], None]


class Inbox:
    """A queue of calls that any thread may fill, and one thread carries out."""

    def __init__(self) -> None:
        # SimpleQueue, because a signal handler may add to it.
        self._calls: queue.SimpleQueue[Call] = queue.SimpleQueue()

    def post(self, call: Call) -> None:
        self._calls.put(call)

    def offer(self, call: Call) -> None:
        """For packets: past the limit one is dropped, and its sender repeats it."""
        if self._calls.qsize() < MAX_WAITING_PACKETS:
            self._calls.put(call)

    def take(self, timeout: float) -> list[Call]:
        """Wait for a call, and return it with those behind it."""
        calls = []
        with suppress(queue.Empty):
            calls.append(self._calls.get(timeout=timeout))
            while len(calls) < _BATCH:
                calls.append(self._calls.get_nowait())
        return calls
