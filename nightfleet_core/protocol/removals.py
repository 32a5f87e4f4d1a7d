"""How devices carry the coordinator's list of removals, so that it outlives a restore.

An entry is sealed by the coordinator: a device can neither read nor forge one. The list only grows,
so a count and a digest tell whether one copy is the beginning of another.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated

from pydantic import Field

from nightfleet_core.protocol.enrolment import Renewal
from nightfleet_core.values import Value

REMOVALS_PATH = "/removals"
MAX_CARRIED = 10_000
# So that a page fits a request to the coordinator, and an answer from it.
PAGE_UP_BYTES, PAGE_DOWN_BYTES = 6000, 48_000

Sealed = Annotated[str, Field(pattern=r"^[A-Za-z0-9+/=]{24,2000}$")]


class Carrying(Renewal):
    """A device's account of its copy of the list of removals, with any entries it brings back."""

    count: int = Field(ge=0, le=MAX_CARRIED)
    digest: str = Field(max_length=64)
    is_witness: bool = False  # whether it has carried the list as a member in good standing
    brings: tuple[Sealed, ...] = ()


class Listing(Value):
    """The coordinator's answer to a device's `Carrying`: how its own list of removals stands."""

    count: int = Field(0, ge=0, le=MAX_CARRIED)
    digest: str = Field("", max_length=64)
    follows: bool = False  # whether its list begins with the device's
    entries: tuple[Sealed, ...] = ()  # and if so, the next ones
    is_member: bool = False  # whether the device is in force, and waits for no confirmation


def digest_of(entries: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(entries).encode()).hexdigest()[:16]


def pages(entries: Sequence[str], limit: int) -> Iterator[tuple[str, ...]]:
    """Runs of entries, each within so many bytes of JSON."""
    start = size = 0
    for index, entry in enumerate(entries):
        if size + len(entry) + 3 > limit:
            yield tuple(entries[start:index])
            start, size = index, 0
        size += len(entry) + 3
    if size:
        yield tuple(entries[start:])
