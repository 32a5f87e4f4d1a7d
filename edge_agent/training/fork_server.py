"""A copy of the agent from before its first thread, which forks the night's processes.

A fork shares the agent's imports, where a new interpreter would repeat them in time and memory.
The agent itself cannot fork later on: the copy would hold its lock, its databases and its sockets,
and whatever another thread had locked just then.
"""

import gc
import importlib
import logging
import multiprocessing
import os
import signal
import site
import socket
import struct
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path

import numpy as np

from nightfleet_core import memory
from nightfleet_core.processes import die_with_parent

log = logging.getLogger(__name__)

ANSWER_SECONDS = 30.0

_FORKS = multiprocessing.get_context("fork")
_FORK, _KILL, _WAIT = range(3)
_REQUEST, _ANSWER = struct.Struct("ii"), struct.Struct("i")

Work = Callable[[Connection], None]


class ForkServer:
    """The agent's handle on the server. Make it before any thread, and use it from one."""

    def __init__(self, work: Work) -> None:
        files = (getattr(module, "__file__", None) for module in list(sys.modules.values()))
        self._imported = "\0".join(filter(None, files))
        self._stamp = self._stamp_of_code()
        self._line, theirs = socket.socketpair()
        self._line.settimeout(ANSWER_SECONDS)
        self._process = _FORKS.Process(target=_serve, args=(work, theirs, self._line))
        memory.give_back()
        gc.freeze()  # or a collection would write to every page, and so copy it
        with theirs:
            self._process.start()
        self.pid = self._process.pid

    def fork(self, pipe: socket.socket) -> "Fork | None":
        """A process that does the work on `pipe`, or None if it takes a new interpreter."""
        if self._stamp_of_code() != self._stamp:
            # A fork would join the modules that it holds to others from the new files.
            log.warning(
                "nightfleet or one of its libraries has changed on disk. Training runs the new "
                "version, and the agent the old one. Restart the agent."
            )
            return None
        pid = self.ask(_FORK, 0, pipe.fileno())
        if pid is not None and pid < 0:
            raise OSError(-pid, os.strerror(-pid))
        return None if pid is None else Fork(self, pid)

    def ask(self, request: int, pid: int, *descriptors: int) -> int | None:
        """None once the server is gone, and its forks with it."""
        try:
            socket.send_fds(self._line, [_REQUEST.pack(request, pid)], descriptors)
            return int(*_ANSWER.unpack(self._line.recv(_ANSWER.size)))
        except (OSError, struct.error):
            if self.pid is not None:
                log.warning(
                    "The process that starts training has ended. Until the agent is restarted, "
                    "nights take more memory."
                )
                self.close()
            return None

    def close(self) -> None:
        self.pid = None
        self._process.kill()
        self._process.join()
        self._line.close()

    def _stamp_of_code(self) -> int:
        return hash(tuple(_times_of_change([*self._imported.split("\0"), *_path_files()])))


@dataclass
class Fork:
    """The part of `Popen` that the agent needs. Only its parent, the server, can wait for it."""

    server: ForkServer
    pid: int
    returncode: int | None = None

    def kill(self) -> None:
        if self.returncode is None:
            self.server.ask(_KILL, self.pid)

    def wait(self) -> int:
        if self.returncode is None:
            code = self.server.ask(_WAIT, self.pid)
            self.returncode = -signal.SIGKILL if code is None else code
        return self.returncode


def _path_files() -> Iterator[str]:
    """By which `pip install -e` adds a package. Python reads them only when it starts."""
    for folder in (*site.getsitepackages(), site.getusersitepackages()):
        yield from sorted(map(str, Path(folder).glob("*.pth")))


def _times_of_change(files: list[str]) -> Iterator[int]:
    for file in files:
        with suppress(OSError):
            yield os.stat(file).st_mtime_ns  # noqa: PTH116, since a Path interns each of its parts


def _serve(work: Work, line: socket.socket, agents_end: socket.socket) -> None:
    die_with_parent()
    os.setpgid(0, 0)  # out of the reach of Ctrl-C, which is the agent's to act on
    agents_end.close()
    forks: dict[int, BaseProcess] = {}
    with suppress(ConnectionError, struct.error):
        while True:
            message, descriptors, *_ = socket.recv_fds(line, _REQUEST.size, 1)
            (request, pid), answer = _REQUEST.unpack(message), None
            if request == _FORK:
                with Connection(descriptors[0]) as pipe:
                    fork = _FORKS.Process(target=_begin, args=(work, pipe, line))
                    try:
                        fork.start()
                        forks[answer := fork.pid or 0] = fork
                    except OSError as error:
                        answer = -(error.errno or 1)
            elif request == _KILL:
                forks[pid].kill()
            else:
                forks[pid].join()
                answer = forks.pop(pid).exitcode
            line.sendall(_ANSWER.pack(answer or 0))
    os._exit(0)  # multiprocessing would wait for the forks, which wait for this end


def _begin(work: Work, pipe: Connection, servers_line: socket.socket) -> None:
    """Forget what a new interpreter would not know."""
    servers_line.close()
    np.random.seed()  # `random` and OpenSSL see to their own
    importlib.invalidate_caches()
    time.tzset()
    work(pipe)
