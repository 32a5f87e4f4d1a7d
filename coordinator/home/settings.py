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
from nightfleet_core.protocol.addresses import BrokerAddress, HostPort, dialable
from nightfleet_core.values import Json, Value

LOOPBACK = "127.0.0.1"
HTTP_PORT, MQTT_PORT = 8470, 8471
MAX_AUTHORITY_BYTES = 32 * 1024
LEAST_RATE = 10

_OWN_BROKERS = ("auto", "mosquitto", "embedded")
_USUAL_PORTS = {"mqtt": 1883, "mqtts": 8883, "ws": 80, "wss": 443}


class Watching(Value):
    """The webhook's URL and thresholds. The URL is often a secret, so they lie with the keys."""

    url: str | None = Field(None, pattern=r"^[a-z0-9]{1,30}://[!-~]{1,2000}$", repr=False)
    silent_hours: float = Field(6, gt=0)
    stale_days: int = Field(3, ge=1)


class Move(Value):
    """The addresses that the coordinator is about to take."""

    http: HostPort
    mqtt: BrokerAddress
    listen: str

    @property
    def is_out_of_reach(self) -> bool:
        return ipaddress.ip_address(self.listen).is_loopback and not self.http.is_loopback


class Settings(Value):
    """The contents of `coordinator.json`: the fleet's id, its addresses and its broker."""

    fleet: str  # random, so that fleets can share a broker
    http: HostPort  # as devices reach it
    mqtt: BrokerAddress  # likewise
    listen: str  # a cloud machine often cannot bind the name that devices know it by
    broker: Literal["auto", "mosquitto", "embedded", "external"]
    broker_rate: int | None = Field(None, ge=LEAST_RATE)  # publishes a second; else it is probed
    move: Move | None = None

    @property
    def addresses(self) -> tuple[HostPort, ...]:
        """Of the HTTP port: today's, and then the one that it is to move to."""
        return (self.http, self.move.http) if self.move else (self.http,)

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
    address = _address_to_bind(listen)
    host = dialable(host or (socket.getfqdn() if address.is_unspecified else str(address)))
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


def planned_move(
    now: Settings,
    host: str | None,
    listen: str | None,
    mqtt_port: int | None,
    http_port: int | None,
) -> Move:
    """What is not given stays as it was last planned, or else as it is."""
    before = now.move or now
    http = HostPort(host=dialable(host or before.http.host), port=http_port or before.http.port)
    mqtt = before.mqtt
    if now.broker != "external":
        mqtt = mqtt.with_(host=http.host, port=mqtt_port or mqtt.port)
        if mqtt.port == http.port:
            raise Refusal(f"MQTT and HTTP would both have port {http.port}. Give each its own.")
    elif mqtt_port:
        raise Refusal(f"--mqtt-port is for the built-in broker, and this fleet uses {now.mqtt}.")
    return Move(http=http, mqtt=mqtt, listen=str(_address_to_bind(listen or before.listen)))


def _address_to_bind(listen: str | None) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    try:
        return ipaddress.ip_address(LOOPBACK if listen in (None, "localhost") else str(listen))
    except ValueError as error:
        raise Refusal(
            f'--listen takes an IP address of this machine, such as 0.0.0.0, and not "{listen}". '
            "The name that devices use goes in --host."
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
            {"host": _brokers_host(each.hostname), "port": each.port or _USUAL_PORTS[parts.scheme]}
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


def _brokers_host(host: str | None) -> str:
    try:
        return dialable(host or "")
    except Refusal as refusal:
        raise Refusal(f'No device can dial a broker at "{host or ""}". Mend --broker.') from refusal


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
