"""How many a sum must hide each part among, and how coarsely a device speaks of itself."""

import hashlib
import json
from collections.abc import Iterable

FEWEST_IN_A_SUM = 3  # devices; of two, each would learn the other's part
LEAST_CROWD = 20  # residents or stations, besides those of whoever reads the sum
DEAD_AFTER_WEEKS = 4  # whole calendar weeks without a record; fewer would show a holiday

NO_MEMBERS, CHANGING_MEMBERS = "0" * 16, "f" * 16  # in place of a digest


def is_enough(crowds: Iterable[int]) -> bool:
    """Whether devices with these many residents or stations may be summed.

    Each of them reads the sum and knows its own part, so the largest crowd does not count.
    """
    told = sorted(crowds)
    return len(told) >= FEWEST_IN_A_SUM and sum(told[:-1]) >= LEAST_CROWD


def digest_of(devices: Iterable[str]) -> str:
    """Names the members of a sum, so that a device can tell a second sum over others."""
    return hashlib.sha256(json.dumps(sorted(set(devices))).encode()).hexdigest()[:16]


def coarse(count: int) -> int:
    """A count to two leading digits, so that no single record shows in it."""
    return round(count, 2 - len(str(count)))
