"""The connection to the site's own broker."""

import random
import secrets
import ssl
import time
from collections.abc import Sequence
from contextlib import suppress
from queue import Empty, Full, Queue
from typing import Any

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion

from edge_agent.home.folder import Home
from edge_agent.home.settings import SiteBroker
from nightfleet_core.protocol.names import file_name_of

MAX_WAITING = 1000
WAIT_SECONDS = 5.0


class Site:
    """A client of the site's broker, which keeps each record until the agent acknowledges it."""

    def __init__(self, home: Home, settings: SiteBroker, topics: Sequence[str] | None) -> None:
        """Without `topics` it only publishes, and leaves a running agent's session alone."""
        self.settings = settings
        self.dropped = 0
        self._topics = topics
        self._waiting: Queue[MQTTMessage] = Queue(MAX_WAITING)
        name = f"nightfleet-{file_name_of(f'{home.identity.fleet} {home.identity.name}')[:12]}"
        if topics is None:
            name = f"nightfleet-{secrets.token_hex(6)}"
        self._client = client = Client(
            CallbackAPIVersion.VERSION2, name, clean_session=topics is None, manual_ack=True
        )
        if settings.tls:
            authority = settings.authority and home.folder / settings.authority
            client.tls_set_context(ssl.create_default_context(cafile=authority))
        if settings.user is not None:
            password = settings.password.get_secret_value() if settings.password else None
            client.username_pw_set(settings.user, password)
        client.reconnect_delay_set(1, random.randint(8, 16))
        client.on_connect, client.on_message = self._subscribe, self._received
        client.connect_async(settings.host, settings.used_port)
        client.loop_start()

    @property
    def is_up(self) -> bool:
        return self._client.is_connected()

    def wait_until_up(self) -> None:
        deadline = time.monotonic() + WAIT_SECONDS
        while not self.is_up and time.monotonic() < deadline:
            time.sleep(0.02)

    def close(self) -> None:
        self._client.disconnect()
        self._client.loop_stop()

    def take(self, timeout: float) -> list[MQTTMessage]:
        messages: list[MQTTMessage] = []
        with suppress(Empty):
            while len(messages) < 100:
                messages.append(self._waiting.get(timeout=0 if messages else timeout))
        return messages

    def acknowledge(self, message: MQTTMessage) -> None:
        self._client.ack(message.mid, message.qos)

    def publish(self, topic: str, text: str, *, retain: bool = False) -> None:
        self._client.publish(topic, text, retain=retain)

    def retain(self, topic: str, text: str) -> bool:
        """Publish it as the topic's retained message, and say whether the broker confirmed that."""
        if not self.is_up:
            return False
        sent = self._client.publish(topic, text, qos=1, retain=True)
        with suppress(RuntimeError, ValueError):  # the connection was lost
            sent.wait_for_publish(WAIT_SECONDS)
            return sent.is_published()
        return False

    def _subscribe(self, client: Client, *_: Any) -> None:
        if self._topics:
            client.subscribe([(topic, 1) for topic in self._topics])

    def _received(self, _: Client, __: Any, message: MQTTMessage) -> None:
        try:
            self._waiting.put(message, timeout=10)  # which slows the broker down
        except Full:
            self.dropped += 1
