"""Turns the arrays that training wants summed into payloads, and the sums back into arrays."""

import math
from collections.abc import Generator
from dataclasses import dataclass
from itertools import count
from typing import TypeVar

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from edge_agent.home.database import Store
from nightfleet_core.errors import Refusal
from nightfleet_core.methods.method import Exchanging
from nightfleet_core.privacy.floor import CHANGING_MEMBERS, NO_MEMBERS
from nightfleet_core.protocol.messages import Plan, Reply, Score, Sum, Train
from nightfleet_core.protocol.wire import (
    MAX_PAYLOAD_BYTES,
    WILD_SUMMARY,
    from_payload,
    to_payload,
    within_limit,
)
from nightfleet_core.sums.fixed_point import within_range
from nightfleet_core.sums.pads import padded, pads_with
from nightfleet_core.values import Array

Payloads = Generator[bytes, Sum, Reply]
Result = TypeVar("Result")


@dataclass(frozen=True)
class Bond:
    """Among whom a device has exchanged under an order's weights.

    The same weights on the same records give the same summaries. Summed among other devices, the
    difference would show the summaries of those who came or went.
    """

    store: Store
    order: Train | Score

    def members(self) -> str:
        found = {*map(self.store.first_members_for, self._subjects())}
        known = [each for each in found if each]
        return CHANGING_MEMBERS if len(known) > 1 else known[0] if known else NO_MEMBERS

    def note(self, members: str) -> None:
        is_alike = self.members() in (NO_MEMBERS, members)
        self.store.note_sum(self._subjects(), members if is_alike else CHANGING_MEMBERS, again=True)

    def _subjects(self) -> list[str]:
        order = self.order
        models = [order.weights] if isinstance(order, Train) else [order.candidate, order.current]
        return [f"exchanges {each.sha256}" for each in models if each]


@dataclass
class _UsualSizes:
    """The largest summaries so far. Under pads only a device can compare its own with the rest."""

    own: float = 0.0
    peers: float = 0.0

    def screened(self, own: Array, peers: Array, devices: int) -> Array:
        ours, theirs = float(np.abs(own).max()), float(np.abs(peers).max())
        self.own = max(self.own, ours)
        # Closed stations give zeros, which say nothing of the usual size.
        if self.own and theirs > devices * WILD_SUMMARY * max(1.0, self.own):
            return np.zeros_like(peers)
        self.peers = max(self.peers, theirs)
        if self.peers and ours > WILD_SUMMARY * max(1.0, self.peers):
            raise Refusal("Its summary was far larger than the others'.")
        return peers


def payloads_of(steps: Exchanging[Reply], plan: Plan, bond: Bond) -> Payloads:
    try:
        part = next(steps := _in_packets(steps))
        if plan.is_apart:
            return alone(steps, part)
        if plan.brief.is_secure:
            return (yield from _under_pads(steps, part, bond))
        while True:
            part = steps.send(_peers_share((yield to_payload(within_limit(part))), part))
    except StopIteration as finished:
        reply: Reply = finished.value
        return reply


def _in_packets(steps: Exchanging[Reply]) -> Exchanging[Reply]:
    """A part that is too large for one packet is summed a few of its examples at a time."""
    try:
        part = next(steps)
        while True:
            if part.ndim < 2 or part.nbytes <= MAX_PAYLOAD_BYTES:
                part = steps.send((yield part))
                continue
            sums, fitting = [], max(1, MAX_PAYLOAD_BYTES // part[0].nbytes)
            for piece in np.array_split(part, math.ceil(len(part) / fitting)):
                sums.append((yield piece))
            part = steps.send(np.concatenate(sums))
    except StopIteration as finished:
        reply: Reply = finished.value
        return reply


def _under_pads(steps: Exchanging[Reply], part: Array, bond: Bond) -> Payloads:
    key, indices, usual = X25519PrivateKey.generate(), count(), _UsualSizes()
    answer = yield key.public_key().public_bytes_raw() + bytes.fromhex(earlier := bond.members())
    try:
        while not answer.goes_alone:
            if earlier not in (NO_MEMBERS, answer.members):
                raise Refusal("It has exchanged the same among other devices.")
            pads, devices = pads_with(key, answer.keys), len(answer.keys)
            bond.note(answer.members)
            while (answer := (yield padded(part, pads, next(indices)))).payload:
                peers = _peers_share(answer, within_range(part))
                part = steps.send(usual.screened(part, peers, devices))
            part = steps.send(np.zeros_like(part))  # a device is gone, and this exchange with it
    except StopIteration as finished:
        reply: Reply = finished.value
        return reply
    return alone(steps, part)


def alone(steps: Exchanging[Result], part: Array | None = None) -> Result:
    """Run to the end as if there were no other device, from the start or from a waiting `part`."""
    try:
        part = next(steps) if part is None else part
        while True:
            part = steps.send(np.zeros_like(part))
    except StopIteration as finished:
        result: Result = finished.value
        return result


def _peers_share(answer: Sum, own: Array) -> Array:
    total = from_payload(answer.payload)
    if total is None or total.size != own.size:
        raise Refusal("An exchange gave a sum that is not finite, or of the wrong size.")
    peers: Array = total.reshape(own.shape) - own
    return peers
