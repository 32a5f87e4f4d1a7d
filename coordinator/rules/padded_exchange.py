"""Exchanges under secure aggregation. The first one passes keys, and later parts are padded."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from coordinator.rules.exchange import OTHER_SIZE, Exchange, of_odd_size
from nightfleet_core.errors import Refusal
from nightfleet_core.privacy.fixed_point import MOST_IN_AN_EXCHANGE, WIDE, add_summaries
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
    """An exchange that loses a device is given up, since a second sum would show its part."""

    def __init__(
        self, *given: Any, is_safe: Callable[[Collection[str]], bool], **named: Any
    ) -> None:
        """Members among whom a sum is not safe go on alone."""
        super().__init__(*given, **named)
        self._is_safe = is_safe
        self._keys: dict[str, str] = {}  # of those whose pads are in the parts

    def _read(self, payload: bytes) -> Array | None:
        return read_padded(payload) if self._index > 0 or len(payload) == _KEY_BYTES else None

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
        if not self._is_safe(self._members):
            return dict.fromkeys(self._members, answer.with_(goes_alone=True))
        known = self._keys or {device: part.tobytes().hex() for device, part in self._parts.items()}
        self._keys = {device: known[device] for device in self._members}
        return {name: answer.with_(keys=its) for name, its in keys_to_pad_with(self._keys).items()}
