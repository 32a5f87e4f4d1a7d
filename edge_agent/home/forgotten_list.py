"""The list of a device's forgets and readmissions, which outlives the database of its records.

Each entry is a sealed file of its own among the keys. So a backup has it, damage costs one entry,
and the agent and the commands need no lock.
"""

import base64
import hashlib
import hmac
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import date
from functools import cached_property
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from edge_agent.home.folder import Home
from nightfleet_core.errors import Refusal
from nightfleet_core.protocol.lockers import MAX_ENTRY_BYTES
from nightfleet_core.storage.blobs import write_atomically
from nightfleet_core.trust import keys
from nightfleet_core.trust.tls import Credentials
from nightfleet_core.values import Value

_PREFIX, _ID_LENGTH = "forgotten-", 32
_SECRET_FILE, _SECRET_BYTES = "forgetting.key", 64
_PADDED_TO = 192  # so that an entry's length tells nothing of a usual id, or of which kind it is


class ForgottenEntry(Value):
    """One forget or readmission of a household."""

    task: str
    household: str
    village: str | None
    since: date | None = None  # of a readmission; else it is a forget
    at: float = 0.0


class ForgottenList:
    """The forgets and readmissions of one device, each sealed with that device's secret."""

    def __init__(self, home: Home) -> None:
        self._folder = home.credentials.folder

    @property
    def locker(self) -> str:
        """Under this name the coordinator keeps its copy."""
        return hmac.digest(self._secret, b"locker", "sha256").hex()[:32]

    def ids(self) -> set[str]:
        return set(_files_in(self._folder))

    def entries(self) -> dict[str, ForgottenEntry]:
        """By id, oldest first."""
        opened = [(_id_of(text), entry) for text, entry in self._sound(_texts_in(self._folder))]
        return dict(sorted(opened, key=lambda pair: (pair[1].at, pair[0])))

    def sealed(self) -> list[str]:
        return sorted(text for text, _ in self._sound(_texts_in(self._folder)))

    def add(self, entry: ForgottenEntry) -> str:
        """Return its id. One that only repeats the last word on its household is not added."""
        earlier = self.entries()
        own = [id_ for id_, each in earlier.items() if each.household == entry.household]
        if own and earlier[own[-1]].with_(at=entry.at) == entry:
            return own[-1]
        at = max([time.time(), *(each.at + 1 for each in earlier.values())])  # a clock may go back
        plain = entry.with_(at=at).model_dump_json().encode()
        padded = plain + b" " * (-len(plain) % _PADDED_TO)
        text = base64.b64encode(AESSIV(self._secret).encrypt(padded, None)).decode()
        if len(text) > MAX_ENTRY_BYTES:
            raise Refusal("The household's id and its village are too long. Nothing changed.")
        self.take([text])
        return _id_of(text)

    def take(self, texts: Iterable[str]) -> int:
        """Keep those that this device sealed, and return how many of them were new."""
        if new := {text for text, _ in self._sound(texts)} - set(_texts_in(self._folder)):
            self.keep_secret()
        for text in new:
            write_atomically(self._folder / f"{_PREFIX}{_id_of(text)}", text.encode())
        return len(new)

    def take_from(self, other_home: Path) -> list[ForgottenEntry]:
        """Keep this device's entries in that folder, and return those that were new."""
        texts = set(_texts_in(other_home / self._folder.name)) - set(_texts_in(self._folder))
        self.take(texts)
        return [entry for _, entry in self._sound(texts)]

    def is_in(self, other_home: Path) -> bool:
        """Whether that folder is, or was, this device's home."""
        with suppress(OSError, Refusal):
            return _secret_in(other_home / self._folder.name) == self._secret
        return False

    def keep_secret(self) -> None:
        """It follows from the device's first key, and must outlast that key."""
        if _stored_secret(self._folder) is None:
            write_atomically(self._folder / _SECRET_FILE, self._secret)

    @cached_property
    def _secret(self) -> bytes:
        return _secret_in(self._folder)

    def _sound(self, texts: Iterable[str]) -> Iterator[tuple[str, ForgottenEntry]]:
        for text in texts:
            with suppress(InvalidTag, ValueError):
                sealed = base64.b64decode(text)
                entry = ForgottenEntry.model_validate_json(
                    AESSIV(self._secret).decrypt(sealed, None)
                )
                yield base64.b64encode(sealed).decode(), entry


def _secret_in(folder: Path) -> bytes:
    return _stored_secret(folder) or keys.secret_from(
        keys.load_key(Credentials(folder).key), b"nightfleet forgotten", _SECRET_BYTES
    )


def _stored_secret(folder: Path) -> bytes | None:
    path = folder / _SECRET_FILE
    return path.read_bytes() if path.is_file() and path.stat().st_size == _SECRET_BYTES else None


def _files_in(folder: Path) -> dict[str, Path]:
    paths = folder.glob(_PREFIX + "[0-9a-f]" * _ID_LENGTH)
    return {path.name.removeprefix(_PREFIX): path for path in paths}


def _texts_in(folder: Path) -> Iterator[str]:
    for path in _files_in(folder).values():
        with suppress(OSError, ValueError):  # a damaged one comes back from the coordinator
            if path.is_file() and path.stat().st_size <= MAX_ENTRY_BYTES:
                yield path.read_text("ascii")


def _id_of(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:_ID_LENGTH]
