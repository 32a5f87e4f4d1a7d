"""The exchanges of one round. None is stored: after a crash the round is done again."""

from base64 import b64encode
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from statistics import median_high
from typing import Any

import numpy as np

from coordinator.rules.effects import Effects
from coordinator.rules.presence import Presence
from nightfleet_core.errors import Refusal
from nightfleet_core.privacy.floor import NO_MEMBERS, digest_of, is_enough
from nightfleet_core.protocol.messages import Excused, Part, Sum, Turn
from nightfleet_core.protocol.wire import WILD_SUMMARY, from_payload, to_payload
from nightfleet_core.sums.fixed_point import MOST_IN_AN_EXCHANGE, WIDE, add_summaries
from nightfleet_core.sums.pads import neighbours
from nightfleet_core.values import Array

# Before the first exchange a device fetches the graphs and builds its examples.
FIRST_WAIT_FACTOR = 12

OTHER_SIZE = "sent a summary of another size than the others"

_KEY_BYTES = 32


def of_odd_size(parts: Mapping[str, Array]) -> list[str]:
    devices = sorted(parts)
    [(size, _)] = Counter(parts[device].size for device in devices).most_common(1)
    return [device for device in devices if parts[device].size != size]


def add_up(parts: Mapping[str, Array]) -> tuple[Array, list[str]]:
    """The sum, and the devices whose part is left out for not being of the commonest size."""
    odd = of_odd_size(parts)
    # By name, so that rounding does not depend on who was first.
    fitting = [parts[device] for device in sorted(parts.keys() - odd)]
    return np.stack(fitting).sum(axis=0, dtype=np.float64), odd


class Exchange:
    """One round's exchanges: at each step it sums the devices' parts, and sends the sum back."""

    def __init__(
        self,
        turn: Turn,
        members: Iterable[str],
        presence: Presence,
        effects: Effects,
        *,
        quorum: int,
        wait: float,
        not_before: float,
    ) -> None:
        """Until `not_before`, the first exchange waits even for members that seem to be gone."""
        self.dropped: dict[str, str] = {}
        self.has_waited = False
        self._turn = turn
        self._members = set(members)
        self._presence = presence
        self._effects = effects
        self._quorum = quorum
        self._wait = wait
        self._not_before = not_before
        self._index = 0
        self._parts: dict[str, Array] = {}
        self._first_part_at = 0.0
        self._last_sums: dict[str, Sum] = {}

    def receive(self, device: str, part: Part, now: float) -> None:
        if device not in self._members:
            self._effects.send.append((device, Excused(turn=self._turn)))
        elif part.index == self._index - 1:
            self._effects.send.append((device, self._last_sums[device]))
        elif part.index != self._index:
            # An echo, or a restarted device, which the wait below will drop.
            return
        elif (numbers := self._read(part.payload)) is None:
            self._drop(device, "sent a summary that is not finite")
        else:
            if not self._parts:
                self._first_part_at = now
            self._parts[device] = numbers
        self._sum_if_complete()

    def leave(self, device: str) -> None:
        self._members.discard(device)
        self._parts.pop(device, None)
        self._sum_if_complete()

    def tick(self, now: float) -> None:
        if self._parts and self._has_waited_enough(now):
            self.has_waited |= now - self._first_part_at >= self._wait
            for device in sorted(self._members - self._parts.keys()):
                # It is not waited for again until it speaks, so it costs one wait in all.
                self._presence.lose(device)
                self._drop(
                    device, "fell silent in an exchange" if self._index else "did not answer"
                )
            self._sum_if_complete()

    def _has_waited_enough(self, now: float) -> bool:
        waited = now - self._first_part_at
        if self._index > 0:
            return waited >= self._wait
        if len(self._parts) < self._quorum or now < self._not_before:
            return False
        missing = self._members - self._parts.keys()
        return waited >= FIRST_WAIT_FACTOR * self._wait or not any(
            self._presence.is_responsive(device, now) for device in missing
        )

    def _drop(self, device: str, reason: str) -> None:
        self._members.discard(device)
        self._parts.pop(device, None)
        self.dropped[device] = reason
        self._effects.send.append((device, Excused(turn=self._turn)))

    def _sum_if_complete(self) -> None:
        if not self._parts or len(self._parts) < len(self._members):
            return
        self._last_sums = self._answers()
        self._effects.send.extend(sorted(self._last_sums.items()))
        self._index += 1
        self._parts = {}

    def _read(self, payload: bytes) -> Array | None:
        return from_payload(payload)

    def _answers(self) -> dict[str, Sum]:
        sizes = {device: float(np.abs(part).max()) for device, part in self._parts.items()}
        # An owner whose stations are closed sends zeros, which say nothing of the usual size.
        limit = WILD_SUMMARY * max(1.0, median_high([*filter(None, sizes.values())] or [0.0]))
        for device in sorted(device for device, size in sizes.items() if size > limit):
            self._drop(device, "sent a summary far larger than the others")
        total, odd = add_up(self._parts)
        for device in odd:
            self._drop(device, OTHER_SIZE)
        answer = Sum(turn=self._turn, index=self._index, payload=to_payload(total))
        return dict.fromkeys(self._members, answer)


def read_padded(payload: bytes) -> Array | None:
    return np.frombuffer(payload, WIDE) if payload and len(payload) % 8 == 0 else None


def keys_to_pad_with(keys: Mapping[str, str]) -> dict[str, tuple[str, ...]]:
    """For each device, its own key and then its neighbours'."""
    ring = neighbours(sorted(keys, key=keys.__getitem__))
    return {device: tuple(keys[each] for each in (device, *near)) for device, near in ring.items()}


class PaddedExchange(Exchange):
    """One round's exchanges under pads, so that the coordinator sees only their sums.

    An exchange that loses a device is given up, since a second sum would show its part.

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
            self._keys = {
                device: b64encode(each[:_KEY_BYTES]).decode() for device, each in told.items()
            }
            self._bonds = {each[_KEY_BYTES:].hex() for each in told.values()}
        self._keys = {device: self._keys[device] for device in self._members}
        members = digest_of(self._members)
        if self._bonds - {NO_MEMBERS, members} or not is_enough(map(self._crowd_of, self._members)):
            return dict.fromkeys(self._members, answer.with_(goes_alone=True))
        keys = keys_to_pad_with(self._keys)
        return {device: answer.with_(keys=its, members=members) for device, its in keys.items()}
