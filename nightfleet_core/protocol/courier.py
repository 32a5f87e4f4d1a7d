"""Turns messages into packets and back, and fetches the files that a message names.

The receiver pulls. It asks for a few chunks at a time, and only for those it lacks, so a slow link
is never flooded, a transfer resumes after a restart, and no file travels twice. A message waits
here until its files are whole and match their hashes. A patch is fetched in place of its result.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count, islice, takewhile

from nightfleet_core.compression import compress, decompress
from nightfleet_core.errors import Refusal
from nightfleet_core.models.changes import apply_patch
from nightfleet_core.protocol import wire
from nightfleet_core.protocol.messages import Chunk, Message, Patch, Patched, Serve, Want
from nightfleet_core.storage.blobs import Blob, Blobs

log = logging.getLogger(__name__)

CHUNK_BYTES = wire.MAX_PAYLOAD_BYTES
WINDOW = 8  # chunks asked for at once
MAX_PULLS = 64  # peers pulled from at once: Mosquitto drops what queues beyond 1,000 messages
FIRST_PATIENCE, MAX_PATIENCE = 2.0, 30.0
MAX_SILENT_TRIES = 6  # then the message is dropped; if it still matters, it will come again
COMPLAINT_SECONDS = 1.0  # between two lines on unreadable packets, so that none floods the log
MAX_HELD = 16  # messages that wait for one peer's files, and messages whose files it may ask for


@dataclass
class _Pull:
    blob: Blob
    have: int
    asked_up_to: int = 0
    arrived: dict[int, bytes] = field(default_factory=dict)  # the window's chunks so far, by offset
    patience: float = FIRST_PATIENCE
    retry_at: float = 0.0
    silent_tries: int = 0


class Courier:
    """Carries messages between peers, and fetches the files that they name in chunks.

    It has no clock and no socket: its driver takes what to publish from `take_packets`.
    """

    def __init__(
        self,
        blobs: Blobs,
        *,
        admits: Callable[[str, Message], bool] = lambda peer, message: True,
        on_other_version: Callable[[str, wire.OtherVersion], None] = lambda peer, cause: None,
    ) -> None:
        """Only for a message that it `admits` are any files fetched."""
        self._blobs = blobs
        self._admits = admits
        self._on_other_version = on_other_version
        self._complained_at = -math.inf
        self._wanted: dict[str, Want] = {}
        self._packets: list[tuple[str, bytes]] = []
        self._offered: defaultdict[str, dict[object, Message]] = defaultdict(dict)
        self._held: dict[str, dict[object, Message]] = {}
        self._pulls: dict[str, _Pull] = {}

    def send(self, peer: str, message: Message) -> None:
        if message.blobs():
            _replace_older(self._offered[peer], message)
        self._packets.append((peer, wire.encode(message)))

    def receive(self, peer: str, packet: bytes, now: float) -> list[Message]:
        """The messages that this packet completes."""
        try:
            message = wire.decode(packet)
        except wire.Unreadable as cause:
            self._complain(peer, cause, now)
            return []
        if isinstance(message, Want):
            if any(message.blob in _offers(each) for each in self._offered[peer].values()):
                self._wanted[peer] = message
            return []
        if not self._admits(peer, message):
            return []
        if isinstance(message, Chunk):
            if not self._take_chunk(peer, message, now):
                return []
        elif message.blobs():
            _replace_older(self._held.setdefault(peer, {}), message)
        else:
            return [message]
        return self._advance(peer, now)

    def tick(self, now: float) -> list[tuple[str, Message]]:
        """Ask again where chunks are overdue, and start the pulls that waited for a free place."""
        for peer, pull in list(self._pulls.items()):
            if now < pull.retry_at:
                continue
            self._write(peer, pull)
            if pull.silent_tries == MAX_SILENT_TRIES:
                del self._pulls[peer], self._held[peer]
                continue
            pull.silent_tries += 1
            # Patience never shrinks again: on a slow link, chunks would be asked for twice.
            pull.patience = min(2 * pull.patience, MAX_PATIENCE)
            self._ask(peer, pull, now)
        waiting = (peer for peer in self._held if peer not in self._pulls)
        starting = list(islice(waiting, max(0, MAX_PULLS - len(self._pulls))))
        return [(peer, message) for peer in starting for message in self._advance(peer, now)]

    @property
    def fetching(self) -> int:
        """How many peers wait for chunks."""
        return len(self._wanted)

    def take_packets(self, room: float = math.inf) -> list[tuple[str, bytes]]:
        """Chunks are read only while the link has `room`, so a thousand peers cost no memory."""
        while self._wanted and room > 0:
            peer = next(iter(self._wanted))
            room -= self._send_chunks(peer, self._wanted.pop(peer))
        packets, self._packets = self._packets, []
        return packets

    def awaited(self) -> list[Blob]:
        """The files of the messages that wait here, which a clean-up must spare."""
        held = (message for messages in self._held.values() for message in messages.values())
        return [blob for message in held for blob in _offers(message)]

    def _complain(self, peer: str, cause: wire.Unreadable, now: float) -> None:
        if isinstance(cause, wire.OtherVersion):
            self._on_other_version(peer, cause)
        if now >= self._complained_at + COMPLAINT_SECONDS:
            self._complained_at = now
            log.warning("Ignored a packet from %s: %s", peer, cause)

    def _send_chunks(self, peer: str, want: Want) -> int:
        """Return about how many bytes that took."""
        if not self._blobs.has(want.blob):
            return 0
        offsets = [offset for offset in want.offsets if offset < want.blob.size]
        pieces = self._blobs.read(want.blob, offsets, CHUNK_BYTES)
        may_shrink = bool(pieces) and _may_shrink(pieces[len(pieces) // 2])
        for offset, data in zip(offsets, pieces, strict=True):
            chunk = Chunk(blob=want.blob, offset=offset, payload=data)
            if may_shrink and len(less := compress(data)) < len(data):
                chunk = chunk.with_(payload=less, is_compressed=True)
            self.send(peer, chunk)
        return len(offsets) * CHUNK_BYTES

    def _take_chunk(self, peer: str, chunk: Chunk, now: float) -> bool:
        """Whether it completes a window."""
        pull = self._pulls.get(peer)
        if pull is None or chunk.blob != pull.blob:
            return False
        window = range(pull.have, pull.asked_up_to, CHUNK_BYTES)
        if chunk.offset not in window or (data := _data_in(chunk)) is None:
            return False
        pull.arrived[chunk.offset] = data
        pull.retry_at, pull.silent_tries = now + pull.patience, 0
        if is_complete := len(pull.arrived) == len(window):
            self._write(peer, pull)
            self._go_on(peer, pull, now)
        return is_complete

    def _write(self, peer: str, pull: _Pull) -> None:
        """What has arrived, up to the first gap."""
        offsets = list(takewhile(pull.arrived.__contains__, count(pull.have, CHUNK_BYTES)))
        if data := b"".join(map(pull.arrived.pop, offsets)):
            self._blobs.append(pull.blob, peer, data)
            pull.have += len(data)

    def _advance(self, peer: str, now: float) -> list[Message]:
        """Hand over the messages whose files are whole, and pull a file that is not."""
        held = self._held.get(peer, {})
        lacking = {key: self._lacking(held, key) for key in held}
        ready = [held.pop(key) for key, blobs in lacking.items() if not blobs]
        missing = [blob for blobs in lacking.values() for blob in blobs]
        if peer in self._pulls and self._pulls[peer].blob not in missing:
            del self._pulls[peer]
        if not missing:
            self._held.pop(peer, None)
        elif peer not in self._pulls and len(self._pulls) < MAX_PULLS:
            pull = self._pulls[peer] = _Pull(missing[0], self._blobs.received(missing[0], peer))
            self._go_on(peer, pull, now)
        return ready

    def _lacking(self, held: dict[object, Message], key: object) -> list[Blob]:
        """What to fetch for a message. It applies the patches that have arrived."""
        message, has = held[key], self._blobs.has
        instead = {}
        for patch in _patches_in(message):
            if has(patch.result) or not has(patch.base):
                continue
            if not has(patch.change):
                instead[patch.result] = patch.change
            elif not self._apply(patch):
                held[key] = message.with_(patches=())
        return [instead.get(blob, blob) for blob in message.blobs() if not has(blob)]

    def _apply(self, patch: Patch) -> bool:
        try:
            # Unchecked, since the result's hash covers it.
            data = bytearray(*self._blobs.read(patch.base, [0], patch.base.size))
            apply_patch(data, self._blobs.get(patch.change))
        except Refusal:
            return False
        return self._blobs.put(data) == patch.result

    def _go_on(self, peer: str, pull: _Pull, now: float) -> None:
        if pull.have < pull.blob.size:
            self._ask(peer, pull, now)
            return
        del self._pulls[peer]
        if not self._blobs.keep_received(pull.blob, peer):
            log.warning("A file from %s does not match its hash, and is dropped.", peer)
            del self._held[peer]

    def _ask(self, peer: str, pull: _Pull, now: float) -> None:
        pull.asked_up_to = min(pull.have + WINDOW * CHUNK_BYTES, pull.blob.size)
        pull.retry_at = now + pull.patience
        window = range(pull.have, pull.asked_up_to, CHUNK_BYTES)
        offsets = [offset for offset in window if offset not in pull.arrived]
        self.send(peer, Want(blob=pull.blob, offsets=offsets))


def _patches_in(message: Message) -> tuple[Patch, ...]:
    return message.patches if isinstance(message, Patched) else ()


def _offers(message: Message) -> list[Blob]:
    return [*message.blobs(), *(patch.change for patch in _patches_in(message))]


def _may_shrink(data: bytes) -> bool:
    """Graphs and plans shrink, and weights hardly do. A sample tells which this is."""
    sample = data[len(data) // 2 :][:512]
    return len(compress(sample)) < 0.8 * len(sample)


def _data_in(chunk: Chunk) -> bytes | None:
    size = min(CHUNK_BYTES, chunk.blob.size - chunk.offset)
    if chunk.is_compressed:
        return decompress(chunk.payload, size)
    return chunk.payload if len(chunk.payload) == size else None


def _replace_older(messages: dict[object, Message], message: Message) -> None:
    """Only the newest order or update matters, and the newest release of each job."""
    messages[message.job if isinstance(message, Serve) else None] = message
    if len(messages) > MAX_HELD:
        del messages[next(iter(messages))]
