"""Turns the arrays that training wants summed into payloads, and the sums back into arrays."""

from collections.abc import Callable, Generator
from itertools import count

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from nightfleet_core.errors import Refusal
from nightfleet_core.methods.method import Exchanging
from nightfleet_core.privacy.fixed_point import PARTS
from nightfleet_core.privacy.pads import FEWEST_IN_A_SUM, PairPads, public_of
from nightfleet_core.protocol.messages import Reply, Sum
from nightfleet_core.protocol.wire import MAX_PAYLOAD_BYTES, from_payload, to_payload
from nightfleet_core.values import Array

Payloads = Generator[bytes, Sum, Reply]


def payloads_of(steps: Exchanging[Reply], is_secure: Callable[[], bool]) -> Payloads:
    """`is_secure` is asked at the first exchange, when the night's plan has been read."""
    try:
        part, pads, key = next(steps), None, X25519PrivateKey.generate()
        indices = count()
        if is_secure():
            pads = _pads(key, (yield bytes.fromhex(public_of(key))))
        while True:
            if pads is not None:  # one wild batch must not cost the round
                part = part.clip(-PARTS.limit, PARTS.limit)
            answer = yield _payload(_checked(part), pads, next(indices))
            if pads is not None and answer.keys:  # a device is gone, and this one exchange with it
                pads, part = _pads(key, answer), steps.send(np.zeros_like(part))
            else:
                part = steps.send(_peers_share(answer, part))
    except StopIteration as finished:
        reply: Reply = finished.value
        return reply


def _payload(part: Array, pads: PairPads | None, index: int) -> bytes:
    if pads is None:
        return to_payload(part)
    numbers = PARTS.encode(part)
    pads.add_to(numbers, index)
    return numbers.tobytes()


def _pads(key: X25519PrivateKey, answer: Sum) -> PairPads:
    if answer.keys[:1] != (public_of(key),):
        raise Refusal("It started again in the middle of a secure exchange.")
    if len(set(answer.keys)) < FEWEST_IN_A_SUM:
        raise Refusal(f"A sum over {len(set(answer.keys))} devices would not hide its summary.")
    return PairPads(key, answer.keys[1:])


def _checked(part: Array) -> Array:
    if part.nbytes > MAX_PAYLOAD_BYTES:
        raise Refusal(
            f"A summary has {part.nbytes} bytes, and the limit is {MAX_PAYLOAD_BYTES}. "
            "Give the job a smaller batch."
        )
    return part


def _peers_share(answer: Sum, own: Array) -> Array:
    total = from_payload(answer.payload)
    if total is None or total.size != own.size:
        raise Refusal("An exchange gave a sum that is not finite, or of the wrong size.")
    peers: Array = total.reshape(own.shape) - own
    return peers
