"""The agent's end of the way to its coordinator."""

from collections.abc import Callable

from edge_agent.home import Home
from nightfleet_core.protocol.addresses import topic
from nightfleet_core.protocol.mqtt import Connection
from nightfleet_core.protocol.names import address_of


class Link:
    """`on_packet` and `on_ready` run on another thread, so they must only fill a queue."""

    def __init__(
        self, home: Home, *, on_packet: Callable[[bytes], None], on_ready: Callable[[], None]
    ) -> None:
        identity = home.identity
        self.problem = ""  # why it is not up, with the fix
        self._up = topic(identity.fleet, identity.name, "up")
        self._connection = Connection(
            identity.broker,
            address_of(identity.fleet + identity.name),
            topic(identity.fleet, identity.name, "down"),
            on_packet=lambda _, packet: on_packet(packet),
            on_ready=on_ready,
            advice="It goes on serving. Check that `nightfleet coordinator run` is running.",
        )

    def __enter__(self) -> "Link":
        self._connection.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.__exit__()

    @property
    def is_up(self) -> bool:
        return self._connection.is_up

    @property
    def room(self) -> int:
        return self._connection.room

    def send(self, packet: bytes) -> None:
        """From any thread."""
        self._connection.publish(self._up, packet)

    def tick(self) -> None:
        """Call it about once a second, or more often."""
