"""Runs amqtt, for machines where only pip is at hand: `python -m ... ADDRESS PORT`."""

import asyncio
import logging
import signal
import sys

from amqtt.broker import Broker


async def serve(address: str, port: str) -> None:
    host = f"[{address}]" if ":" in address else address
    broker = Broker(
        {
            "listeners": {"default": {"type": "tcp", "bind": f"{host}:{port}"}},
            "plugins": {
                "amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}
            },
        }
    )
    await broker.start()
    await asyncio.Event().wait()


if __name__ == "__main__":
    # It keeps nothing, so there is nothing to wind up.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    logging.basicConfig(level=logging.ERROR)
    asyncio.run(serve(*sys.argv[1:]))
