"""The connection to the site's own broker."""

import random
import secrets
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from paho.mqtt.client import Client, ConnectFlags, MQTTMessage, MQTTv5, MQTTv311
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from edge_agent.home.folder import Home
from edge_agent.home.live_settings import SiteBroker
from nightfleet_core.dialling import cause_of
from nightfleet_core.errors import Refusal
from nightfleet_core.mqtt import ask_again_later, send_without_delay
from nightfleet_core.protocol.names import file_name_of
from nightfleet_core.trust.tls import trusting_another

WAIT_SECONDS = 5.0
DROPPED_TOPIC = "$SYS/broker/publish/messages/dropped"  # Mosquitto's count, over all its clients

# Mosquitto lets 20 messages be on their way and queues 1,000, then drops the rest without a word.
# MQTT 5 lets a client raise the first number, which turns it into the room for a burst.
_MOST_ON_THEIR_WAY = 65_535
_FOR_EVER = 2**32 - 1
_NO_MQTT_5 = "Unsupported protocol version"


class Message(NamedTuple):
    """What came on a topic. The broker sends one of QoS 1 again until it is acknowledged."""

    topic: str
    payload: bytes
    qos: int
    acknowledge: Callable[[], object]


@dataclass(frozen=True)
class Session:
    """What the running agent wants of the broker. The calls come on the network's thread."""

    topics: tuple[str, ...]
    status_topic: str | None  # retains "online", or "offline" once the agent is gone
    on_message: Callable[[Message], None]
    on_connect: Callable[[bool], None]  # with whether the broker still had the session
    # The broker keeps a subscription until it is ended, and may send a message once for each.
    former_topics: tuple[str, ...] = field(default=(), compare=False)


class Rejected(Refusal):
    """A destination will never take this message, so it is no use to try again."""


def node_of(home: Home) -> str:
    """Names the device in ids and topics, whatever characters its own name has."""
    return file_name_of(f"{home.identity.fleet} {home.identity.name}")[:12]


class _Connection(Client):
    """A client for one connection. So no message or acknowledgement is left over for the next."""

    def __init__(self, name: str, is_mqtt_5: bool, is_passing: bool) -> None:
        super().__init__(
            CallbackAPIVersion.VERSION2,
            name,
            clean_session=None if is_mqtt_5 else is_passing,
            protocol=MQTTv5 if is_mqtt_5 else MQTTv311,
            reconnect_on_failure=False,
            manual_ack=True,
        )
        self.ended = threading.Event()
        self.greeting: ReasonCode | None = None
        self.largest_packet = 2**28
        self.asked_for: dict[int | None, str] = {}
        self.asking = threading.Lock()  # or an answer could come before its number is noted
        self.turned_down: dict[int, ReasonCode] = {}

    def ask_for(self, topic: str) -> None:
        # Neither its own outputs, nor a retained record again at each reconnection.
        only_news = SubscribeOptions(qos=1, noLocal=True, retainHandling=1)
        wish: Any = only_news if self.protocol == MQTTv5 else 1
        with self.asking:
            self.asked_for[self.subscribe((topic, wish))[1]] = topic

    def loop_forever(self, *given: Any, **named: Any) -> MQTTErrorCode:
        try:
            return super().loop_forever(*given, **named)
        finally:
            self.ended.set()


class Site:
    """A client of the site's broker that keeps itself connected, by MQTT 5 or else by 3.1.1."""

    def __init__(self, home: Home, settings: SiteBroker, session: Session | None = None) -> None:
        """Without a session it only publishes, and leaves a running agent's alone."""
        self.settings, self.session = settings, session
        self.cause = ""  # why it is not up
        self.refused_topics: list[str] = []
        self._name = f"nightfleet-{node_of(home) if session else secrets.token_hex(6)}"
        authority = home.folder / settings.authority if settings.authority else None
        self._tls = trusting_another(authority) if settings.tls else None
        self._client: _Connection | None = None
        self._closed = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._keep_connected, daemon=True).start()

    @property
    def is_up(self) -> bool:
        client = self._client
        return client is not None and client.is_connected() and not client.ended.is_set()

    def wait_until_up(self) -> None:
        deadline = time.monotonic() + WAIT_SECONDS
        while not self.is_up and time.monotonic() < deadline:
            time.sleep(0.02)

    def close(self) -> None:
        self._closed.set()
        if self.session and self.session.status_topic:
            with suppress(Refusal):
                self.deliver([(self.session.status_topic, "offline")], retain=True)
        self.hang_up()

    def hang_up(self) -> None:
        """On the next connection, the broker sends again what was not acknowledged."""
        if (client := self._client) is not None:
            client.disconnect()
            client.ended.wait(WAIT_SECONDS)

    def publish(self, topic: str, text: str) -> None:
        if self.is_up and self._client is not None:
            self._client.publish(topic, text)

    def deliver(self, messages: Sequence[tuple[str, str]], *, retain: bool) -> None:
        """Publish each text on its topic, and raise unless the broker has confirmed them all."""
        if not self.is_up or (client := self._client) is None:
            raise Refusal("The site's broker is not connected.")
        # A broker hangs up on a packet that is too large, which would stall the sources too.
        if any(len(f"{to}{text}".encode()) + 16 > client.largest_packet for to, text in messages):
            raise Rejected(f"The broker takes at most {client.largest_packet:,} bytes at once.")
        for sent in [client.publish(*each, qos=1, retain=retain) for each in messages]:
            is_confirmed = False
            with suppress(RuntimeError, ValueError):  # the connection was lost
                sent.wait_for_publish(WAIT_SECONDS)
                is_confirmed = sent.is_published()
            if not is_confirmed:
                raise Refusal("The site's broker did not confirm it.")
            if (reason := client.turned_down.pop(sent.mid, None)) is not None:
                raise Refusal(f'The broker answers "{reason}". Check its rules for this topic.')

    def _keep_connected(self) -> None:
        wait, longest, is_mqtt_5 = 0.0, random.randint(8, 16), self.session is not None
        while not self._closed.wait(wait):
            wait = min(2 * wait or 1, longest)
            try:
                client = self._connect(is_mqtt_5)
            except (OSError, ValueError) as error:
                self.cause = f"It does not answer: {cause_of(error)}."
                continue
            if self._closed.is_set():
                client.disconnect()
            # An older broker may also take MQTT 5 for the start of a longer packet, and wait.
            if not client.ended.wait(WAIT_SECONDS) and client.greeting is None:
                client.disconnect()
            client.ended.wait()
            if client.greeting is None or client.greeting == _NO_MQTT_5:
                self.cause = "It does not speak MQTT there. Check its port, and `tls`."
                wait, is_mqtt_5 = 0 if is_mqtt_5 else longest / 2, not is_mqtt_5
            elif client.greeting.is_failure:
                self.cause = f"It refuses the login: {client.greeting}."
            else:
                self.cause, wait, is_mqtt_5 = "The connection was lost.", 1, True

    def _connect(self, is_mqtt_5: bool) -> _Connection:
        settings, session = self.settings, self.session
        client = _Connection(self._name, is_mqtt_5, is_passing=session is None)
        if self._tls is not None:
            client.tls_set_context(self._tls)
        if settings.user is not None:
            password = settings.password.get_secret_value() if settings.password else None
            client.username_pw_set(settings.user, password)
        if session and session.status_topic:
            client.will_set(session.status_topic, "offline", qos=1, retain=True)
        client.on_socket_open = send_without_delay
        client.on_connect = partial(self._greeted, client)
        client.on_subscribe = partial(self._subscribed, client)
        client.on_publish = partial(_confirmed, client)
        client.on_message = self._received
        if is_mqtt_5:
            wishes = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            wishes.SessionExpiryInterval = _FOR_EVER if session else 0
            wishes.ReceiveMaximum = _MOST_ON_THEIR_WAY
            address = settings.host, settings.used_port
            client.connect(*address, clean_start=session is None, properties=wishes)
        else:
            client.connect(settings.host, settings.used_port)
        self._client = client
        client.loop_start()
        return client

    def _greeted(
        self, client: _Connection, _: Any, __: Any, flags: ConnectFlags, reason: Any, limits: Any
    ) -> None:
        client.greeting = reason
        client.largest_packet = getattr(limits, "MaximumPacketSize", client.largest_packet)
        if reason.is_failure or self.session is None:
            return
        self.refused_topics = []
        for topic in self.session.topics:
            client.ask_for(topic)
        for topic in self.session.former_topics:
            client.unsubscribe(topic)
        if client.protocol == MQTTv5:  # under 3.1.1, a broker may refuse it by hanging up
            client.subscribe(DROPPED_TOPIC)
        if self.session.status_topic:
            client.publish(self.session.status_topic, "online", qos=1, retain=True)
        self.session.on_connect(flags.session_present)

    def _subscribed(
        self, client: _Connection, _: Any, __: Any, mid: int, reasons: list[ReasonCode], ___: Any
    ) -> None:
        with client.asking:
            topic = client.asked_for.pop(mid, None)
        refused = {*self.refused_topics} - {topic}
        if topic is not None and reasons[0].is_failure:
            refused.add(topic)
            ask_again_later(partial(client.ask_for, topic))
        self.refused_topics = sorted(refused)

    def _received(self, client: Client, _: Any, message: MQTTMessage) -> None:
        if self.session is not None:
            acknowledge = partial(client.ack, message.mid, message.qos)
            got = Message(message.topic, bytes(message.payload), message.qos, acknowledge)
            self.session.on_message(got)


def _confirmed(
    client: _Connection, _: Any, __: Any, mid: int, reason: ReasonCode, ___: Any
) -> None:
    if reason.is_failure:
        client.turned_down[mid] = reason
    else:
        client.turned_down.pop(mid, None)
