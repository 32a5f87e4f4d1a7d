"""The coordinator's end of the way to its devices: TLS to the broker, and a seal on each packet."""

import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from coordinator.broker.packet_limit import packet_limit_problem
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
    def room(self) -> int:
        return self._connection.room

    def find_problem(self) -> str | None:
        """Why no night can pass through the broker, if none can. It may take half a minute."""
        echo, name = f"nightfleet/{self._fleet}/probe", f"nf-{self._fleet}-probe"
        way = self._home.settings.broker_from_here, self._home.credentials

        def dial(on_packet: Callable[[str, bytes], None], ready: Callable[[], None]) -> Connection:
            return Connection(*way, name, echo, on_packet=on_packet, on_ready=ready)

        return packet_limit_problem(dial, echo)

    def follow(self, keys_by_device: Mapping[str, bytes]) -> None:
        """From now on no other key is heard, whatever the broker lets through."""
        self._by_name = {name: self._member(name, key) for name, key in keys_by_device.items()}
        self._by_topic = {each.channel.receives_on: each for each in self._by_name.values()}

    def send(self, device: str, packet: bytes) -> None:
        if (member := self._by_name.get(device)) is not None:
            self._connection.publish(member.channel.sends_on, member.channel.seal(packet))

    def _member(self, name: str, key: bytes) -> _Member:
        if (known := self._by_name.get(name)) is not None and known.key == key:
            return known
        address = keys.address_of(public := keys.from_bytes(key))
        down, up = topic(self._fleet, address, "down"), topic(self._fleet, address, "up")
        channel = Channel(self._key, public, sends_on=down, receives_on=up)
        return _Member(name, key, channel, Allowance(MAX_PACKETS_A_SECOND))

    def _receive(self, from_topic: str, sealed: bytes) -> None:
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
        if opened.answer is not None:
            self._connection.publish(member.channel.sends_on, opened.answer)
        if opened.packet:
            self._on_packet(member.name, opened.packet)
