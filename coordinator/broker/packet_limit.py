"""Finds out whether an operator's broker passes our packets. MQTT 3.1.1 has no way to ask."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from queue import Empty, SimpleQueue

from nightfleet_core.mqtt import Connection
from nightfleet_core.protocol.wire import MAX_PAYLOAD_BYTES

NEEDED_BYTES = 2 * MAX_PAYLOAD_BYTES + 2048  # the largest part of a secure exchange, with its JSON
_CONNECT_SECONDS, _ECHO_SECONDS = 20.0, 3.0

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


def _passes(dial: Dial, topic: str, size: int) -> bool | None:
    """None if the broker cannot be reached."""
    ready, echoes = SimpleQueue[bool](), SimpleQueue[bool]()
    with dial(lambda *_: echoes.put(True), lambda: ready.put(True)) as connection:
        try:
            ready.get(timeout=_CONNECT_SECONDS)
        except Empty:
            return None
        connection.publish(topic, bytes(size))
        try:
            return echoes.get(timeout=_ECHO_SECONDS)
        except Empty:
            return False
