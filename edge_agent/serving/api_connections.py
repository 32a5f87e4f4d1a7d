"""Bounds what the local API's clients can hold, and keeps a slow one from holding up the others."""

import io
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

MAX_CONNECTIONS, MAX_HEAD_BYTES = 64, 32 * 1024
# How long a client may take before it makes way, and only while every place is taken
HEAD_SECONDS, TRANSFER_SECONDS = 0.25, 1.0


class Server(ThreadingHTTPServer):
    """An HTTP server that, when it is full, drops the client that has kept it waiting longest."""

    request_queue_size = 512

    def __init__(self, address: str, port: int, handler: type[BaseHTTPRequestHandler]) -> None:
        self.address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        self._changed = threading.Condition()
        self._open: set[socket.socket] = set()
        # Since when each is awaited: those that have shown no right to ask, and those that have
        self._strangers: dict[socket.socket, float] = {}
        self._transfers: dict[socket.socket, float] = {}
        super().__init__((address, port), handler)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        with self._changed:
            while len(self._open) >= MAX_CONNECTIONS:
                self._drop_the_slowest()
                self._changed.wait(HEAD_SECONDS / 10)
            self._open.add(request)
            self._strangers[request] = time.monotonic()
        return True

    def shutdown_request(self, request: Any) -> None:
        with self._changed:
            self._open.discard(request)
            self._strangers.pop(request, None)
            self._changed.notify()
        super().shutdown_request(request)

    def admit(self, connection: socket.socket) -> None:
        with self._changed:
            self._strangers.pop(connection, None)

    @contextmanager
    def waiting_for(self, connection: socket.socket) -> Iterator[None]:
        """While a body is read or an answer is written, at the client's pace."""
        with self._changed:
            self._transfers[connection] = time.monotonic()
        try:
            yield
        finally:
            with self._changed:
                self._transfers.pop(connection, None)

    def _drop_the_slowest(self) -> None:
        """Half of the places are safe for transfers, so that strangers can end none of those."""
        if len(self._transfers) > MAX_CONNECTIONS // 2 and _drop_oldest(
            self._transfers, TRANSFER_SECONDS, socket.SHUT_RDWR
        ):
            return
        # Only its reading ends, so a request that has arrived and waits for a core is answered.
        _drop_oldest(self._strangers, HEAD_SECONDS, socket.SHUT_RD)


def _drop_oldest(awaited: dict[socket.socket, float], grace: float, how: int) -> bool:
    oldest = next(iter(awaited), None)
    if oldest is None or time.monotonic() - awaited[oldest] < grace:
        return False
    del awaited[oldest]
    with suppress(OSError):
        oldest.shutdown(how)
    return True


class RequestReader(io.BufferedReader):
    """Reads a request's head within a limit. http.server would take 6 MB, or half a line."""

    _left = MAX_HEAD_BYTES

    def readline(self, size: int | None = -1, /) -> bytes:
        line = super().readline(self._left)
        self._left -= len(line)
        if not line.endswith(b"\n"):
            raise ConnectionError if self._left else HeadTooLong
        return line


class HeadTooLong(Exception):
    """The request's line and headers are over `MAX_HEAD_BYTES`."""
