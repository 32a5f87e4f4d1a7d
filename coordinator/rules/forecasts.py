"""Exchanges by day: one device asks, its peers summarise, and the asker gets their sum.

A secure one has two steps, and the asker is in the sum too. Devices first say whether they have a
summary, and those that do then send it under pads. If one fails between the two, there is no sum.
"""

from collections import Counter
from dataclasses import dataclass, field
from itertools import count

from coordinator.rules.effects import Effects
from coordinator.rules.exchange import add_up, keys_to_pad_with, of_odd_size, read_padded
from coordinator.rules.presence import Presence
from nightfleet_core.privacy.floor import digest_of, is_enough
from nightfleet_core.protocol import messages as m
from nightfleet_core.protocol.pace import FORECAST_WAIT_SECONDS
from nightfleet_core.protocol.wire import from_payload, to_payload
from nightfleet_core.sums.fixed_point import MOST_IN_AN_EXCHANGE, add_summaries
from nightfleet_core.values import Array

MAX_OPEN_PER_DEVICE = 8


@dataclass
class _Request:
    asker: str
    wanted: m.SummaryWanted
    awaited: set[str]
    closes_at: float
    mustered: dict[str, m.Mustered] = field(default_factory=dict)
    members: frozenset[str] = frozenset()  # of a secure sum, once they are asked for their parts
    parts: dict[str, Array] = field(default_factory=dict)

    @property
    def is_mustering(self) -> bool:
        return self.wanted.is_secure and not self.members


class Forecasts:
    """The open requests of devices that need their peers' summaries for a forecast."""

    def __init__(self, presence: Presence, effects: Effects, now: float) -> None:
        self._presence = presence
        self._effects = effects
        self._open: dict[int, _Request] = {}
        # From the clock, so that a summary asked for before a restart fits no request after it.
        self._numbers = count(int(now * 1000))

    def ask(self, asker: str, wanted: m.SummaryWanted, now: float) -> None:
        busy = sum(request.asker == asker for request in self._open.values())
        peers = self._peers_of(asker, wanted) if busy < MAX_OPEN_PER_DEVICE else []
        passed_on = wanted.with_(request=next(self._numbers))
        self._open[passed_on.request] = _Request(
            asker, wanted, set(peers), now + FORECAST_WAIT_SECONDS
        )
        order = m.Muster(wanted=passed_on) if wanted.is_secure else passed_on
        self._effects.send.extend((peer, order) for peer in peers)

    def receive(self, peer: str, reply: m.Mustered | m.Summarised) -> None:
        request = self._open.get(reply.request)
        if request is None or peer not in request.awaited:
            return
        if isinstance(reply, m.Mustered) != request.is_mustering:
            return
        request.awaited.remove(peer)
        if isinstance(reply, m.Mustered):
            request.mustered |= {peer: reply} if reply.key else {}
            return
        read = read_padded if request.wanted.is_secure else from_payload
        if (numbers := read(reply.payload)) is not None:
            request.parts[peer] = numbers

    def tick(self, now: float) -> None:
        for number, request in list(self._open.items()):
            if request.awaited and now < request.closes_at:
                continue
            if request.is_mustering and (keys := _keys_of_members(request.mustered)):
                request.members, request.awaited = frozenset(keys), set(keys)
                request.closes_at = now + FORECAST_WAIT_SECONDS
                order = m.PadSummary(request=number, keys=(), members=digest_of(keys))
                for peer, near in keys_to_pad_with(keys).items():
                    self._effects.send.append((peer, order.with_(keys=near)))
            else:
                del self._open[number]
                self._effects.send.append((request.asker, _answer_to(request)))

    def _peers_of(self, asker: str, wanted: m.SummaryWanted) -> list[str]:
        """Summaries add up only if they come from the same weights."""
        devices = (self._presence.devices[name] for name in self._presence.connected())
        return [
            device.name
            for device in devices
            if (device.name != asker or wanted.is_secure)
            and device.hello is not None
            and device.hello.serving.get(wanted.job) == wanted.release
        ]


def _keys_of_members(mustered: dict[str, m.Mustered]) -> dict[str, str]:
    """Those of the moment's first sum if it has had one, and none unless they are all there."""
    bonds = Counter(each.bound_to for each in mustered.values() if each.bound_to)
    bond = max(bonds, key=bonds.__getitem__, default="")
    able = sorted(name for name, each in mustered.items() if each.bound_to == bond)
    members = able[:MOST_IN_AN_EXCHANGE]
    if bond not in ("", digest_of(members)) or not is_enough(mustered[k].crowd for k in members):
        return {}
    return {name: mustered[name].key or "" for name in members}


def _answer_to(request: _Request) -> m.Summarised:
    answer, parts = m.Summarised(request=request.wanted.request, devices=0), request.parts
    if parts and not request.wanted.is_secure:
        total, odd = add_up(parts)
        return answer.with_(devices=len(parts) - len(odd), payload=to_payload(total))
    if not parts or parts.keys() != request.members or of_odd_size(parts):
        return answer
    total = add_summaries(list(parts.values()))
    return answer.with_(devices=len(parts), payload=to_payload(total), members=digest_of(parts))
