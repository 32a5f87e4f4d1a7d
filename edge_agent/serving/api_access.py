"""Tells which user of this machine holds the other end of a connection, by asking the kernel."""

import ipaddress
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

PROC = Path("/proc")

# Established, or only done with sending. A socket that its program has closed is listed as root's.
_OPEN_STATES = ("01", "04", "05")
_TRIES = 3  # a table that changes while it is read can skip a line

_End = tuple[ipaddress.IPv4Address | ipaddress.IPv6Address, int]


def user_behind(connection: socket.socket) -> int | None:
    """None if it cannot be known: on another machine, in another container, or without /proc."""
    with suppress(OSError, ValueError):
        theirs, ours = _end(connection.getpeername()), _end(connection.getsockname())
        for table in ("tcp", "tcp6") * _TRIES:
            if (user := _look_up(PROC / "net" / table, theirs, ours)) is not None:
                connection.getpeername()  # fails after a reset, when another may have that port
                return None if _stands_for_strangers(user) else user
    return None


def _look_up(table: Path, theirs: _End, ours: _End) -> int | None:
    port = f":{theirs[1]:04X} "
    with suppress(FileNotFoundError), table.open() as lines:
        for line in (each for each in lines if port in each):
            _, local, remote, state, _, _, _, user, _, inode, *_ = line.split()
            is_open = state in _OPEN_STATES and inode != "0"
            if is_open and (_listed_end(local), _listed_end(remote)) == (theirs, ours):
                return int(user)
    return None


def _end(name: tuple[Any, ...]) -> _End:
    address = ipaddress.ip_address(name[0])
    return getattr(address, "ipv4_mapped", None) or address, name[1]


def _listed_end(text: str) -> _End:
    """The kernel prints an address as words of 32 bits, each in the machine's byte order."""
    digits, port = text.split(":")
    words = (int(digits[start : start + 8], 16) for start in range(0, len(digits), 8))
    return _end((b"".join(word.to_bytes(4, sys.byteorder) for word in words), int(port, 16)))


def _stands_for_strangers(user: int) -> bool:
    """Inside a user namespace, all users from outside it are listed under one number."""
    with suppress(FileNotFoundError):
        is_nested = (PROC / "self/uid_map").read_text().split() != ["0", "0", str(2**32 - 1)]
        return is_nested and user == int((PROC / "sys/kernel/overflowuid").read_text())
    return False
