"""Compiled models, for processes that would rather not hold torch's 300 MB."""

import fcntl
import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from export.cache.entries import CacheEntry
from export.cache.fingerprint import fingerprint
from nightfleet_core.errors import Refusal
from nightfleet_core.models.graphs import Blueprint, Compiled


def compiled(blueprint: Blueprint, seed: int) -> Compiled:
    """The model's graphs, and its initial weights for this seed. A miss takes some seconds."""
    key = fingerprint(blueprint)
    with ExitStack() as held:
        try:
            entry = CacheEntry(_cache_folder() / "graphs" / key, seed)
            if not entry.may_be_stale and (found := entry.load()):
                return found
            entry.folder.mkdir(parents=True, exist_ok=True)
            fcntl.flock(held.enter_context((entry.folder / "lock").open("a")), fcntl.LOCK_EX)
        except (OSError, RuntimeError):  # a read-only home, or none: go on without a cache
            entry = CacheEntry(Path(held.enter_context(tempfile.TemporaryDirectory())), seed)
        # Whoever held the lock before us may have done the work.
        found = None if entry.may_be_stale else entry.load()
        return found or _compile(blueprint, seed, entry)


def _cache_folder() -> Path:
    if chosen := os.environ.get("NIGHTFLEET_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nightfleet"


def _compile(blueprint: Blueprint, seed: int, entry: CacheEntry) -> Compiled:
    order = {"blueprint": blueprint.model_dump_json(), "seed": seed, "folder": str(entry.folder)}
    # The child must import the very modules that were fingerprinted.
    settings = {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"}
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "export.cache.worker"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=os.environ | settings,
        text=True,
        errors="replace",
        bufsize=1,
    ) as child:
        assert child.stdin is not None and child.stdout is not None
        try:
            # Its input stays open: the child ends when it closes, as it does if we are killed.
            print(json.dumps(order), file=child.stdin)
            said = child.stdout.read()
            child.wait()
        finally:
            child.kill()
    if child.returncode == 0 and (found := entry.load()):
        return found
    raise Refusal(f'Cannot compile "{blueprint.builder}": {_cause(child.returncode, said)}')


def _cause(status: int, said: str) -> str:
    if status < 0:
        return f"the compiler was ended by signal {-status}. It needs about 500 MB of memory."
    return said.strip().rpartition("\n")[2] or "the compiler ended without a result."
