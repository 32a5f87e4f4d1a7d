"""Exchanges under secure aggregation. The first one passes keys, and later parts are padded."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from coordinator.rules.exchange import OTHER_SIZE, Exchange, of_odd_size
from nightfleet_core.errors import Refusal
from nightfleet_core.privacy.fixed_point import MOST_IN_AN_EXCHANGE, WIDE, add_summaries
from nightfleet_core.privacy.floor import NO_MEMBERS, digest_of, is_enough
from nightfleet_core.privacy.pads import neighbours
from nightfleet_core.protocol.messages import Sum
from nightfleet_core.protocol.wire import to_payload
from nightfleet_core.values import Array

_KEY_BYTES = 32


def read_padded(payload: bytes) -> Array | None:
    return np.frombuffer(payload, WIDE) if payload and len(payload) % 8 == 0 else None


def keys_to_pad_with(keys: Mapping[str, str]) -> dict[str, tuple[str, ...]]:
    """For each device, its own key and then its neighbours'."""
    ring = neighbours(sorted(keys, key=keys.__getitem__))
    return {device: tuple(keys[each] for each in (device, *near)) for device, near in ring.items()}


class PaddedExchange(Exchange):
    """An exchange that loses a device is given up, since a second sum would show its part.

    Devices that are too few go on alone, and so do those that would repeat earlier exchanges among
    other members.
    """

    def __init__(self, *given: Any, crowd_of: Callable[[str], int], **named: Any) -> None:
        super().__init__(*given, **named)
        self._crowd_of = crowd_of
        self._keys: dict[str, str] = {}  # of those whose pads are in the parts
        self._bonds: set[str] = set()  # the members among whom any has exchanged these weights

    def _read(self, payload: bytes) -> Array | None:
        is_whole = self._index > 0 or len(payload) == _KEY_BYTES + len(NO_MEMBERS) // 2
        return read_padded(payload) if is_whole else None

    def _answers(self) -> dict[str, Sum]:
        for device in of_odd_size(self._parts):
            self._drop(device, OTHER_SIZE)
        answer = Sum(turn=self._turn, index=self._index)
        if self._members == self._keys.keys():
            total = add_summaries(list(self._parts.values()))
            return dict.fromkeys(self._members, answer.with_(payload=to_payload(total)))
        if len(self._members) > MOST_IN_AN_EXCHANGE:
            raise Refusal(
                f"A secure exchange takes {MOST_IN_AN_EXCHANGE:,} devices. Give --sample."
            )
        if not self._keys:
            told = {device: part.tobytes() for device, part in self._parts.items()}
            self._keys = {device: each[:_KEY_BYTES].hex() for device, each in told.items()}
            self._bonds = {each[_KEY_BYTES:].hex() for each in told.values()}
        self._keys = {device: self._keys[device] for device in self._members}
        members = digest_of(self._members)
        if self._bonds - {NO_MEMBERS, members} or not is_enough(map(self._crowd_of, self._members)):
            return dict.fromkeys(self._members, answer.with_(goes_alone=True))
        keys = keys_to_pad_with(self._keys)
        return {device: answer.with_(keys=its, members=members) for device, its in keys.items()}
