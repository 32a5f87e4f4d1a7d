"""Content-addressed files. Writing one twice is harmless, and `get` gives only sound ones.

Most live for one round, and need never reach an SD card. So only those that were flushed outlast a
power cut, and a program drops the damaged ones when it starts.
"""

import hashlib
import mmap
import os
import re
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from pydantic import Field

from nightfleet_core.errors import Refusal
from nightfleet_core.storage.owner import give_to_folders_owner, make_folder
from nightfleet_core.values import Value

MAX_BLOB_BYTES = 256 * 2**20

Pieces = Sequence[bytes | bytearray | memoryview]  # a file's contents, not yet joined

_OUR_FILE = re.compile(r"([0-9a-f]{64})(\.[0-9a-f]{16}\.part|\.\w{8})?")


class Blob(Value):
    """The name of a file's contents: their hash and their size."""

    sha256: str = Field(pattern=r"^[0-9a-f]{64}$")
    size: int = Field(gt=0, le=MAX_BLOB_BYTES)

    @classmethod
    def of(cls, data: bytes | bytearray) -> "Blob":
        return cls(sha256=hashlib.sha256(data).hexdigest(), size=len(data))


class Blobs(ABC):
    """A store of files by their hashes, with the beginnings of those that are still arriving."""

    @abstractmethod
    def has(self, blob: Blob) -> bool: ...

    @abstractmethod
    def put(self, data: bytes | bytearray) -> Blob: ...

    @abstractmethod
    def get(self, blob: Blob) -> bytes: ...

    def view(self, blob: Blob) -> memoryview:
        """As `get`, but without a copy: all who view a file share one, which can be paged out."""
        return memoryview(self.get(blob))

    @abstractmethod
    def read(self, blob: Blob, offsets: Iterable[int], size: int) -> list[bytes]:
        """Pieces of a file, unchecked."""

    @abstractmethod
    def received(self, blob: Blob, sender: str) -> int:
        """How many of the file's first bytes have arrived."""

    @abstractmethod
    def append(self, blob: Blob, sender: str, data: bytes) -> None: ...

    @abstractmethod
    def keep_received(self, blob: Blob, sender: str) -> bool:
        """Make a whole file of what has arrived, or drop that if it does not match the hash."""

    @abstractmethod
    def flush(self, blobs: Iterable[Blob]) -> None:
        """Make these files survive a power cut. Call it before committing a record of them."""

    @abstractmethod
    def keep_only(self, blobs: Iterable[Blob]) -> None: ...

    @abstractmethod
    def drop(self, blob: Blob) -> None: ...

    def is_sound(self, blob: Blob) -> bool:
        return self.has(blob)


class MemoryBlobs(Blobs):
    """A store of files in memory, for simulations."""

    def __init__(self) -> None:
        self._whole: dict[Blob, bytes] = {}
        self._parts: dict[tuple[Blob, str], bytearray] = {}

    def has(self, blob: Blob) -> bool:
        return blob in self._whole

    def put(self, data: bytes | bytearray) -> Blob:
        blob = Blob.of(data)
        self._whole[blob] = bytes(data)
        return blob

    def get(self, blob: Blob) -> bytes:
        return self._whole[blob]

    def read(self, blob: Blob, offsets: Iterable[int], size: int) -> list[bytes]:
        return [self._whole[blob][offset : offset + size] for offset in offsets]

    def received(self, blob: Blob, sender: str) -> int:
        return len(self._parts.get((blob, sender), b""))

    def append(self, blob: Blob, sender: str, data: bytes) -> None:
        self._parts.setdefault((blob, sender), bytearray()).extend(data)

    def keep_received(self, blob: Blob, sender: str) -> bool:
        data = bytes(self._parts.pop((blob, sender)))
        return Blob.of(data) == blob and self.put(data) == blob

    def flush(self, blobs: Iterable[Blob]) -> None:
        """There is no disk."""

    def keep_only(self, blobs: Iterable[Blob]) -> None:
        kept = set(blobs)
        self._whole = {blob: data for blob, data in self._whole.items() if blob in kept}
        self._parts = {key: data for key, data in self._parts.items() if key[0] in kept}

    def drop(self, blob: Blob) -> None:
        self._whole.pop(blob, None)


class FolderBlobs(Blobs):
    """A store of files in a folder, each named by its hash."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._flushed: set[str] = set()
        make_folder(folder)

    def has(self, blob: Blob) -> bool:
        try:
            return self._path(blob).stat().st_size == blob.size
        except FileNotFoundError:
            return False

    def put(self, data: bytes | bytearray) -> Blob:
        blob = Blob.of(data)
        if not self.is_sound(blob):
            self._flushed.discard(blob.sha256)
            _replace(self._path(blob), [data], 0o600, flushes=False)
        return blob

    def get(self, blob: Blob) -> bytes:
        path = self._path(blob)
        data = path.read_bytes() if path.exists() else b""
        if hashlib.sha256(data).hexdigest() != blob.sha256:
            raise _dropped(path)
        return data

    def view(self, blob: Blob) -> memoryview:
        if not self.is_sound(blob):
            raise _dropped(self._path(blob))
        with self._path(blob).open("rb") as file:
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))

    def is_sound(self, blob: Blob) -> bool:
        if self.has(blob) and _digest_of(self._path(blob)) != blob.sha256:
            _dropped(self._path(blob))
        return self.has(blob)

    def read(self, blob: Blob, offsets: Iterable[int], size: int) -> list[bytes]:
        with self._path(blob).open("rb", buffering=0) as file:
            return [os.pread(file.fileno(), size, offset) for offset in offsets]

    def received(self, blob: Blob, sender: str) -> int:
        part = self._part(blob, sender)
        return part.stat().st_size if part.exists() else 0

    def append(self, blob: Blob, sender: str, data: bytes) -> None:
        with open(self._part(blob, sender), "ab", opener=partial(os.open, mode=0o600)) as file:
            file.write(data)

    def keep_received(self, blob: Blob, sender: str) -> bool:
        part = self._part(blob, sender)
        matches = part.stat().st_size == blob.size and _digest_of(part) == blob.sha256
        if matches and not self.is_sound(blob):
            self._flushed.discard(blob.sha256)
            part.replace(self._path(blob))
        part.unlink(missing_ok=True)
        return matches

    def flush(self, blobs: Iterable[Blob]) -> None:
        if new := {each for each in blobs if each.sha256 not in self._flushed and self.has(each)}:
            for path in (*map(self._path, new), self._folder):
                _flush(path)
            self._flushed |= {blob.sha256 for blob in new}

    def keep_only(self, blobs: Iterable[Blob]) -> None:
        kept = {blob.sha256 for blob in blobs}
        self._flushed &= kept
        for path in self._folder.iterdir():
            # The folder may have been there before us, with files that are not ours.
            if (ours := _OUR_FILE.fullmatch(path.name)) and ours[1] not in kept and path.is_file():
                path.unlink(missing_ok=True)

    def drop(self, blob: Blob) -> None:
        self._flushed.discard(blob.sha256)
        self._path(blob).unlink(missing_ok=True)

    def drop_damaged(self) -> None:
        for path in self._folder.iterdir():
            if (
                (ours := _OUR_FILE.fullmatch(path.name))
                and not ours[2]
                and (size := path.stat().st_size)
            ):
                self.is_sound(Blob(sha256=ours[1], size=min(size, MAX_BLOB_BYTES)))

    def _path(self, blob: Blob) -> Path:
        return self._folder / blob.sha256

    def _part(self, blob: Blob, sender: str) -> Path:
        # One part for each sender, so that one of them cannot spoil another's transfer.
        tag = hashlib.sha256(sender.encode()).hexdigest()[:16]
        return self._folder / f"{blob.sha256}.{tag}.part"


def _dropped(path: Path) -> Refusal:
    """With the damaged copy gone, the next message that needs the file fetches it again."""
    path.unlink(missing_ok=True)
    return Refusal(f"The file {path} is damaged or missing. Check the disk.")


def _digest_of(path: Path) -> str | None:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except FileNotFoundError:
        return None


def holds(path: Path, pieces: Pieces) -> bool:
    """Whether the file has these contents. Neither is read into memory whole."""
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return _digest_of(path) == digest.hexdigest()


def write_if_changed(path: Path, data: bytes) -> bool:
    """Whether it wrote. So a program can start on a full disk, and spares an SD card."""
    if holds(path, [data]):
        return False
    write_atomically(path, data)
    return True


def write_atomically(path: Path, data: bytes | Pieces, mode: int = 0o600) -> None:
    """After a crash or a power cut, `path` holds either what it held before or all of `data`."""
    _replace(path, [data] if isinstance(data, bytes) else data, mode, flushes=True)
    _flush(path.parent)


def _replace(path: Path, pieces: Pieces, mode: int, *, flushes: bool) -> None:
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=f"{path.name}.")
    try:
        with os.fdopen(descriptor, "wb") as file:
            os.fchmod(descriptor, mode)
            give_to_folders_owner(Path(temporary))
            file.writelines(pieces)
            file.flush()
            if flushes:
                os.fsync(descriptor)
        Path(temporary).replace(path)
    finally:
        Path(temporary).unlink(missing_ok=True)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
