"""Which of a night's devices a phase asks."""

import math
from collections.abc import Collection

from coordinator.records import Night
from coordinator.rules.presence import Presence
from nightfleet_core.seeds import rng_for

TESTERS = 3


def sample(night: Night, presence: Presence, now: float, *, with_spares: bool) -> list[str]:
    """A round's devices. Those that seem gone or were late are drawn only to fill it up."""
    job = night.job
    if job.sample is None:
        return list(night.devices)
    size = math.ceil(round(job.sample * (1 + job.spare * with_spares), 9))
    order = rng_for(job.seed, "sample", night.name, night.round).permutation(len(night.devices))
    drawn, late = [night.devices[index] for index in order], set(night.late)
    drawn.sort(key=lambda name: (not presence.is_responsive(name, now), name in late))
    return sorted(drawn[:size])


def testers(night: Night, scorers: Collection[str], presence: Presence) -> tuple[str, ...]:
    """A few devices, as unlike as can be: what is too slow on one kind may suit another."""
    kinds: set[object] = set()

    def repeats_a_kind(name: str) -> bool:
        hello = presence.devices[name].hello
        kind = hello and (str(hello.profile.get("name")), hello.version), night.ratios.get(name)
        is_known = kind in kinds
        kinds.add(kind)
        return is_known

    served = [name for name in sorted(scorers) if night.lineup.of(name) is not None]
    return tuple(sorted(sorted(served, key=repeats_a_kind)[:TESTERS]))
