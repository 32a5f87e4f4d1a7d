"""One connection to an MQTT broker, which is only a pipe.

It uses QoS 0, a clean session, and no retained message or will. The protocol above repeats what
matters by itself, so a broker's queues could only deliver stale copies, and grow.
"""

import logging
import random
import socket
import sys
import threading
from collections import deque
from collections.abc import Callable
from itertools import cycle, product
from typing import Any

from paho.mqtt.client import Client, MQTTMessage, MQTTMessageInfo
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from nightfleet_core.dialling import cause_of
from nightfleet_core.protocol.addresses import BrokerAddress
from nightfleet_core.trust.login import Login
from nightfleet_core.trust.tls import Credentials

log = logging.getLogger(__name__)

KEEPALIVE_SECONDS, CONNECT_SECONDS = 60, 10
# paho bounds no queue at QoS 0, and a pulled cable goes unnoticed for two keepalives.
ROOM_BYTES, MAX_UNSENT_BYTES = 2**20, 16 * 2**20
RESUBSCRIBE_SECONDS = 15.0  # after a refusal: a broker's rules can change while it runs


class Connection:
    """A connection to an MQTT broker that subscribes to one topic, and reconnects by itself.

    The callbacks run on paho's thread, so they must do no more than fill a queue.
    """

    def __init__(
        self,
        broker: BrokerAddress,
        credentials: Credentials,
        client_id: str,
        subscription: str,
        *,
        on_packet: Callable[[str, bytes], None],
        on_ready: Callable[[], None],
        advice: str = "",
    ) -> None:
        """`advice` is logged once for each outage. Without any, the connection logs nothing."""
        self.is_up = False
        self.problem = ""  # why it is not up
        # In a random order, which spreads a fleet over a cluster.
        nodes, ways = random.sample(broker.nodes, len(broker.nodes)), credentials.ways_into(broker)
        self._attempts = cycle(product(ways, nodes))
        self._broker = nodes[0]
        self._resubscribing: threading.Timer | None = None
        self._credentials = credentials
        self._subscription = subscription
        self._on_packet = on_packet
        self._on_ready = on_ready
        self._advice = advice
        self._has_complained = False
        self._unsent: deque[tuple[MQTTMessageInfo, int]] = deque()
        self._unsent_bytes = 0
        self._counting = threading.Lock()
        self._client = client = Client(
            CallbackAPIVersion.VERSION2,
            client_id,
            transport="websockets" if broker.scheme in ("ws", "wss") else "tcp",
        )
        client.ws_set_options(broker.path)
        client.connect_timeout = CONNECT_SECONDS
        self._tls = ways[-1]  # the one with our certificate
        if self._tls is not None:
            client.tls_set_context(self._tls)
        if (proxy := credentials.proxy()) is not None:
            client.proxy_set(**proxy.for_pysocks())
        if (login := Login.load(credentials.broker_login)) is not None:
            client.username_pw_set(*login)
        # paho adds no jitter, and a whole fleet would come back in the same instant.
        client.reconnect_delay_set(random.uniform(0.5, 1.5), random.uniform(8, 16))  # type: ignore[arg-type]
        client.on_socket_open = send_without_delay
        client.on_connect = self._connected
        client.on_subscribe = self._subscribed
        client.on_message = self._received
        client.on_connect_fail = lambda *_: self._lost("Cannot reach", cause_of(sys.exception()))
        client.on_disconnect = lambda *_: self._lost("Lost the connection to")
        client.on_pre_connect = self._choose_node

    def __enter__(self) -> "Connection":
        self._client.connect_async(self._broker.host, self._broker.port, KEEPALIVE_SECONDS)
        self._client.loop_start()
        return self

    def __exit__(self, *_: object) -> None:
        self._has_complained = True
        self._client.disconnect()
        self._client.loop_stop()

    @property
    def room(self) -> int:
        """How many bytes of files may be published now."""
        with self._counting:
            return ROOM_BYTES - self._count_unsent() if self.is_up else 0

    def reload_certificate(self) -> None:
        """For the next connection."""
        if self._tls is not None:
            self._credentials.load_into(self._tls)

    def publish(self, topic: str, packet: bytes) -> None:
        """A packet that cannot go now is dropped."""
        with self._counting:
            if self.is_up and self._count_unsent() <= MAX_UNSENT_BYTES:
                queued = self._client.publish(topic, packet)
                self._unsent.append((queued, len(packet)))
                self._unsent_bytes += len(packet)

    def _choose_node(self, client: Client, _: Any) -> None:
        """Each attempt goes to the next node of a cluster."""
        client._ssl_context, self._broker = next(self._attempts)
        # paho's setters refuse while it connects, and `connect_async` would race with `disconnect`.
        client._host, client._port = self._broker.host, self._broker.port

    def _count_unsent(self) -> int:
        """Not by `on_publish`, whose arguments take paho longer to build than a packet to send."""
        while self._unsent and _has_left(self._unsent[0][0]):
            self._unsent_bytes -= self._unsent.popleft()[1]
        return self._unsent_bytes

    def _connected(self, client: Client, _: Any, flags: Any, code: ReasonCode, __: Any) -> None:
        if code.is_failure:
            self._lost(f'Was turned away ("{code}") by')
        else:
            client.subscribe(self._subscription)  # paho never subscribes again by itself

    def _subscribed(
        self, client: Client, _: Any, mid: int, codes: list[ReasonCode], __: Any
    ) -> None:
        if any(code.is_failure for code in codes):
            self._lost(f"May not subscribe to {self._subscription} at")
            if self._resubscribing is not None:
                self._resubscribing.cancel()
            self._resubscribing = ask_again_later(lambda: client.subscribe(self._subscription))
            return
        if self._advice:
            log.info("Connected to the broker at %s.", self._broker)
        with self._counting:  # paho drops what an earlier connection left unsent
            self._unsent.clear()
            self._unsent_bytes = 0
        self.is_up, self._has_complained, self.problem = True, False, ""
        self._on_ready()

    def _received(self, client: Client, _: Any, message: MQTTMessage) -> None:
        self._on_packet(message.topic, bytes(message.payload))

    def _lost(self, what: str, cause: str = "") -> None:
        self.is_up = False
        # A refusal is followed by a lost connection, which says less.
        if not (what.startswith("Lost") and self.problem.startswith("Was turned away")):
            self.problem = f"{what} the broker at {self._broker}{cause and f' ({cause})'}."
        if self._advice and not self._has_complained:
            self._has_complained = True
            log.warning("%s It keeps trying. %s", self.problem, self._advice)


def _has_left(queued: MQTTMessageInfo) -> bool:
    try:
        return queued.is_published()
    except RuntimeError:  # it was lost with its connection
        return True


def ask_again_later(subscribe: Callable[[], object]) -> threading.Timer:
    """On a connection that has ended meanwhile, subscribing does nothing."""
    timer = threading.Timer(RESUBSCRIBE_SECONDS, subscribe)
    timer.daemon = True
    timer.start()
    return timer


def send_without_delay(client: Client, _: Any, connection: Any) -> None:
    connection = getattr(connection, "_socket", connection)  # under a WebSocket
    # Nagle's algorithm would hold back each small packet of an exchange for about 40 ms.
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
