"""Links that cross owners. A station is named once both owners of one of its links share it.

Each named station gets a slot in the summary, which its owner fills and all others leave at zero.
"""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Annotated

from pydantic import Field

from nightfleet_core.errors import Refusal
from nightfleet_tasks.traffic.records.series import Link

MOST_SHARED = 10_000

_MOST_SERIES = 4000  # slots times channels, so that one window's summary fits a packet
_SLOTS_AT_ONCE = 20  # so that a few more names need no other model

Tag = Annotated[str, Field(pattern="^[0-9a-f]{16}$")]
Borders = Annotated[tuple[tuple[Tag, Tag], ...], Field(max_length=MOST_SHARED)]


def tag_of(station: str) -> str:
    """It keeps messages short, and is no secret: whoever can guess the name can check it."""
    return hashlib.sha256(station.encode()).hexdigest()[:16]


def offered(borders: list[Link]) -> tuple[Link, ...]:
    if len(borders) > MOST_SHARED:
        raise Refusal(
            f"It shares {len(borders):,} links with other owners, and the limit is "
            f"{MOST_SHARED:,}. Ingest its links again with share set to no for some."
        )
    return tuple((tag_of(own), tag_of(other)) for own, other in borders)


def named_by(offers: Mapping[str, Iterable[Link]]) -> tuple[str, ...]:
    """A name that two owners give to a station of their own is no one's."""
    owners, links = defaultdict[str, set[str]](set), set[Link]()
    for owner, borders in offers.items():
        for link in borders:
            owners[link[0]].add(owner)
            links.add(link)
    agreed = (link for link in links if link[::-1] in links)
    return tuple(sorted({a for a, b in agreed if len(owners[a]) == len(owners[b]) == 1}))


def slots_for(named: int, channels: int) -> int:
    """The first stays empty, and stands for no station."""
    if named > (most := _MOST_SERIES // channels // _SLOTS_AT_ONCE * _SLOTS_AT_ONCE - 1):
        raise Refusal(
            f"The owners' shared links name {named:,} stations, and with these channels the limit "
            f"is {most:,}. Share fewer links, or divide the devices among several jobs."
        )
    return _SLOTS_AT_ONCE * math.ceil((named + 1) / _SLOTS_AT_ONCE)
