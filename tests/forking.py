"""Runs commands and the compiler in forks of one process that has already imported them.

A fork is a real process with its own exit status and output, but it does not spend most of its
life on imports. Tests of what a program imports, and the two long-running programs, start afresh.
"""

import gc
import multiprocessing
import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from subprocess import CompletedProcess
from tempfile import TemporaryDirectory

from export import cache
from export.cache import _compile as compile_afresh
from export.cache import worker
from nightfleet.cli import main

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["tests.preloaded"])


def command(*arguments):
    """As `subprocess.run` of `nightfleet` with these arguments, with its output as text."""
    return _in_a_fork(_command, [*map(str, arguments)])


def compile_in_a_fork(blueprint, seed, entry):
    """A model that fails goes to the real compiler, which words the refusal."""
    done = _in_a_fork(worker.fill, entry, blueprint, seed)
    return (done.returncode == 0 and entry.load()) or compile_afresh(blueprint, seed, entry)


def _command(arguments):
    sys.argv = ["nightfleet", *arguments]
    cache._compile = _compile_here
    gc.enable()
    main()


def _compile_here(blueprint, seed, entry):
    with suppress(Exception):
        worker.fill(entry, blueprint, seed)
        return entry.load()
    return compile_afresh(blueprint, seed, entry)


def _in_a_fork(function, *arguments):
    with TemporaryDirectory() as folder:
        outputs = Path(folder, "stdout"), Path(folder, "stderr")
        child = _FORKS.Process(target=_start, args=(dict(os.environ), outputs, function, arguments))
        child.start()
        try:
            child.join()
        finally:
            child.kill()
        return CompletedProcess(arguments, child.exitcode, *map(Path.read_text, outputs))


def _start(environment, outputs, function, arguments):
    os.environ.clear()
    os.environ.update(environment)
    sys.path[:0] = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    time.tzset()
    for stream, file in zip((sys.stdout, sys.stderr), outputs, strict=True):
        os.dup2(os.open(file, os.O_WRONLY | os.O_CREAT), stream.fileno())
    function(*arguments)
