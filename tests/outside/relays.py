"""Stand-ins on loopback for what lies between a program and its broker."""

import base64
import socket
import threading
import time
from collections import deque
from contextlib import suppress

from tests.fleet.shell import eventually

PUBLISH, SUBSCRIBE = 3, 8


class Relay:
    """It hands each connection to `serve`, on a thread of its own."""

    def __init__(self):
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.port, self._ends = self._listener.getsockname()[1], []
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        _hang_up(self._listener, *self._ends)

    def dial(self, port):
        self._ends.append(far := socket.create_connection(("127.0.0.1", port)))
        far.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return far

    def _accept(self):
        with suppress(OSError):
            while True:
                self._ends.append(near := self._listener.accept()[0])
                near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self.serve, args=[near], daemon=True).start()


def _hang_up(*ends):
    for end in ends:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)


def _carry(pieces, source, target):
    with suppress(OSError, IndexError):
        for piece in pieces(source):
            target.sendall(piece)
    _hang_up(source, target)


def _join(near, far, up, down):
    threading.Thread(target=_carry, args=[down, far, near], daemon=True).start()
    _carry(up, near, far)


def _bytes_from(end):
    return iter(lambda: end.recv(65536), b"")


def _packets_from(end):
    """Each MQTT packet, as its fixed header and the rest."""
    with end.makefile("rb") as stream:
        while head := stream.read(2):
            while head[-1] & 0x80:
                head += bytes([stream.read(1)[0]])
            size = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(head[1:]))
            yield head, stream.read(size)


class Tunnel(Relay):
    """An HTTP proxy with a login, which takes any host for this machine."""

    def __init__(self, login="site:p@ss/word"):
        self.passed, self._login = [], base64.b64encode(login.encode())
        super().__init__()
        self.url = f"http://site:p%40ss%2Fword@127.0.0.1:{self.port}"

    def serve(self, near):
        head = b""
        while not head.endswith(b"\r\n\r\n") and (byte := near.recv(1)):
            head += byte
        with near, suppress(OSError):
            if self._login not in head:
                near.sendall(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
                return
            far = self.dial(int((target := head.split()[1].decode()).rpartition(":")[2]))
            self.passed.append(target)
            near.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            _join(near, far, _bytes_from, _bytes_from)


class Stingy(Relay):
    """Makes a broker refuse every subscription, for as long as `refuses` is true."""

    def __init__(self, port):
        self._broker, self.refuses, self.connections = port, True, 0
        super().__init__()

    def serve(self, near):
        def up(end):
            is_mqtt_5 = None
            for head, rest in _packets_from(end):
                is_mqtt_5 = rest[6] == 5 if is_mqtt_5 is None else is_mqtt_5
                if head[0] >> 4 == SUBSCRIBE and self.refuses:
                    answer = rest[:2] + b"\0" * is_mqtt_5 + b"\x80"
                    near.sendall(bytes([0x90, len(answer)]) + answer)
                else:
                    yield head + rest

        self.connections += 1
        _join(near, self.dial(self._broker), up, lambda end: map(b"".join, _packets_from(end)))


class Throttled(Relay):
    """Makes a broker drop the publishes past 100 in a second, in and out of a connection."""

    def __init__(self, port):
        self._broker, self.counts = port, {}  # by client: how many passed, and how many did not
        super().__init__()

    def serve(self, near):
        recent, counts = deque([-1.0], maxlen=100), [0, 0]

        def passing(end):
            for head, rest in _packets_from(end):
                if head[0] >> 4 == 1:
                    self.counts[rest[12:].decode()] = counts
                elif head[0] >> 4 == PUBLISH:
                    is_over = len(recent) == 100 and recent[0] > time.monotonic() - 1
                    counts[is_over] += 1
                    if is_over:
                        continue
                    recent.append(time.monotonic())
                yield head + rest

        _join(near, self.dial(self._broker), passing, passing)


def wait_for_port(port):
    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    eventually(listens)
