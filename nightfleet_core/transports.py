"""Ends an asyncio connection, whether or not it is still open."""

import asyncio
from contextlib import suppress


def abort(transport: asyncio.Transport) -> None:
    # Debian 12's Python, 3.11.2, raises this for a TLS connection that was closed twice.
    with suppress(AttributeError):
        transport.abort()
