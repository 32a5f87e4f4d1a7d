"""Mosquitto's configuration: mutual TLS, and for each device its own two topics."""

import os
import pwd
import shutil
from pathlib import Path

from coordinator.home.authority import COORDINATOR
from coordinator.home.folder import Home
from nightfleet_core.protocol.addresses import topic
from nightfleet_core.protocol.wire import MAX_PACKET_BYTES
from nightfleet_core.storage.blobs import write_if_changed

MQTT_HEADER_BYTES = 1024


def find_mosquitto() -> str | None:
    # Debian puts it in /usr/sbin, which only root has on the path.
    return shutil.which("mosquitto") or shutil.which("mosquitto", path="/usr/sbin:/usr/local/sbin")


def configure(home: Home, revoked: Path) -> Path:
    settings, credentials = home.settings, home.credentials
    rules, configuration = home.folder / "mosquitto.acl", home.folder / "mosquitto.conf"
    _write(
        rules,
        f"pattern write {topic(settings.fleet, '%u', 'up')}",
        f"pattern read {topic(settings.fleet, '%u', 'down')}",
        f"user {COORDINATOR}",
        f"topic readwrite nightfleet/{settings.fleet}/#",
    )
    _write(
        configuration,
        f"listener {settings.mqtt.port} {settings.listen}",
        f"cafile {credentials.authority.absolute()}",
        f"certfile {credentials.certificate.absolute()}",
        f"keyfile {credentials.key.absolute()}",
        f"crlfile {revoked.absolute()}",
        "require_certificate true",
        "use_identity_as_username true",
        "use_username_as_clientid true",  # or one device could push another off
        "allow_anonymous false",
        f"acl_file {rules.absolute()}",
        f"max_packet_size {MAX_PACKET_BYTES + MQTT_HEADER_BYTES}",
        "retain_available false",
        "persistence false",
        "set_tcp_nodelay true",
        "log_dest stderr",
        *(f"log_type {kind}" for kind in ("error", "warning", "notice", "subscribe")),
        # Else it changes its user, and with that forgets to die with the coordinator.
        *([f"user {pwd.getpwuid(0).pw_name}"] if os.geteuid() == 0 else []),
    )
    return configuration


def _write(path: Path, *lines: str) -> None:
    text = "\n".join(["# Written at each start of the coordinator.", *lines, ""])
    write_if_changed(path, text.encode())
