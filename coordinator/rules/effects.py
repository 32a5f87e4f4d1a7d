"""What the rules want done."""

from dataclasses import dataclass, field

from coordinator.records import Device, Night, Release
from nightfleet_core.protocol.messages import Message


@dataclass
class Effects:
    """The driver commits `store` in one transaction, and only then sends `send`."""

    store: list[Device | Night | Release] = field(default_factory=list)
    send: list[tuple[str, Message]] = field(default_factory=list)
