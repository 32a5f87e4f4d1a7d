"""Sits between a device and its broker, inside TLS, and so sees all that the broker sees."""

import json
import select
import socket
import ssl
import threading
from contextlib import suppress

from nightfleet_core.trust.tls import Credentials


class Tap:
    """It ends the device's TLS with the coordinator's own key, and dials on with the device's."""

    def __init__(self, hub, device):
        self.carried = bytearray()
        self._hub, self._device = hub, device
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(
                    target=self._carry, args=[self._listener.accept()[0]], daemon=True
                ).start()

    def _carry(self, plain):
        broker = self._hub.settings.broker_from_here
        tls = Credentials(self._device / "keys").for_broker(broker)
        with (
            suppress(OSError),
            self._hub.credentials.for_server().wrap_socket(plain, server_side=True) as near,
            tls.wrap_socket(socket.create_connection((broker.host, broker.port))) as far,
        ):
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                waiting = [end for end in (near, far) if end.pending()]
                for end in waiting or select.select([near, far], [], [])[0]:
                    end.setblocking(False)
                    try:
                        data = end.recv(65536)
                    except ssl.SSLWantReadError:
                        continue
                    finally:
                        end.setblocking(True)
                    if not data:
                        return
                    self.carried += data
                    (far if end is near else near).sendall(data)


def tapped(hub, device):
    """Point a device that has joined at a new tap."""
    tap, identity = Tap(hub, device), json.loads((device / "device.json").read_text())
    identity["broker"]["port"] = tap.port
    (device / "device.json").write_text(json.dumps(identity))
    return tap
