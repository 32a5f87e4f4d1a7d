"""Turns the arrays that training wants summed into payloads, and the sums back into arrays."""

from collections.abc import Callable, Generator
from itertools import count

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from nightfleet_core.errors import Refusal
from nightfleet_core.methods.method import Exchanging, alone
from nightfleet_core.privacy.fixed_point import encode_summary, within_range
from nightfleet_core.privacy.floor import FEWEST_IN_A_SUM
from nightfleet_core.privacy.pads import PairPads, public_of
from nightfleet_core.protocol.messages import Plan, Reply, Sum
from nightfleet_core.protocol.wire import MAX_PAYLOAD_BYTES, from_payload, to_payload
from nightfleet_core.values import Array

Payloads = Generator[bytes, Sum, Reply]


def payloads_of(steps: Exchanging[Reply], plan: Callable[[], Plan]) -> Payloads:
    """The `plan` is asked for at the first exchange, when it has been read."""
    try:
        part = next(steps)
        if plan().is_apart:
            return alone(steps, part)
        if plan().brief.is_secure:
            return (yield from _under_pads(steps, part))
        while True:
            part = steps.send(_peers_share((yield to_payload(_checked(part))), part))
    except StopIteration as finished:
        reply: Reply = finished.value
        return reply


def padded(part: Array, pads: PairPads, index: int = 0) -> bytes:
    if not np.isfinite(part).all():
        raise Refusal("Its summary is not finite.")
    numbers = encode_summary(_checked(part))
    pads.add_to(numbers, index)
    return numbers.tobytes()


def pads_with(key: X25519PrivateKey, keys: tuple[str, ...]) -> PairPads:
    """The first of the `keys` is this device's own."""
    if keys[:1] != (public_of(key),):
        raise Refusal("It started again in the middle of a secure exchange.")
    if len(set(keys)) < FEWEST_IN_A_SUM:
        raise Refusal(f"A sum over {len(set(keys))} devices would not hide its summary.")
    return PairPads(key, keys[1:])


def _under_pads(steps: Exchanging[Reply], part: Array) -> Payloads:
    key, indices = X25519PrivateKey.generate(), count()
    answer = yield bytes.fromhex(public_of(key))
    try:
        while not answer.goes_alone:
            pads = pads_with(key, answer.keys)
            while (answer := (yield padded(part, pads, next(indices)))).payload:
                part = steps.send(_peers_share(answer, within_range(part)))
            part = steps.send(np.zeros_like(part))  # a device is gone, and this exchange with it
    except StopIteration as finished:
        reply: Reply = finished.value
        return reply
    return alone(steps, part)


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
