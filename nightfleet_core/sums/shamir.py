"""Shamir's secret sharing (1979), which `cryptography` lacks. A share's place counts from 1."""

import secrets
from collections.abc import Mapping

PRIME = 2**128 + 51
SECRET_BYTES, SHARE_BYTES = 16, 17  # as strong as X25519


def split(secret: bytes, holders: int, threshold: int) -> list[bytes]:
    coefficients = [
        *(secrets.randbelow(PRIME) for _ in range(threshold - 1)),
        int.from_bytes(secret),
    ]
    shares = []
    for place in range(1, holders + 1):
        value = 0
        for coefficient in coefficients:
            value = (value * place + coefficient) % PRIME
        shares.append(value.to_bytes(SHARE_BYTES))
    return shares


def join(shares: Mapping[int, bytes]) -> bytes:
    """The secret, if there are enough shares. If not, it is some other."""
    secret = 0
    for place, share in shares.items():
        above = below = 1
        for other in shares.keys() - {place}:
            above, below = above * other, below * (other - place)
        secret += int.from_bytes(share) * above * pow(below, -1, PRIME)
    return (secret % PRIME % (1 << 8 * SECRET_BYTES)).to_bytes(SECRET_BYTES)
