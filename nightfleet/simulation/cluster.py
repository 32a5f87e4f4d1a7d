"""The Ray cluster that simulations run on, if one was given. Only then is Ray imported."""

import os
import socket
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar
from urllib.parse import urlsplit

from nightfleet_core.errors import Refusal

Item = TypeVar("Item")
Result = TypeVar("Result")

NIGHTS_AT_ONCE = 8

_address: str | None = None


@contextmanager
def connected_to(address: str | None, one_process: bool = False) -> Iterator[None]:
    """With None, everything runs on this machine."""
    global _address
    if address is None:
        yield
        return
    if one_process:
        raise Refusal("--ray trains in other processes, and --one-process forbids that. Drop one.")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    # So that the other nights of a sweep that is cut short end, and start no new cluster.
    os.environ.setdefault("RAY_ENABLE_AUTO_CONNECT", "0")
    if address == "local":
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # keeps it on loopback
    try:
        import ray
    except ModuleNotFoundError as error:
        raise Refusal('--ray needs Ray. In the source folder, run: pip install ".[ray]"') from error
    if is_ours := not ray.is_initialized():  # a notebook may have connected already
        _check_that_it_answers(address)
        try:
            own = {"include_dashboard": False} if address == "local" else {}
            ray.init(address, logging_level="error", log_to_driver=False, **own)
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise Refusal(f"Cannot use the Ray cluster at {address}: {error}") from error
    _address = address
    try:
        yield
    finally:
        _address = None
        if is_ours:
            ray.shutdown()


def is_connected() -> bool:
    return _address is not None


def sweep(night: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """On a cluster the nights run side by side, since each only waits here for its devices."""
    if not is_connected():
        return [night(item) for item in items]
    threads = ThreadPoolExecutor(NIGHTS_AT_ONCE)
    try:
        return list(threads.map(night, items))
    finally:
        threads.shutdown(wait=False, cancel_futures=True)


def _check_that_it_answers(address: str) -> None:
    """Ray itself would keep trying for many minutes."""
    if address in ("local", "auto"):
        return
    try:
        parts = urlsplit(address if "//" in address else f"//{address}")
        if parts.hostname is None or parts.port is None:
            raise ValueError("it is not HOST:PORT")
        socket.create_connection((parts.hostname, parts.port), 10).close()
    except (OSError, ValueError) as error:
        raise Refusal(
            f"No Ray cluster answers at {address} ({error}). "
            "Start one with `ray start --head`, or give --ray local."
        ) from error
