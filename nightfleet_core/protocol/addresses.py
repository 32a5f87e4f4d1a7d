"""Where the programs find each other: hosts, ports and topics."""

import ipaddress
import re
from contextlib import suppress
from typing import Literal
from urllib.parse import urlsplit

from pydantic import Field

from nightfleet_core.errors import Refusal
from nightfleet_core.values import Value

Direction = Literal["up", "down"]  # up is from a device to the coordinator

_NAME = re.compile(r"(?=.{1,253}$)(\w([\w-]*\w)?(\.|$))+", re.ASCII)


class HostPort(Value):
    """A host and a port."""

    host: str = Field(pattern=r"^[A-Za-z0-9_:][A-Za-z0-9._:-]{0,252}$")
    port: int = Field(ge=1, le=65535)

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @classmethod
    def from_text(cls, text: str) -> "HostPort":
        with suppress(ValueError):
            parts = urlsplit(f"//{text.strip().removeprefix('https://')}")
            if parts.hostname and parts.port:
                return HostPort(host=dialable(parts.hostname), port=parts.port)
        raise Refusal(f'Give a host and a port, such as hub.example.org:8470, and not "{text}".')

    @property
    def is_loopback(self) -> bool:
        with suppress(ValueError):
            return ipaddress.ip_address(self.host).is_loopback
        return self.host.lower() == "localhost"


class BrokerAddress(HostPort):
    """Where an MQTT broker is, and how to connect to it."""

    scheme: Literal["mqtt", "mqtts", "ws", "wss"] = "mqtts"
    path: str = Field("/mqtt", pattern=r"^/[!-~]{0,200}$")  # of a WebSocket
    is_ours: bool = True  # whether the coordinator runs it, under the fleet's authority
    authority: str = ""  # in PEM, of another broker that no public authority has certified
    others: tuple[HostPort, ...] = Field((), max_length=15)  # further nodes of a cluster

    @property
    def nodes(self) -> list["BrokerAddress"]:
        return [self.with_(host=each.host, port=each.port) for each in (self, *self.others)]

    @property
    def is_encrypted(self) -> bool:
        return self.scheme in ("mqtts", "wss")


def dialable(host: str) -> str:
    """The host as it is stored, or a refusal if no device could dial it."""
    try:
        address = ipaddress.ip_address(host[1:-1] if re.fullmatch(r"\[.*\]", host) else host)
    except ValueError:
        return _dialable_name(host)
    meant = getattr(address, "ipv4_mapped", None) or address
    if meant.is_unspecified:
        raise Refusal(
            f"No device can dial {host}: it is an address to listen on. Give it to --listen, and "
            "give --host the name or address by which devices reach this machine."
        )
    needs_zone = meant.version == 6 and (meant.is_link_local or "%" in host)
    if meant.is_multicast or needs_zone or str(meant) == "255.255.255.255":
        raise Refusal(f"No device can dial {host}. Give one machine's own name or address.")
    return str(address)


def _dialable_name(host: str) -> str:
    if ":" in host or "/" in host:
        raise Refusal(
            f'A host is a bare name or IP address, with no port or scheme, and not "{host[:300]}". '
            "Ports go in --http-port and --mqtt-port."
        )
    with suppress(UnicodeError):
        name = host.encode("idna").decode()
        # A name that ends in a number is a mistyped address.
        if _NAME.fullmatch(name) and not name.rstrip(".").rpartition(".")[2].isdigit():
            return name
    raise Refusal(f'"{host[:300]}" is neither a name such as hub.example.org nor an IP address.')


def topic(fleet: str, address: str, direction: Direction) -> str:
    """With "+" for the address, it is the filter for all devices."""
    return f"nightfleet/{fleet}/{address}/{direction}"
