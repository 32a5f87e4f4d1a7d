"""Hosts in Ray actors."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import ray

from nightfleet.simulation.hosts import Call, Host
from nightfleet_core.errors import Refusal


@contextmanager
def actors(devices: int) -> Iterator[list[Call]]:
    """One for each core. None reserves it, so that the nights of a sweep share the cores."""
    cores = math.ceil(ray.cluster_resources().get("CPU", 1))
    start = ray.remote(Host).options(num_cpus=0, scheduling_strategy="SPREAD").remote
    started = [start() for _ in range(min(cores, devices))]
    try:
        yield [partial(_call, actor) for actor in started]
    finally:
        for actor in started:
            ray.kill(actor)


def _call(actor: Any, method: str, *arguments: Any) -> Callable[[], Any]:
    return partial(_result_of, getattr(actor, method).remote(*arguments))


def _result_of(started: Any) -> Any:
    try:
        return ray.get(started)
    except ray.exceptions.RayError as error:
        cause = str(error).strip().splitlines()[-1]
        raise Refusal(
            f"The Ray cluster says: {cause} Each of its machines needs "
            "this nightfleet and the task installed, and enough memory."
        ) from error
