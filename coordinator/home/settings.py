"""What `coordinator init` settles, and writes to coordinator.json."""

import ipaddress
import secrets
import socket
import ssl
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from pydantic import Field, ValidationError

from nightfleet_core.errors import Refusal, explain
from nightfleet_core.protocol.addresses import BrokerAddress, HostPort
from nightfleet_core.values import Json, Value

LOOPBACK = "127.0.0.1"
HTTP_PORT, MQTT_PORT = 8470, 8471
MAX_AUTHORITY_BYTES = 32 * 1024

_OWN_BROKERS = ("auto", "mosquitto", "embedded")
_USUAL_PORTS = {"mqtt": 1883, "mqtts": 8883, "ws": 80, "wss": 443}


class Watching(Value):
    """The webhook's URL and thresholds. The URL is often a secret, so they lie with the keys."""

    url: str | None = Field(None, pattern=r"^https?://[!-~]{1,2000}$", repr=False)
    silent_hours: float = Field(6, gt=0)
    stale_days: int = Field(3, ge=1)


class Settings(Value):
    """The contents of `coordinator.json`: the fleet's id, its addresses and its broker."""

    fleet: str  # random, so that fleets can share a broker
    http: HostPort  # as devices reach it
    mqtt: BrokerAddress  # likewise
    listen: str  # a cloud machine often cannot bind the name that devices know it by
    broker: Literal["auto", "mosquitto", "embedded", "external"]

    @property
    def listens_beyond_loopback(self) -> bool:
        return not ipaddress.ip_address(self.listen).is_loopback

    @property
    def dashboard(self) -> str:
        """On loopback it needs no TLS, and so no browser's warning of an unknown authority."""
        if self.listens_beyond_loopback:
            return f"https://{self.http}"
        return f"http://{self.http.with_(host=self.listen)}"

    @property
    def broker_from_here(self) -> BrokerAddress:
        if self.broker == "external":
            return self.mqtt
        everywhere = {"0.0.0.0": LOOPBACK, "::": "::1"}
        return self.mqtt.with_(host=everywhere.get(self.listen, self.listen))


def new_settings(
    host: str | None,
    listen: str | None,
    mqtt_port: int,
    http_port: int,
    broker: str,
    broker_authority: Path | None = None,
) -> Settings:
    """`broker` is a kind of broker to start, or the URL of one that runs already."""
    try:
        address = ipaddress.ip_address(LOOPBACK if listen in (None, "localhost") else str(listen))
    except ValueError as error:
        raise Refusal(
            f'--listen takes an IP address of this machine, such as 0.0.0.0, and not "{listen}". '
            "The name that devices use goes in --host."
        ) from error
    host = host or (socket.getfqdn() if address.is_unspecified else str(address))
    mqtt: Json = {"host": host, "port": mqtt_port}
    if broker not in _OWN_BROKERS:
        mqtt, broker = _operators_broker(broker, broker_authority), "external"
    elif mqtt_port == http_port:
        raise Refusal(f"--mqtt-port and --http-port are both {mqtt_port}. Give each its own.")
    try:
        return Settings.model_validate(
            {
                "fleet": secrets.token_hex(6),
                "http": {"host": host, "port": http_port},
                "mqtt": mqtt,
                "listen": str(address),
                "broker": broker,
            }
        )
    except ValidationError as error:
        raise Refusal(
            f"A host is a bare name or IP address, and a port a number. {explain(error)}"
        ) from error


def _operators_broker(url: str, authority: Path | None) -> Json:
    if "@" in url:
        raise Refusal("A password in --broker would show in the process list. Use --broker-user.")
    if url.count("://") > 1 or "," in url.partition("://")[2].partition("/")[2]:
        raise Refusal(
            "A cluster has one scheme and one path for all its nodes: mqtts://ONE:8883,TWO:8883 "
            "or wss://ONE,TWO/mqtt."
        )
    try:
        parts = urlsplit(url)
        nodes = (urlsplit(f"//{each.strip()}") for each in parts.netloc.split(","))
        found, *others = (
            {"host": each.hostname, "port": each.port or _USUAL_PORTS[parts.scheme]}
            for each in nodes
        )
    except (ValueError, KeyError) as error:
        raise Refusal(
            f"--broker takes {', '.join(_OWN_BROKERS)}, or a URL such as mqtts://HOST:8883 or "
            f'wss://HOST/mqtt, and not "{url}".'
        ) from error
    return found | {
        "others": others,
        "scheme": parts.scheme,
        "path": parts.path or "/mqtt",
        "is_ours": False,
        "authority": _read_authority(authority) if authority else "",
    }


def _read_authority(path: Path) -> str:
    """Only its certificates, since it goes to every device and the file may hold a key too."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        context.load_verify_locations(path)
    except ssl.SSLError as error:
        raise Refusal(f"{path} holds no certificate in PEM. Give the authority's.") from error
    text = "".join(map(ssl.DER_cert_to_PEM_cert, context.get_ca_certs(binary_form=True)))
    if not 0 < len(text) <= MAX_AUTHORITY_BYTES:
        raise Refusal(
            f"{path} must hold the certificate of the broker's authority, and few others."
        )
    return text
