"""Limits wrong passwords, by where they come from and by the name that they are tried on."""

import ipaddress
from collections import deque
from typing import NamedTuple

WINDOW_SECONDS = 900
ON_ONE_NAME_FROM_ONE_ADDRESS = 10
ON_ONE_NAME = 50  # higher, so that one stranger cannot lock an operator out
FROM_ONE_ADDRESS = 100  # higher too, since a whole office may share one
FROM_EVERYWHERE = 1000  # bounds this list, and the time that hashing takes from a night


class Attempt(NamedTuple):
    """One try at logging in: when, from where, and under which name."""

    at: float
    source: str
    name: str


class Attempts:
    """The recent failed logins, by which further tries are admitted or refused."""

    def __init__(self) -> None:
        self._recent: deque[Attempt] = deque()

    def admit(self, address: str, name: str, now: float) -> Attempt | None:
        """Record a try, or return None if there have been too many.

        It counts as wrong until it is forgiven, so a burst cannot slip past a slow check.
        """
        while self._recent and self._recent[0].at <= now - WINDOW_SECONDS:
            self._recent.popleft()
        attempt = Attempt(now, _source_of(address), name)
        from_there = [each.name for each in self._recent if each.source == attempt.source]
        if (
            len(self._recent) >= FROM_EVERYWHERE
            or from_there.count(name) >= ON_ONE_NAME_FROM_ONE_ADDRESS
            or len(from_there) >= FROM_ONE_ADDRESS
            or sum(each.name == name for each in self._recent) >= ON_ONE_NAME
        ):
            return None
        self._recent.append(attempt)
        return attempt

    def forgive(self, attempt: Attempt) -> None:
        if attempt in self._recent:
            self._recent.remove(attempt)


def _source_of(address: str) -> str:
    """The address by which tries are counted. One IPv6 customer holds a whole /64."""
    try:
        six = ipaddress.IPv6Address(address)
    except ValueError:
        return address
    return str(six.ipv4_mapped or ipaddress.IPv6Network((six.packed, 64), strict=False))
