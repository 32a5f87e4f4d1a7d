"""Tells systemd that a program has started and is not stuck. Without systemd it does nothing."""

import os
import socket
import time
from contextlib import suppress

from nightfleet_core.protocol.pace import Reminder

FEED_SECONDS = 10.0


class Watchdog:
    """Tells systemd, each time it is fed, that the program is ready and not stuck."""

    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._reminder = Reminder(0, FEED_SECONDS, FEED_SECONDS)

    def feed(self) -> None:
        if self._address and self._reminder.is_due(time.monotonic()):
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
                systemd.sendto(b"READY=1\nWATCHDOG=1", socket.MSG_DONTWAIT, self._address)
