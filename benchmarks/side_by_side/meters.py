"""Starts programs, and counts the bytes that pass between them."""

import fcntl
import os
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

_PIPE_BYTES = 2**20


@contextmanager
def running(
    command: Sequence[object], log: Path, settings: Mapping[str, str] = {}
) -> Iterator[subprocess.Popen]:
    with log.open("w") as output:
        child = subprocess.Popen(
            list(map(str, command)),
            stdout=output,
            stderr=output,
            env=os.environ | dict(settings),
            start_new_session=True,
        )
    try:
        yield child
    finally:
        with suppress(psutil.Error):
            root = psutil.Process(child.pid)
            for process in (*root.children(recursive=True), root):
                with suppress(psutil.Error):
                    process.send_signal(signal.SIGKILL)
        child.wait()


def wait_for_port(port: int) -> None:
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)
    raise TimeoutError(f"Nothing listens on port {port}.")


class Relay:
    """Stands in the devices' link, and counts the TCP payload of both directions.

    The bytes stay in the kernel, so that whoever sends more does not pay much more for the count.
    """

    def __init__(self, target: int) -> None:
        self.bytes = 0
        self._target, self._counting = target, threading.Lock()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]

    def __enter__(self) -> "Relay":
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                ends = (
                    self._listener.accept()[0],
                    socket.create_connection(("127.0.0.1", self._target)),
                )
                for way in (ends, ends[::-1]):
                    threading.Thread(target=self._carry, args=way, daemon=True).start()

    def _carry(self, source: socket.socket, sink: socket.socket) -> None:
        outlet, inlet = os.pipe()
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            fcntl.fcntl(inlet, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
            while size := os.splice(source.fileno(), inlet, _PIPE_BYTES):
                with self._counting:
                    self.bytes += size
                while size:
                    size -= os.splice(outlet, sink.fileno(), size)
            sink.shutdown(socket.SHUT_WR)
        os.close(outlet)
        os.close(inlet)
