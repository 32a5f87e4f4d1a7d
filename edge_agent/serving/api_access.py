"""Tells which user of this machine holds the other end of a connection, by asking the kernel."""

import ipaddress
import socket
import struct
import sys
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

PROC = Path("/proc")

# Established, or only done with sending. A socket that its program has closed is listed as root's.
_OPEN_STATES = (1, 4, 5)
_TRIES = 3  # a table that changes while it is read can skip a line
_SOCK_DIAG, _BY_FAMILY, _REQUEST = 4, 20, 1  # Linux's numbers
_FOUND = struct.Struct("=4xH10xxB62xII")  # of nlmsghdr the type; of inet_diag_msg state, uid, inode

_End = tuple[ipaddress.IPv4Address | ipaddress.IPv6Address, int]


def user_behind(connection: socket.socket) -> int | None:
    """None if it cannot be known: on another machine, in another container, or without Linux."""
    with suppress(OSError, ValueError):
        theirs, ours = _end(connection.getpeername()), _end(connection.getsockname())
        tables = (_look_up(PROC / "net" / name, theirs, ours) for name in ("tcp", "tcp6") * _TRIES)
        for user in chain([_ask_for_one(theirs, ours)], tables):
            if user is not None:
                connection.getpeername()  # fails after a reset, when another may have that port
                return None if _stands_for_strangers(user) else user
    return None


def _ask_for_one(theirs: _End, ours: _End) -> int | None:
    """Through sock_diag(7), which small kernels lack. The tables of all sockets are slow."""
    family = socket.AF_INET if theirs[0].version == 4 else socket.AF_INET6
    ends = struct.pack("!HH16s16s", theirs[1], ours[1], theirs[0].packed, ours[0].packed)
    about = struct.pack("=BBxxi36sIq", family, socket.IPPROTO_TCP, -1, ends, 0, -1)  # in any state
    head = struct.pack("=IHH8x", 16 + len(about), _BY_FAMILY, _REQUEST)
    with (
        suppress(OSError, AttributeError, struct.error),
        socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _SOCK_DIAG) as kernel,
    ):
        kernel.connect((0, 0))  # after which no program can send to this socket
        kernel.send(head + about)
        kind, state, user, inode = _FOUND.unpack_from(kernel.recv(4096, socket.MSG_DONTWAIT))
        return int(user) if kind == _BY_FAMILY and state in _OPEN_STATES and inode else None
    return None


def _look_up(table: Path, theirs: _End, ours: _End) -> int | None:
    port = f":{theirs[1]:04X} "
    with suppress(FileNotFoundError), table.open() as lines:
        for line in (each for each in lines if port in each):
            _, local, remote, state, _, _, _, user, _, inode, *_ = line.split()
            is_open = int(state, 16) in _OPEN_STATES and inode != "0"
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
