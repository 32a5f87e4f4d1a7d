"""The coordinator's end of the way to its devices."""

from collections.abc import Callable, Iterable

from coordinator.home import Home
from nightfleet_core.protocol.addresses import Endpoint, topic
from nightfleet_core.protocol.mqtt import Connection


class Link:
    """`on_packet` and `on_ready` run on another thread, so they must only fill a queue."""

    def __init__(
        self,
        home: Home,
        broker: Endpoint,
        *,
        on_packet: Callable[[str, bytes], None],
        on_ready: Callable[[], None],
    ) -> None:
        self._fleet = home.settings.fleet
        self._on_packet = on_packet
        self._devices_by_topic: dict[str, str] = {}
        self._connection = Connection(
            broker,
            f"nf-{self._fleet}",
            topic(self._fleet, None, "up"),
            on_packet=self._receive,
            on_ready=on_ready,
            advice="An open night goes on when it is back.",
        )

    def __enter__(self) -> "Link":
        self._connection.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.__exit__()

    def follow(self, devices: Iterable[str]) -> None:
        """Call it whenever a command may have enrolled or revoked one."""
        self._devices_by_topic = {topic(self._fleet, name, "up"): name for name in devices}

    def send(self, device: str, packet: bytes) -> None:
        self._connection.publish(topic(self._fleet, device, "down"), packet)

    def tick(self) -> None:
        """Call it about once a second, or more often."""

    def _receive(self, from_topic: str, packet: bytes) -> None:
        if (device := self._devices_by_topic.get(from_topic)) is not None:
            self._on_packet(device, packet)
