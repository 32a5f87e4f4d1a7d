"""Serves the routes on one port, with TLS or without, as each connection begins."""

import asyncio
import socket
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import uvicorn

from coordinator.home.folder import Home
from coordinator.web.app import make_app
from nightfleet_core.transports import abort

MAX_CONNECTIONS = 512
FIRST_BYTE_SECONDS, LIFE_SECONDS = 10, 30

_TLS_HANDSHAKE = b"\x16"


@contextmanager
def serving_http(home: Home) -> Iterator[None]:
    with home.listen(home.settings.http.port, "HTTP") as listener:
        config = uvicorn.Config(
            make_app(home),
            log_config=None,
            log_level="error",
            ws="none",
            lifespan="off",
            server_header=False,
            limit_concurrency=MAX_CONNECTIONS,
            timeout_graceful_shutdown=2,
        )
        config.load()
        server = uvicorn.Server(config)
        serving = _serve(server, listener, home.credentials.for_server())
        thread = threading.Thread(target=asyncio.run, args=[serving], daemon=True)
        thread.start()
        try:
            yield
        finally:
            server.should_exit = True
            thread.join()


async def _serve(server: uvicorn.Server, listener: socket.socket, tls: ssl.SSLContext) -> None:
    def protocol() -> asyncio.Protocol:
        make: Callable[..., asyncio.Protocol] = server.config.http_protocol_class
        return make(config=server.config, server_state=server.server_state, app_state={})

    accepting = asyncio.create_task(_accept(listener, protocol, tls))
    await server.serve(sockets=[])
    accepting.cancel()


async def _accept(
    listener: socket.socket, protocol: Callable[[], asyncio.Protocol], tls: ssl.SSLContext
) -> None:
    loop, room = asyncio.get_running_loop(), asyncio.Semaphore(MAX_CONNECTIONS)
    listener.setblocking(False)

    async def hand_over(connection: socket.socket) -> None:
        try:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            is_tls = await _first_byte(connection) == _TLS_HANDSHAKE
            transport, http = await loop.connect_accepted_socket(
                protocol, connection, ssl=tls if is_tls else None
            )
            # uvicorn waits for ever for a request, and links that were cut would fill it up.
            loop.call_later(LIFE_SECONDS, http.shutdown)  # type: ignore[attr-defined]
            loop.call_later(3 * LIFE_SECONDS, abort, transport)
        except OSError:
            connection.close()
        finally:
            room.release()

    async with asyncio.TaskGroup() as handshakes:
        while await room.acquire():
            try:
                handshakes.create_task(hand_over((await loop.sock_accept(listener))[0]))
            except OSError:  # such as too many open files, which passes
                room.release()
                await asyncio.sleep(1)


async def _first_byte(connection: socket.socket) -> bytes:
    loop, arrived = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(connection, arrived.set)
    try:
        await asyncio.wait_for(arrived.wait(), FIRST_BYTE_SECONDS)
    finally:
        loop.remove_reader(connection)
    return connection.recv(1, socket.MSG_PEEK)
