"""A message as bytes: `NF1 `, one line of JSON, and then the payload if it has one."""

import re
from functools import cache

import numpy as np
from pydantic import TypeAdapter, ValidationError

from nightfleet_core.errors import explain
from nightfleet_core.protocol.messages import AnyMessage, Carrier, Message
from nightfleet_core.values import Array

VERSION = 1
MAX_PAYLOAD_BYTES = 32 * 1024  # with its JSON, this passes the strictest cloud broker
MAX_PACKET_BYTES = 96 * 1024

_PREFIX = b"NF%d " % VERSION
_ANY_VERSION = re.compile(rb"NF(\d{1,6}) ")


class Unreadable(Exception):
    """The packet is not a message that this version knows."""


def encode(message: Message) -> bytes:
    payload = message.payload if isinstance(message, Carrier) else b""
    return b"".join((_PREFIX, message.model_dump_json().encode(), b"\n", payload))


def decode(packet: bytes) -> Message:
    if len(packet) > MAX_PACKET_BYTES:
        raise Unreadable(f"it has {len(packet)} bytes, and the limit is {MAX_PACKET_BYTES}")
    if not packet.startswith(_PREFIX):
        raise Unreadable(_why_foreign(packet))
    text, _, payload = packet[len(_PREFIX) :].partition(b"\n")
    try:
        message = _adapter().validate_json(text)
    except ValidationError as error:
        raise Unreadable(explain(error)[:300]) from error
    if isinstance(message, Carrier):
        return message.model_copy(update={"payload": payload})
    return message


def to_payload(array: Array) -> bytes:
    return np.asarray(array, "<f4").tobytes()


def from_payload(payload: bytes) -> Array | None:
    """The numbers of an exchange, or None if they are not all whole and finite."""
    if not payload or len(payload) % 4:
        return None
    numbers = np.frombuffer(payload, "<f4")
    return numbers if np.isfinite(numbers).all() else None


def _why_foreign(packet: bytes) -> str:
    if not (match := _ANY_VERSION.match(packet)):
        return "it is not a nightfleet message"
    older = "this program" if int(match[1]) > VERSION else "the sender"
    return f"it is in protocol {int(match[1])}, not {VERSION}; upgrade {older}"


@cache
def _adapter() -> TypeAdapter[Message]:
    return TypeAdapter(AnyMessage)
