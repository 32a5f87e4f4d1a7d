"""Shamir's secret sharing (1979), which `cryptography` lacks. A share's place counts from 1."""

import math
import secrets
from collections.abc import Mapping
from functools import lru_cache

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
            value = value * place + coefficient
        shares.append((value % PRIME).to_bytes(SHARE_BYTES))
    return shares


def join(shares: Mapping[int, bytes]) -> bytes:
    """The secret, if there are enough shares. If not, it is some other."""
    terms = zip(shares.values(), _lagrange_weights(tuple(shares)), strict=True)
    secret = sum(int.from_bytes(share) * weight for share, weight in terms)
    return (secret % PRIME % (1 << 8 * SECRET_BYTES)).to_bytes(SECRET_BYTES)


@lru_cache(maxsize=1)  # where none drops out, every secret is joined from the same places
def _lagrange_weights(places: tuple[int, ...]) -> list[int]:
    weights = []
    for place in places:
        others = [other for other in places if other != place]
        below = math.prod(other - place for other in others)
        weights.append(math.prod(others) * pow(below, -1, PRIME) % PRIME)
    return weights
