"""Finds out how large and how many packets an operator's broker passes. MQTT 3.1.1 cannot ask."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from queue import Empty, SimpleQueue

from nightfleet_core.mqtt import Connection
from nightfleet_core.protocol.wire import MAX_PAYLOAD_BYTES

NEEDED_BYTES = 2 * MAX_PAYLOAD_BYTES + 2048  # the largest part of a secure exchange, with its JSON
_CONNECT_SECONDS, _ECHO_SECONDS, _GAP_SECONDS = 20.0, 3.0, 0.002
CLOUD_RATE = 100  # publishes a second on one connection, at AWS IoT Core and Azure Event Grid

# Makes a connection that hears its own packets, given `on_packet` and `on_ready`.
Dial = Callable[
    [Callable[[str, bytes], None], Callable[[], None]], AbstractContextManager[Connection]
]


def packet_limit_problem(dial: Dial, topic: str) -> str | None:
    """Past its limit a broker drops a packet or the connection, and says nothing."""
    if _passes(dial, topic, NEEDED_BYTES) is not False or _passes(dial, topic, NEEDED_BYTES):
        return None
    sizes = (NEEDED_BYTES // 2**halvings for halvings in range(1, 7))
    if (passing := next((size for size in sizes if _passes(dial, topic, size)), None)) is None:
        return None  # then something other than size is wrong, and the connection's log says what
    return (
        f"The broker passes packets of {passing:,} bytes but not of {2 * passing:,}, and "
        f"nightfleet needs {NEEDED_BYTES:,}. Raise its limit to 128 KB or more; in Mosquitto it is "
        "max_packet_size or message_size_limit."
    )


def rate_limit(dial: Dial, topic: str) -> int | None:
    """The clouds' usual limit, if the broker passes one packet but twice drops much of a burst."""
    for _ in range(2):
        echoed = _echoes(dial, topic, size=1, count=4 * CLOUD_RATE)
        if echoed is None or echoed > 3 * CLOUD_RATE:
            return None
    return CLOUD_RATE if _passes(dial, topic, 1) else None


def _passes(dial: Dial, topic: str, size: int) -> bool | None:
    return None if (echoed := _echoes(dial, topic, size, 1)) is None else bool(echoed)


def _echoes(dial: Dial, topic: str, size: int, count: int) -> int | None:
    """How many come back, of packets sent within a second. None if the broker is out of reach."""
    ready, echoes = SimpleQueue[bool](), SimpleQueue[bool]()
    with dial(lambda *_: echoes.put(True), lambda: ready.put(True)) as connection:
        try:
            ready.get(timeout=_CONNECT_SECONDS)
        except Empty:
            return None
        for _ in range(count):
            connection.publish(topic, bytes(size))
            time.sleep(_GAP_SECONDS)
        echoed = 0
        with suppress(Empty):
            while echoed < count:
                echoed += echoes.get(timeout=_ECHO_SECONDS)
        return echoed
