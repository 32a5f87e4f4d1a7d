"""Where the programs find each other: hosts, ports and topics."""

from typing import Literal

from pydantic import Field

from nightfleet_core.protocol.names import address_of
from nightfleet_core.values import Value

Direction = Literal["up", "down"]  # up is from a device to the coordinator


class Endpoint(Value):
    host: str = Field(pattern=r"^[A-Za-z0-9_:][A-Za-z0-9._:-]{0,252}$")
    port: int = Field(ge=1, le=65535)

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def topic(fleet: str, device: str | None, direction: Direction) -> str:
    """A device's topic; without a device, the filter for those of all devices."""
    return f"nightfleet/{fleet}/{'+' if device is None else address_of(device)}/{direction}"
