"""Keeps the coordinator's connection under a broker's rate, past which packets are dropped."""

import math
import threading
import time
from collections.abc import Callable, Hashable

SHARE = 0.85  # of the limit, since the network bunches packets up
MOST_TURNS_YIELDED = 12  # to what comes in, or a flood from devices would silence the answers
MAX_WAITING = 50_000


class Turns:
    """When the next packet may go. What comes in counts too, as it does at AWS IoT Core."""

    def __init__(self, rate: float) -> None:
        self._gap = 1 / (SHARE * rate)
        self._used_until = self._sent_at = -math.inf

    @property
    def next_at(self) -> float:
        return min(self._used_until, self._sent_at + MOST_TURNS_YIELDED * self._gap)

    def sent(self, now: float) -> None:
        self._sent_at = now
        self.heard(now)

    def heard(self, now: float) -> None:
        # The broker counts by the second, so nothing weighs for longer.
        self._used_until = min(max(self._used_until, now) + self._gap, now + 1)


class Pacer:
    """A queue of packets that a thread of its own sends, one at each turn."""

    def __init__(self, rate: float) -> None:
        self.rate = rate
        self._turns = Turns(rate)
        self._waiting: dict[Hashable, Callable[[], None]] = {}
        self._changed = threading.Condition()
        threading.Thread(target=self._send_in_turns, daemon=True).start()

    @property
    def has_room(self) -> bool:
        """For chunks of files. They wait outside, so that orders never queue behind many."""
        return len(self._waiting) < self.rate / 4

    def put(self, key: Hashable, send: Callable[[], None]) -> None:
        """A repeat of a packet that still waits takes no second turn."""
        with self._changed:
            if len(self._waiting) < MAX_WAITING:
                self._waiting[key] = send
                self._changed.notify()

    def heard(self) -> None:
        with self._changed:
            self._turns.heard(time.monotonic())

    def _send_in_turns(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting)
                while (wait := self._turns.next_at - time.monotonic()) > 0:
                    self._changed.wait(wait)
                send = self._waiting.pop(next(iter(self._waiting)))
                self._turns.sent(time.monotonic())
            send()
