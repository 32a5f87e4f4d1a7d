"""Runs amqtt under the rules that Mosquitto is given, for machines where only pip is at hand.

amqtt's plugins are asked too late: by then a client has pushed off whoever had its id. So this
overrides the broker's own steps, and the version of amqtt is held fast.
"""

import asyncio
import logging
import signal
import ssl
import sys
from pathlib import Path
from typing import Any

from amqtt.adapters import StreamReaderAdapter, StreamWriterAdapter
from amqtt.broker import Broker
from amqtt.contexts import Action
from amqtt.errors import AMQTTError
from amqtt.mqtt.protocol.broker_handler import BrokerProtocolHandler

from coordinator.home.authority import COORDINATOR
from nightfleet_core.protocol.addresses import topic
from nightfleet_core.protocol.wire import MAX_PACKET_BYTES
from nightfleet_core.transports import abort
from nightfleet_core.trust.tls import Credentials

log = logging.getLogger("broker")

HANDSHAKE_SECONDS = 30


class _BoundedReader(StreamReaderAdapter):
    async def read(self, n: int = -1) -> bytes:
        if n > MAX_PACKET_BYTES:
            log.warning("Dropped a client for an oversize packet of %d bytes.", n)
            raise ConnectionResetError
        return await super().read(n)


class _GuardedBroker(Broker):
    def __init__(self, fleet: str, tls: ssl.SSLContext) -> None:
        listeners = {"default": {"type": "external"}}
        super().__init__(
            {
                "listeners": listeners,
                "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {}},
            }
        )
        self._fleet, self._tls = fleet, tls
        self._writers: dict[str, Any] = {}

    async def accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            await writer.start_tls(self._tls, ssl_handshake_timeout=HANDSHAKE_SECONDS)
        except OSError as error:
            log.warning("Refused %s: %s", writer.get_extra_info("peername"), error)
            return
        try:
            await self.external_connected(
                _BoundedReader(reader), StreamWriterAdapter(writer), "default"
            )
        finally:
            writer.close()

    async def _initialize_client_session(self, reader: Any, writer: Any, *_: Any) -> Any:
        handler, session = await BrokerProtocolHandler.init_from_connect(
            reader, writer, self.plugins_manager
        )
        if session.ssl_object is None:
            raise AMQTTError("no TLS")
        [[(_, name)]] = session.ssl_object.getpeercert()["subject"]
        session.client_id = session.username = name
        session.clean_session, session.will_flag, session.parent = True, False, 0
        older, self._writers[name] = self._writers.get(name), writer
        await self._delete_session(name)
        if older is not None:  # amqtt would leave it open, deaf and unaware
            abort(older._writer.transport)
        return handler, session

    async def _authenticate(self, *_: Any) -> bool:
        return True  # the handshake has

    async def _topic_filtering(self, session: Any, topic: str, action: Action) -> bool:
        if session.username == COORDINATOR or topic == self._own_topic(session.username, action):
            return True
        log.warning("Denied %s to %s %r.", session.username, action.value, topic[:200])
        return False

    def _own_topic(self, address: str, action: Action) -> str:
        return topic(self._fleet, address, "up" if action == Action.PUBLISH else "down")


async def serve(address: str, port: str, fleet: str, keys: str, revoked: str) -> None:
    credentials = Credentials(Path(keys))
    tls = credentials.for_server()
    tls.load_verify_locations(credentials.authority)
    tls.load_verify_locations(revoked)
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.verify_flags |= ssl.VERIFY_CRL_CHECK_LEAF
    broker = _GuardedBroker(fleet, tls)
    await broker.start()
    await (await asyncio.start_server(broker.accept, address, port, backlog=1024)).serve_forever()


if __name__ == "__main__":
    # It keeps nothing, so there is nothing to wind up.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    logging.basicConfig(level=logging.ERROR, format="%(asctime)s %(message)s")
    log.setLevel(logging.WARNING)
    asyncio.run(serve(*sys.argv[1:]))
