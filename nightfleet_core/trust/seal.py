"""Signs each packet, and refuses one that is forged, altered or replayed. It needs no clock.

Each side draws a nonce when it starts. A seal holds the receiver's nonce, the sender's, a counter
and a signature. So a packet from before the receiver's start is stale, and a later one counts
once. A stale packet is answered with a knock, an empty packet, from which its sender learns the
nonce. The protocol repeats whatever was lost meanwhile.

The packets that carry a file bear a tag in place of the signature, at a tenth of the cost. The
file's hash is in a signed message.
"""

import hashlib
import hmac
import secrets
import struct
import threading
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count

from cryptography.hazmat.primitives.poly1305 import Poly1305

from nightfleet_core.protocol.wire import MAX_PACKET_BYTES, is_transfer
from nightfleet_core.trust import keys

_HEAD = struct.Struct(">12s12sQ")
SEAL_BYTES = _HEAD.size + keys.SIGNATURE_BYTES
WINDOW = 4096  # packets by which one may be overtaken
MAX_PEER_STARTS = 8
_TAKES_TAGS = 2**63  # a side that counts from here can check a tag
_IS_TAG = bytes(48)  # with which no signature begins


class Broken(Exception):
    """A packet that is refused, with the reason as its text."""


@dataclass(frozen=True)
class Opened:
    """What a sealed packet held, and what to send back for it."""

    packet: bytes = b""
    answer: bytes | None = None  # a knock, to send back
    is_new_start: bool = False  # of the peer, which can only now be heard


@dataclass
class _Seen:
    newest: int = 0
    flags: int = 0  # bit n stands for the counter `newest - n`

    def add(self, counter: int) -> bool:
        if counter > self.newest:
            self.flags = (self.flags << min(counter - self.newest, WINDOW)) % (1 << WINDOW)
            self.newest = counter
        if (age := self.newest - counter) >= WINDOW or self.flags >> age & 1:
            return False
        self.flags |= 1 << age
        return True


@dataclass
class Channel:
    """One end of the link between a device and its coordinator, which signs and checks packets.

    The topics are signed too, so no packet fits another device or fleet.
    """

    own_key: keys.PrivateKey
    peer_key: keys.PublicKey
    sends_on: str
    receives_on: str
    _nonce: bytes = field(default_factory=lambda: secrets.token_bytes(12))
    _peer_nonce: bytes = b""
    _peer_takes_tags: bool = False
    _seen: dict[bytes, _Seen] = field(default_factory=dict)
    _counter: "count[int]" = field(default_factory=lambda: count(_TAKES_TAGS))
    _counting: threading.Lock = field(default_factory=threading.Lock)

    def seal(self, packet: bytes, peer_nonce: bytes | None = None) -> bytes:
        """From any thread."""
        with self._counting:
            head = _HEAD.pack(peer_nonce or self._peer_nonce, self._nonce, next(self._counter))
        if self._peer_takes_tags and is_transfer(packet):
            proof = self._tag(self.sends_on, packet, head)
        else:
            proof = keys.sign(self.own_key, _signed(self.sends_on, packet, head))
        return b"".join((packet, head, proof))

    def open(self, sealed: bytes) -> Opened:
        """From one thread."""
        if not SEAL_BYTES <= len(sealed) <= MAX_PACKET_BYTES:
            raise Broken(f"it has {len(sealed):,} bytes, not {SEAL_BYTES} to {MAX_PACKET_BYTES:,}")
        packet, seal = sealed[:-SEAL_BYTES], sealed[-SEAL_BYTES:]
        head, proof = seal[: _HEAD.size], seal[_HEAD.size :]
        if not self._is_proven(packet, head, proof):
            raise Broken("its signature is wrong")
        ours, theirs, counter = _HEAD.unpack(head)
        if (
            (is_new := theirs not in self._seen)
            and ours == self._nonce
            and len(self._seen) == MAX_PEER_STARTS
        ):
            # Counters may be forgotten only together with the nonce under which they were seen.
            self._nonce, self._seen = secrets.token_bytes(12), {}
        if ours != self._nonce:
            return Opened(answer=self.seal(b"", theirs))
        if not self._seen.setdefault(theirs, _Seen()).add(counter):
            raise Broken("it is a replay")
        self._peer_nonce, self._peer_takes_tags = theirs, counter >= _TAKES_TAGS
        return Opened(packet, self.seal(b"") if is_new and not packet else None, is_new)

    def _is_proven(self, packet: bytes, head: bytes, proof: bytes) -> bool:
        if not proof.startswith(_IS_TAG):
            return keys.is_signed_by(self.peer_key, _signed(self.receives_on, packet, head), proof)
        tag = self._tag(self.receives_on, packet, head)
        return is_transfer(packet) and hmac.compare_digest(proof, tag)

    def _tag(self, topic: str, packet: bytes, head: bytes) -> bytes:
        """Poly1305 needs a new key for each packet, and no head comes twice."""
        key = hashlib.blake2s(_signed(topic, b"", head), key=self._shared_key).digest()
        return _IS_TAG + Poly1305.generate_tag(key, packet)

    @cached_property
    def _shared_key(self) -> bytes:
        return keys.secret_with(self.own_key, self.peer_key, b"nightfleet transfers")


def _signed(topic: str, packet: bytes, head: bytes) -> bytes:
    return b"".join((topic.encode(), b"\n", packet, head))
