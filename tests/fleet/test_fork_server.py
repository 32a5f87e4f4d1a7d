"""The server that forks the night's processes. Like an agent, a test has a new interpreter."""

import subprocess
import sys
from textwrap import dedent

import pytest

PRELUDE = """
import os, random, signal, socket, sys, time
from multiprocessing.connection import Connection
from pathlib import Path
import numpy as np
from edge_agent.training import fork_server
from nightfleet_core import plugins

def work(pipe):
    pipe.send(eval(pipe.recv()))

def start(server, expression):
    ours, theirs = socket.socketpair()
    with theirs:
        fork, pipe = server.fork(theirs), Connection(ours.detach())
    if fork:
        pipe.send(expression)
    return fork, pipe

def in_a_fork(server, expression):
    fork, pipe = start(server, expression)
    assert fork.wait() == 0
    return pipe.recv()

sys.path.append(sys.argv[1])
site = Path(sys.argv[1])
"""


@pytest.fixture
def agent(tmp_path):
    """Runs the lines as an agent would, and gives its log."""

    def run(lines):
        script = f"{PRELUDE}\n{dedent(lines)}\nserver.close()"
        done = subprocess.run(
            [sys.executable, "-B", "-c", script, tmp_path], capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stderr

    return run


def test_each_fork_has_its_own_end_and_its_own_random_numbers(agent):
    log = agent("""
        np.random.random(), random.random()
        server = fork_server.ForkServer(work)
        asleep, _pipe = start(server, "time.sleep(300)")
        ends = ("os._exit(3)", "1 / 0", "os.kill(os.getpid(), signal.SIGUSR1)")
        assert [start(server, end)[0].wait() for end in ends] == [3, 1, -signal.SIGUSR1]
        asleep.kill()
        assert asleep.wait() == asleep.wait() == -signal.SIGKILL

        draws = [in_a_fork(server, "np.random.random(), random.random()") for _ in range(2)]
        assert len({*draws[0], *draws[1], np.random.random(), random.random()}) == 6
    """)
    assert "ZeroDivisionError" in log


def test_a_users_method_is_loaded_afresh_even_in_place_of_a_preloaded_one(agent):
    log = agent("""
        plugins.import_shipped("method", ["fedavg"])
        server = fork_server.ForkServer(work)
        name = "plugins.find_method('fedavg').__name__"
        assert in_a_fork(server, name) == plugins.find_method("fedavg").__name__ == "FedAvg"

        (info := site / "mine-1.dist-info").mkdir()
        (info / "METADATA").write_text("Name: mine\\nVersion: 1\\n")
        (info / "entry_points.txt").write_text("[nightfleet.methods]\\nfedavg = mine:Mine\\n")
        for version in ("First", "Second"):
            (site / "mine.py").write_text(
                f"from nightfleet import FedAvg\\nclass {version}(FedAvg): pass\\nMine = {version}"
            )
            assert in_a_fork(server, name) == version
    """)
    assert log == ""


@pytest.mark.parametrize("changed", ["library.py", "editable.pth"])
def test_nothing_is_forked_once_the_code_on_disk_is_not_the_servers(agent, changed):
    log = agent(f"""
        (site / "library.py").touch()
        import library
        fork_server.site.USER_SITE = str(site)
        server = fork_server.ForkServer(work)
        assert in_a_fork(server, "1 + 1") == 2

        (site / "{changed}").touch()
        os.utime(site / "{changed}", (1, 1))
        assert start(server, "1 + 1")[0] is None
    """)
    assert "Restart the agent" in log


def test_nothing_is_forked_on_macos(agent):
    agent("""
        from edge_agent.training.process import fork_server_for
        server, sys.platform = fork_server.ForkServer(work), "darwin"
        with fork_server_for(None) as on_macos:
            assert on_macos is None
    """)


def test_a_server_that_hangs_is_given_up(agent):
    log = agent("""
        fork_server.ANSWER_SECONDS = 0.1
        server = fork_server.ForkServer(work)
        os.kill(pid := server.pid, signal.SIGSTOP)
        os.waitpid(pid, os.WUNTRACED)
        assert start(server, "1")[0] is start(server, "1")[0] is None
        assert not Path(f"/proc/{pid}").exists()
    """)
    assert log.count("has ended") == 1
