"""The coordinator's end of the way to its devices: TLS to the broker, and a seal on each packet."""

import logging
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from coordinator.broker.limits import packet_limit_problem, rate_limit
from coordinator.broker.pacing import Pacer
from coordinator.home.folder import Home
from nightfleet_core.mqtt import Connection
from nightfleet_core.protocol.addresses import topic
from nightfleet_core.protocol.pace import Allowance
from nightfleet_core.trust import keys
from nightfleet_core.trust.seal import Broken, Channel

log = logging.getLogger(__name__)

MAX_PACKETS_A_SECOND = 2000  # from one device; more are dropped before their seal is looked at


@dataclass
class _Member:
    name: str
    key: bytes
    channel: Channel
    allowance: Allowance


class SealedMqtt:
    """The coordinator's connection to the broker, which seals and checks each device's packets.

    `on_packet` and `on_ready` run on another thread, so they must only fill a queue.
    """

    def __init__(
        self, home: Home, *, on_packet: Callable[[str, bytes], None], on_ready: Callable[[], None]
    ) -> None:
        self._home = home
        self._fleet = home.settings.fleet
        self._key = keys.load_key(home.credentials.key)
        self._on_packet = on_packet
        self._by_name: dict[str, _Member] = {}
        self._by_topic: dict[str, _Member] | None = None  # until `follow`
        self._complaints = Allowance(rate=1, burst_seconds=20)
        self._pacer = Pacer(rate) if (rate := home.settings.broker_rate) else None
        self._probe_topic = f"nightfleet/{self._fleet}/probe"
        self._connection = Connection(
            home.settings.broker_from_here,
            home.credentials,
            f"nf-{self._fleet}",
            topic(self._fleet, "+", "up"),
            on_packet=self._receive,
            on_ready=on_ready,
            advice="An open night goes on when it is back.",
        )

    def __enter__(self) -> "SealedMqtt":
        self._connection.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.__exit__()

    @property
    def is_up(self) -> bool:
        return self._connection.is_up

    @property
    def room(self) -> int:
        if self._pacer is None:
            return self._connection.room
        return min(self._connection.room, int(self._pacer.has_room))  # for one device's chunks

    @property
    def rate(self) -> float:
        """The publishes a second that the broker passes."""
        return self._pacer.rate if self._pacer else math.inf

    def find_rate(self) -> None:
        """It may take some seconds."""
        if self._pacer is None and (rate := rate_limit(self._dial_probe, self._probe_topic)):
            log.warning(
                "The broker drops packets that come quickly, so the coordinator keeps to %d a "
                'second. If its limit is another, set "broker_rate" in coordinator.json.',
                rate,
            )
            self._pacer = Pacer(rate)

    def find_problem(self) -> str | None:
        """Why no night can pass through the broker, if none can. It may take half a minute."""
        return packet_limit_problem(self._dial_probe, self._probe_topic)

    def follow(self, keys_by_device: Mapping[str, bytes]) -> None:
        """From now on no other key is heard, whatever the broker lets through."""
        self._by_name = {name: self._member(name, key) for name, key in keys_by_device.items()}
        self._by_topic = {each.channel.receives_on: each for each in self._by_name.values()}

    def send(self, device: str, packet: bytes) -> None:
        if (member := self._by_name.get(device)) is not None:
            self._publish(member, packet, partial(member.channel.seal, packet))

    def _publish(self, to: _Member, packet: bytes, sealed: Callable[[], bytes]) -> None:
        """It is sealed when its turn has come, so that it bears the device's newest nonce."""

        def publish() -> None:
            self._connection.publish(to.channel.sends_on, sealed())

        if self._pacer is None:
            publish()
        else:
            self._pacer.put((to.name, packet), publish)

    def _dial_probe(
        self, on_packet: Callable[[str, bytes], None], on_ready: Callable[[], None]
    ) -> Connection:
        way = self._home.settings.broker_from_here, self._home.credentials
        name = f"nf-{self._fleet}-probe"
        return Connection(*way, name, self._probe_topic, on_packet=on_packet, on_ready=on_ready)

    def _member(self, name: str, key: bytes) -> _Member:
        if (known := self._by_name.get(name)) is not None and known.key == key:
            return known
        address = keys.address_of(public := keys.from_bytes(key))
        down, up = topic(self._fleet, address, "down"), topic(self._fleet, address, "up")
        channel = Channel(self._key, public, sends_on=down, receives_on=up)
        return _Member(name, key, channel, Allowance(MAX_PACKETS_A_SECOND))

    def _receive(self, from_topic: str, sealed: bytes) -> None:
        if self._pacer is not None:
            self._pacer.heard()
        if self._by_topic is None:  # too early to tell a stranger, and the roll call asks again
            return
        member, now = self._by_topic.get(from_topic), time.monotonic()
        try:
            if member is None:
                raise Broken("no device of the fleet has that address")
            if not member.allowance.take(now):
                raise Broken(f"it is past the limit of {MAX_PACKETS_A_SECOND:,} a second")
            opened = member.channel.open(sealed)
        except Broken as cause:
            if self._complaints.take(now):
                sender = member.name if member else from_topic[:100]
                log.warning("Refused a packet in the name of %s: %s.", sender, cause)
            return
        if knock := opened.answer:
            self._publish(member, b"", lambda: knock)
        if opened.packet:
            self._on_packet(member.name, opened.packet)
