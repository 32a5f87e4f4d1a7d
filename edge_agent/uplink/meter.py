"""Counts this month's data, for a link with an allowance."""

import time
from contextlib import suppress
from pathlib import Path

from firmware_profiles.profile import MB
from nightfleet_core.storage.blobs import write_if_changed

_FRAMING_BYTES = 200  # of MQTT, TLS and TCP, around each packet
_SAVE_EVERY_BYTES = MB  # a power cut forgets no more than this, and an SD card is spared


class Meter:
    """Counts the bytes that the agent has sent and received this month."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._month, self._bytes = "", 0
        with suppress(OSError, ValueError):
            month, size = path.read_text().split()
            self._month, self._bytes = month, int(size)
        self._saved_bytes = self._bytes

    def count(self, packet: bytes) -> None:
        self._bytes += len(packet) + _FRAMING_BYTES

    def this_month_mb(self, now: float) -> float:
        if (month := time.strftime("%Y-%m", time.gmtime(now))) > self._month:
            self._month, self._bytes, self._saved_bytes = month, 0, 0
        return self._bytes / MB

    def save(self, *, only_if_due: bool = False) -> None:
        if not only_if_due or self._bytes >= self._saved_bytes + _SAVE_EVERY_BYTES:
            self._saved_bytes = self._bytes
            write_if_changed(self._path, f"{self._month} {self._bytes}\n".encode())
