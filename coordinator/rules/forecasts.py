"""Exchanges by day: one device asks, its peers summarise, and the asker gets their sum."""

from dataclasses import dataclass, field
from itertools import count

from coordinator.rules.effects import Effects
from coordinator.rules.exchange import add_up
from coordinator.rules.presence import Presence
from nightfleet_core.protocol.messages import Summarised, SummaryWanted
from nightfleet_core.protocol.pace import FORECAST_WAIT_SECONDS
from nightfleet_core.protocol.wire import from_payload, to_payload
from nightfleet_core.values import Array

MAX_OPEN_PER_DEVICE = 8


@dataclass
class _Request:
    asker: str
    askers_number: int
    awaited: set[str]
    closes_at: float
    parts: dict[str, Array] = field(default_factory=dict)


class Forecasts:
    def __init__(self, presence: Presence, effects: Effects, now: float) -> None:
        self._presence = presence
        self._effects = effects
        self._open: dict[int, _Request] = {}
        # From the clock, so that a summary asked for before a restart fits no request after it.
        self._numbers = count(int(now * 1000))

    def ask(self, asker: str, wanted: SummaryWanted, now: float) -> None:
        busy = sum(request.asker == asker for request in self._open.values())
        peers = self._peers_of(asker, wanted) if busy < MAX_OPEN_PER_DEVICE else []
        number = next(self._numbers)
        self._open[number] = _Request(
            asker, wanted.request, set(peers), now + FORECAST_WAIT_SECONDS
        )
        passed_on = wanted.model_copy(update={"request": number})
        self._effects.send.extend((peer, passed_on) for peer in peers)

    def receive(self, peer: str, summary: Summarised) -> None:
        request = self._open.get(summary.request)
        if request is None or peer not in request.awaited:
            return
        request.awaited.remove(peer)
        if (numbers := from_payload(summary.payload)) is not None:
            request.parts[peer] = numbers

    def tick(self, now: float) -> None:
        for number, request in list(self._open.items()):
            if request.awaited and now < request.closes_at:
                continue
            del self._open[number]
            answer = Summarised(request=request.askers_number, devices=0)
            if request.parts:
                total, odd = add_up(request.parts)
                answer = Summarised(
                    request=request.askers_number,
                    devices=len(request.parts) - len(odd),
                    payload=to_payload(total),
                )
            self._effects.send.append((request.asker, answer))

    def _peers_of(self, asker: str, wanted: SummaryWanted) -> list[str]:
        """Summaries add up only if they come from the same weights."""
        devices = (self._presence.devices[name] for name in self._presence.connected())
        return [
            device.name
            for device in devices
            if device.name != asker
            and device.hello is not None
            and device.hello.serving.get(wanted.job) == wanted.release
        ]
