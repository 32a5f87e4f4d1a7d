"""The night's own process, which `child` starts: `python -m edge_agent.night_process HOME`."""

import os
import sys
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from edge_agent.home import Home
from edge_agent.training import Training
from edge_agent.workplace import workplace_of
from nightfleet_core import memory
from nightfleet_core.logs import start_logging
from nightfleet_core.processes import die_with_parent
from nightfleet_core.protocol import messages as m
from nightfleet_core.protocol import wire

NICENESS = 10


def main(home: Home, pipe: Connection) -> None:
    # While an order is carried out, the agent speaks only to take it back.
    training = Training(workplace_of(home), is_wanted=lambda turn: not pipe.poll())
    with suppress(EOFError, ConnectionError):
        while True:
            chore = wire.decode(pipe.recv_bytes())
            if isinstance(chore, m.Order | m.Sum):
                outcome = training.do(chore)
                pipe.send_bytes(wire.encode(outcome) if outcome else b"")
                if isinstance(outcome, m.Offered | m.Tried):
                    memory.give_back()


def _yield_to_serving() -> None:
    os.nice(NICENESS)
    with suppress(OSError):  # so that a machine short of memory kills this process first
        Path("/proc/self/oom_score_adj").write_text("1000")


if __name__ == "__main__":
    die_with_parent()
    _yield_to_serving()
    start_logging(Path(sys.argv[1]), rotates=False)
    main(Home.open(Path(sys.argv[1])), Connection(sys.stdin.fileno()))
