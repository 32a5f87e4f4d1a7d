"""How the coordinator keeps a device's list of forgotten households, so that it outlives a restore.

An entry is sealed by the device: the coordinator can neither read nor forge one. Entries are only
added, and carry their own order, so two copies are joined by taking the entries of both.
"""

from typing import Annotated

from pydantic import Field

from nightfleet_core.protocol.enrolment import Renewal
from nightfleet_core.values import Value

LOCKER_PATH = "/locker"
MAX_LOCKER_BYTES = 2**20  # for each device
MAX_ENTRY_BYTES = 5900  # so that one fits a page

Sealed = Annotated[str, Field(pattern=r"^[A-Za-z0-9+/=]+$", max_length=MAX_ENTRY_BYTES)]


class Deposit(Renewal):
    """A device's request for its locker's entries, with any that the locker lacks."""

    # Only the device can name it. It stays the same when the device joins again, under any name.
    locker: str = Field(pattern="^[0-9a-f]{32}$")
    digest: str = Field("", max_length=64)  # of the device's own entries, sorted
    start: int = Field(0, ge=0, le=MAX_LOCKER_BYTES)  # how many it has been sent so far
    brings: tuple[Sealed, ...] = ()


class Contents(Value):
    """The coordinator's answer to a deposit: how the locker stands, and a page of its entries."""

    is_same: bool = False  # whether the locker holds just what the device does
    is_full: bool = False
    entries: tuple[Sealed, ...] = ()  # the next ones
