"""Serves the routes, on a thread of its own."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from coordinator.home import Home
from coordinator.web.app import make_app


@contextmanager
def serving_http(home: Home) -> Iterator[None]:
    with home.listen(home.settings.http.port, "HTTP") as listener:
        config = uvicorn.Config(
            make_app(home), log_level="error", ws="none", timeout_graceful_shutdown=2
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield
        finally:
            server.should_exit = True
            thread.join()
