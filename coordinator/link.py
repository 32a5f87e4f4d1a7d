"""The coordinator's end of the way to its devices."""

from collections.abc import Callable, Iterable

from coordinator.broker.packet_limit import packet_limit_problem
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
        self._broker = broker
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

    @property
    def room(self) -> int:
        return self._connection.room

    def find_problem(self) -> str | None:
        """Why no night can pass through the broker, if none can. It may take half a minute."""
        echo = f"nightfleet/{self._fleet}/probe"

        def dial(on_packet: Callable[[str, bytes], None], ready: Callable[[], None]) -> Connection:
            name = f"nf-{self._fleet}-probe"
            return Connection(self._broker, name, echo, on_packet=on_packet, on_ready=ready)

        return packet_limit_problem(dial, echo)

    def follow(self, devices: Iterable[str]) -> None:
        """Call it whenever a command may have enrolled or revoked one."""
        self._devices_by_topic = {topic(self._fleet, name, "up"): name for name in devices}

    def send(self, device: str, packet: bytes) -> None:
        self._connection.publish(topic(self._fleet, device, "down"), packet)

    def _receive(self, from_topic: str, packet: bytes) -> None:
        if (device := self._devices_by_topic.get(from_topic)) is not None:
            self._on_packet(device, packet)
