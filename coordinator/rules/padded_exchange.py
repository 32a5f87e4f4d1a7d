"""Exchanges under secure aggregation. The first one passes keys, and later parts are padded."""

import numpy as np

from coordinator.rules.exchange import OTHER_SIZE, Exchange, of_odd_size
from nightfleet_core.errors import Refusal
from nightfleet_core.privacy.fixed_point import MOST_IN_AN_EXCHANGE, PARTS
from nightfleet_core.privacy.pads import FEWEST_IN_A_SUM, neighbours
from nightfleet_core.protocol.messages import Sum
from nightfleet_core.protocol.wire import to_payload
from nightfleet_core.values import Array

_KEY_BYTES = 32


class PaddedExchange(Exchange):
    """An exchange that loses a device is given up, since a second sum would show its part."""

    _keys: dict[str, str] = {}  # of those whose pads are in the parts

    def _read(self, payload: bytes) -> Array | None:
        is_whole = (
            len(payload) == _KEY_BYTES if self._index == 0 else len(payload) % PARTS.size == 0
        )
        return np.frombuffer(payload, PARTS.kind) if payload and is_whole else None

    def _answers(self) -> dict[str, Sum]:
        for device in of_odd_size(self._parts):
            self._drop(device, OTHER_SIZE)
        if len(self._members) > MOST_IN_AN_EXCHANGE:
            raise Refusal(
                f"A secure exchange takes {MOST_IN_AN_EXCHANGE:,} devices. Give --sample."
            )
        if len(self._members) < FEWEST_IN_A_SUM:
            for device in sorted(self._members):
                self._drop(
                    device, f"was among fewer than {FEWEST_IN_A_SUM}, too few for a secure sum"
                )
            return {}
        answer = Sum(turn=self._turn, index=self._index)
        if self._members == self._keys.keys():
            total = PARTS.decode(np.sum(list(self._parts.values()), axis=0, dtype=PARTS.kind))
            return dict.fromkeys(self._members, answer.with_(payload=to_payload(total)))
        known = self._keys or {device: part.tobytes().hex() for device, part in self._parts.items()}
        self._keys = {device: known[device] for device in self._members}
        return {
            device: answer.with_(keys=tuple(known[each] for each in (device, *near)))
            for device, near in neighbours(sorted(self._keys, key=known.__getitem__)).items()
        }
