"""Runs the trainer in a child process, one a night: a crash costs a round, and serving goes on."""

import logging
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

from edge_agent.health.conditions import own_memory_mb, share_of_memory_mb
from edge_agent.home.folder import Home
from edge_agent.training.fork_server import Fork, ForkServer
from edge_agent.training.preloading import preload
from edge_agent.training.trainer import Outcome, Trainer
from edge_agent.training.workplace import workplace_of
from firmware_profiles.containers import memory_limit
from firmware_profiles.profile import MB
from nightfleet_core import memory
from nightfleet_core.errors import Refusal
from nightfleet_core.logs import start_logging
from nightfleet_core.processes import die_with_parent
from nightfleet_core.protocol import messages as m
from nightfleet_core.protocol import wire

log = logging.getLogger("edge_agent.training")  # not `__name__`, since it is also run with -m

LOOK_SECONDS = 0.05
CHECK_SECONDS, CHECK_TRIES = 300.0, 3
HUNG_SECONDS = 30.0  # that a process gets to end its step, once its order is no longer wanted

NICENESS = 10

_Process = Fork | subprocess.Popen[bytes]


class _Lost(Exception):
    """The training process is gone. The text says why."""


class _Died(_Lost):
    """The training process ended without the agent stopping it."""


class TrainerProcess:
    """The agent's handle on a `Trainer` in a child. Nothing that passes is pickled."""

    def __init__(
        self, home: Home, is_wanted: Callable[[m.Turn], bool], server: ForkServer | None = None
    ) -> None:
        self._server = server
        self._home = home
        self._is_wanted = is_wanted
        self._child: tuple[_Process, Connection] | None = None
        self._tried: m.Serve | None = None  # the candidate that has just passed its trial here

    def check(self, order: m.Serve) -> None:
        """Raise unless this device may serve the release, and can."""
        tried, self._tried = self._tried, None
        if tried is None or tried.with_(release=order.release) != order:
            check_apart(self._home, order, self._server)

    def ask(self, chore: m.Order | m.Sum) -> Outcome:
        if not self._is_wanted(chore.turn):
            return None
        try:
            outcome = self._round_trip(chore)
        except (_Lost, OSError) as error:
            self.rest()
            reason = str(error)
            if isinstance(error, OSError):
                reason = f"It cannot start training: {error.strerror}."
            log.warning("%s", reason)
            return m.Declined(turn=chore.turn, reason=reason, crashed=isinstance(error, _Died))
        if isinstance(chore, m.Trial) and isinstance(outcome, m.Tried):
            self._tried = chore.candidate
        return outcome

    def rest(self) -> None:
        if self._child is not None:
            (process, pipe), self._child = self._child, None
            pipe.close()
            process.kill()  # all that it keeps is committed
            process.wait()

    def _round_trip(self, chore: m.Order | m.Sum) -> Outcome:
        has_died = self._child is not None and self._child[1].poll()  # it never speaks unasked
        if has_died and not isinstance(chore, m.Sum):
            self.rest()  # it died between two orders, which cost nothing
        process, pipe = self._child = self._child or self._start()
        try:
            pipe.send_bytes(wire.encode(chore))
            self._wait(chore.turn, process, pipe)
            answer = pipe.recv_bytes()
        except (EOFError, OSError) as error:
            raise _Died(self._cause_of_death(process)) from error
        outcome = wire.decode(answer) if answer else None
        assert outcome is None or isinstance(outcome, m.Reply | m.Part)
        return outcome

    def _wait(self, turn: m.Turn, process: _Process, pipe: Connection) -> None:
        allowed, excused_at = self._home.identity.profile.memory_mb, None
        while not pipe.poll(LOOK_SECONDS):
            if (used := self._memory_mb(process, allowed)) > allowed:
                raise _Lost(
                    f"Training was stopped at {used:.0f} MB of memory, and its profile allows "
                    f"{allowed}. Raise memory_mb or least_ratio there."
                )
            if excused_at is None and not self._is_wanted(turn):
                excused_at = time.monotonic()
                pipe.send_bytes(wire.encode(m.Excused(turn=turn)))
            elif excused_at is not None and time.monotonic() > excused_at + HUNG_SECONDS:
                raise _Lost("Training hung, and was stopped.")

    def _memory_mb(self, process: _Process, allowed: float) -> float:
        """The quick count has the pages that a fork shares twice, so it can only clear a night."""
        pids = [os.getpid(), process.pid]
        if (at_most := sum(own_memory_mb(pid) or 0 for pid in pids)) <= allowed:
            return at_most
        if self._server and self._server.pid:
            pids.append(self._server.pid)
        return sum(share_of_memory_mb(pid) or 0 for pid in pids) or at_most

    def _start(self) -> tuple[_Process, Connection]:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            process = (self._server and self._server.fork(theirs)) or self._start_afresh(theirs)
            return process, Connection(ours.detach())

    def _start_afresh(self, pipe: socket.socket) -> _Process:
        folder = str(self._home.folder)
        command = [sys.executable, "-P", "-m", "edge_agent.training.process", folder]
        # Out of the reach of Ctrl-C, which is the agent's to act on. Not a session of its own:
        # Linux shares the CPU evenly between sessions, however nice their processes are.
        return subprocess.Popen(command, stdin=pipe.fileno(), process_group=0)

    def _cause_of_death(self, process: _Process) -> str:
        if (code := process.wait()) != -signal.SIGKILL:
            how = signal.strsignal(-code) if code < 0 else f"exit code {code}"
            return f"Training crashed ({how}). The device's log may say more."
        if isinstance(process, Fork) and process.server.pid is None:
            return "Training ended with the process that starts it. Restart the agent."
        limit, profile = memory_limit(), self._home.identity.profile
        if limit is not None and limit < profile.memory_mb * MB:
            return (
                f"Training was killed: the agent runs under a memory limit of {limit / MB:.0f} MB, "
                f"and its profile claims {profile.memory_mb}. Make them agree."
            )
        return "Training was killed, as happens when the machine runs out of memory."


def fork_server_for(home: Home) -> AbstractContextManager[ForkServer | None]:
    """Call it before any thread, lock, database or socket exists."""
    if sys.platform != "linux":  # the libraries of macOS start threads, and may crash in a fork
        return nullcontext()
    preload(home)
    return closing(ForkServer(partial(main, home.folder)))


def check_apart(home: Home, order: m.Serve, server: ForkServer | None = None) -> None:
    """Try a release in a child, so that one which crashes onnxruntime spares the agent."""
    ends_at = time.monotonic() + CHECK_SECONDS
    child = TrainerProcess(home, lambda _: time.monotonic() < ends_at, server)
    for _ in range(CHECK_TRIES):
        outcome = child.ask(m.Trial(turn=m.Turn(order.night, 0, 0), candidate=order))
        child.rest()
        if not (isinstance(outcome, m.Declined) and outcome.crashed):
            break
    if not isinstance(outcome, m.Tried):
        raise Refusal(getattr(outcome, "reason", "The release took too long to load."))


def main(folder: Path, pipe: Connection) -> None:
    die_with_parent()
    _yield_to_serving()
    start_logging(folder, rotates=False)
    # While an order is carried out, the agent speaks only to take it back.
    trainer = Trainer(workplace_of(Home.open(folder)), is_wanted=lambda turn: not pipe.poll())
    with suppress(EOFError, ConnectionError):
        while True:
            chore = wire.decode(pipe.recv_bytes())
            if isinstance(chore, m.Order | m.Sum):
                outcome = trainer.carry_out(chore)
                pipe.send_bytes(wire.encode(outcome) if outcome else b"")
                if isinstance(outcome, m.Offered | m.Tried):
                    memory.give_back()


def _yield_to_serving() -> None:
    os.nice(NICENESS)
    with suppress(OSError):  # so that a machine short of memory kills this process first
        Path("/proc/self/oom_score_adj").write_text("1000")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Connection(sys.stdin.fileno()))
