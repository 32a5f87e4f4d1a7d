"""A message as bytes: `NF1 `, one line of JSON, and then the payload if it has one."""

import re
from functools import cache

import numpy as np
from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from nightfleet_core.errors import Refusal, explain
from nightfleet_core.protocol.messages import AnyMessage, Carrier, Message, Turn
from nightfleet_core.values import Array, Value

VERSION = 1
MAX_PAYLOAD_BYTES = 32 * 1024  # with its JSON, this passes the strictest cloud broker
MAX_PACKET_BYTES = 96 * 1024
WILD_SUMMARY = 10_000  # times another's; an owner may have a thousand times another's stations

_PREFIX = b"NF%d " % VERSION
_ANY_VERSION = re.compile(rb"NF(\d{1,6}) ")

_TRANSFER = re.compile(
    _PREFIX + rb'{"kind":"(chunk|want)","blob":{"sha256":"[0-9a-f]{64}","size":\d+},'
    rb'("offset":\d+(,"is_compressed":true)?|"offsets":\[[\d,]*\])}\n'
)


class Unreadable(Exception):
    """The packet is not a message that this version knows."""


class OtherVersion(Unreadable):
    """A packet from another version of nightfleet, which this one cannot read.

    An upgrade would mend it. An order of an unknown kind has a `turn`, to decline it by.
    """

    def __init__(self, cause: str, *, is_newer: bool, turn: Turn | None = None) -> None:
        super().__init__(f"{cause}; upgrade {'this program' if is_newer else 'the sender'}")
        self.is_newer = is_newer
        self.turn = turn


class _OfAnyKind(Value):
    turn: Turn | None = None


def encode(message: Message) -> bytes:
    payload = message.payload if isinstance(message, Carrier) else b""
    # A field at its default is left out, but for the kind.
    fields = {"kind": message.kind} | message.model_dump(mode="json", exclude_defaults=True)
    return b"".join((_PREFIX, to_json(fields), b"\n", payload))


def decode(packet: bytes) -> Message:
    if len(packet) > MAX_PACKET_BYTES:
        raise Unreadable(f"it has {len(packet)} bytes, and the limit is {MAX_PACKET_BYTES}")
    if not packet.startswith(_PREFIX):
        raise _foreign(packet)
    text, _, payload = packet[len(_PREFIX) :].partition(b"\n")
    try:
        message = _adapter().validate_json(text)
    except ValidationError as error:
        if error.errors()[0]["type"] == "union_tag_invalid":
            raise _of_unknown_kind(text) from error
        raise Unreadable(explain(error)[:300]) from error
    if isinstance(message, Carrier):
        return message.model_copy(update={"payload": payload})
    return message


def is_transfer(packet: bytes) -> bool:
    """Whether it is a `Want` or a `Chunk` as `encode` writes them, and can be read as no other."""
    return _TRANSFER.match(packet) is not None


def within_limit(part: Array) -> Array:
    if part.nbytes > MAX_PAYLOAD_BYTES:
        raise Refusal(
            f"A summary has {part.nbytes} bytes, and the limit is {MAX_PAYLOAD_BYTES}. "
            "Give the model a smaller one for each example."
        )
    return part


def to_payload(array: Array) -> bytes:
    return np.asarray(array, "<f4").tobytes()


def from_payload(payload: bytes) -> Array | None:
    """The numbers of an exchange, or None if they are not all whole and finite."""
    if not payload or len(payload) % 4:
        return None
    numbers = np.frombuffer(payload, "<f4")
    return numbers if np.isfinite(numbers).all() else None


def _foreign(packet: bytes) -> Unreadable:
    if not (match := _ANY_VERSION.match(packet)):
        return Unreadable("it is not a nightfleet message")
    theirs = int(match[1])
    return OtherVersion(f"it is in protocol {theirs}, not {VERSION}", is_newer=theirs > VERSION)


def _of_unknown_kind(text: bytes) -> Unreadable:
    try:
        turn = _OfAnyKind.model_validate_json(text).turn
    except ValidationError:
        turn = None
    return OtherVersion("it is of an unknown kind", is_newer=True, turn=turn)


@cache
def _adapter() -> TypeAdapter[Message]:
    return TypeAdapter(AnyMessage)
