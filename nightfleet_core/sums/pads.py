"""Pads: random numbers that two devices agree on. One adds and one subtracts, so they cancel."""

import base64
import math
from collections.abc import Sequence

import numpy as np
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from nightfleet_core.errors import Refusal
from nightfleet_core.privacy.floor import FEWEST_IN_A_SUM
from nightfleet_core.protocol.wire import within_limit
from nightfleet_core.sums.fixed_point import encode_summary
from nightfleet_core.values import Array

MOST_NEIGHBOURS = 160

_NEIGHBOURS_PER_DOUBLING = 12
_ZEROS = memoryview(bytes(2**16))  # a pad is made in pieces that fit the processor's cache


def neighbours(ring: Sequence[str]) -> dict[str, list[str]]:
    """Those near each device in a ring that is in random order (Bell et al., 2020).

    In a small fleet that is everyone. In a large one they grow with its logarithm, and are enough
    that over half of them remain when 30% of all drop out.
    """
    size = len(ring)
    reach = min(math.ceil(_NEIGHBOURS_PER_DOUBLING * math.log2(size)), MOST_NEIGHBOURS, size) // 2
    return {
        name: sorted({ring[(at + step) % size] for step in range(-reach, reach + 1)} - {name})
        for at, name in enumerate(ring)
    }


def public_of(key: X25519PrivateKey) -> str:
    return base64.b64encode(key.public_key().public_bytes_raw()).decode()


def shared_with(own: X25519PrivateKey, peer: str) -> bytes:
    try:
        return own.exchange(X25519PublicKey.from_public_bytes(base64.b64decode(peer)))
    except ValueError as error:
        raise Refusal("A peer's key for the secure sum is not sound.") from error


def key_for(purpose: str, secret: bytes) -> bytes:
    return HKDF(hashes.SHA256(), 32, None, purpose.encode()).derive(secret)


def pad(seed: bytes, like: Array, index: int = 0) -> Array:
    numbers = np.zeros(like.size, like.dtype)
    apply_pad(np.add, seed, numbers, index)
    return numbers


def apply_pad(operation: np.ufunc, seed: bytes, numbers: Array, index: int) -> None:
    """Add or subtract it in place. The numbers are unsigned, so they wrap round."""
    # ChaCha20's nonce begins with its block counter.
    stream = Cipher(algorithms.ChaCha20(seed, bytes(8) + index.to_bytes(8)), None).encryptor()
    size = len(_ZEROS) // numbers.itemsize
    for start in range(0, numbers.size, size):
        piece = numbers[start : start + size]
        operation(piece, np.frombuffer(stream.update(_ZEROS[: piece.nbytes]), piece.dtype), piece)


class PairPads:
    """One device's pads with each of its peers."""

    def __init__(self, own: X25519PrivateKey, peers: Sequence[str]) -> None:
        ours = public_of(own)
        self._seeds = [(ours < peer, key_for("pad", shared_with(own, peer))) for peer in peers]

    def add_to(self, numbers: Array, index: int = 0) -> None:
        for adds, seed in self._seeds if numbers.size else ():
            apply_pad(np.add if adds else np.subtract, seed, numbers, index)


def padded(part: Array, pads: PairPads, index: int = 0) -> bytes:
    if not np.isfinite(part).all():
        raise Refusal("Its summary is not finite.")
    numbers = encode_summary(within_limit(part))
    pads.add_to(numbers, index)
    return numbers.tobytes()


def pads_with(key: X25519PrivateKey, keys: tuple[str, ...]) -> PairPads:
    """The first of the `keys` is this device's own."""
    if keys[:1] != (public_of(key),):
        raise Refusal("It started again in the middle of a secure exchange.")
    if len(set(keys)) < FEWEST_IN_A_SUM:
        raise Refusal(f"A sum over {len(set(keys))} devices would not hide its summary.")
    return PairPads(key, keys[1:])
