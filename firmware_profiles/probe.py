"""Measures the machine that it runs on."""

import os
import platform
import statistics
import time

import numpy as np

from firmware_profiles.containers import cpu_quota, memory_limit
from firmware_profiles.profile import DEFAULT_PROFILE, MAX_CORES, MB, Profile, find_profile

PROBED = "probed"
SYSTEM_MB = 128  # left to the operating system, where no container sets a limit

_SAMPLES, _SAMPLE_SECONDS = 160, 0.005
_SIDE, _PRODUCTS = 64, 8  # matrices so small that no BLAS shares one among threads


def probe() -> Profile:
    """What cannot be measured is as in the generic profile, and is listed among the estimates."""
    generic, quota = find_profile(DEFAULT_PROFILE), cpu_quota()
    measured = {
        "memory_mb": _memory_mb(),
        "cores": usable_cores(quota),
        # It is one core's, so only a quota of less than a core lowers it.
        "gflops": float(f"{_gflops() * min(1.0, quota or 1.0):.3g}"),
    }
    known = {key: value for key, value in measured.items() if value is not None}
    return Profile.model_validate(
        generic.model_dump()
        | known
        | {
            "name": PROBED,
            "description": f"This machine ({platform.system()} on {platform.machine()})",
            "estimates": [key for key in generic.estimates if key not in known],
        }
    )


def _memory_mb() -> int | None:
    """Not what is free now, which says little about 02:00."""
    try:
        machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // MB - SYSTEM_MB
    except (ValueError, OSError):
        machine = None
    container = limit // MB if (limit := memory_limit()) else None
    known = [max(1, each) for each in (machine, container) if each is not None]
    return min(known, default=None)


def usable_cores(quota: float | None) -> int | None:
    """Whole ones. A container that goes past its quota is paused, and its answers with it."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return cores and min(cores, MAX_CORES, max(1, int(quota or cores)))


def _gflops() -> float:
    """A machine that is busy now must not pass for a slow one.

    So it goes by this thread's own clock, and by the better samples: a neighbour on the same core
    can halve the rate for seconds.
    """
    factors, product = np.ones((2, _PRODUCTS, _SIDE, _SIDE), np.float32)
    rates = []
    for _ in range(_SAMPLES):
        start, count = time.thread_time(), 0
        while (seconds := time.thread_time() - start) < _SAMPLE_SECONDS:
            np.matmul(factors, factors, out=product)
            count += _PRODUCTS
        rates.append(count * 2 * _SIDE**3 / seconds / 1e9)
    return statistics.quantiles(rates, n=10)[-1]
