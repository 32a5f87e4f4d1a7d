"""Where the programs find each other: hosts, ports and topics."""

from typing import Literal

from pydantic import Field

from nightfleet_core.values import Value

Direction = Literal["up", "down"]  # up is from a device to the coordinator


class HostPort(Value):
    """A host and a port."""

    host: str = Field(pattern=r"^[A-Za-z0-9_:][A-Za-z0-9._:-]{0,252}$")
    port: int = Field(ge=1, le=65535)

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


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


def topic(fleet: str, address: str, direction: Direction) -> str:
    """With "+" for the address, it is the filter for all devices."""
    return f"nightfleet/{fleet}/{address}/{direction}"
