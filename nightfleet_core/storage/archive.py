"""A home's files in one archive. It is written while the program runs, and read with suspicion."""

import io
import json
import re
import shutil
import sqlite3
import tarfile
import tempfile
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from nightfleet_core.errors import Refusal
from nightfleet_core.storage.blobs import MAX_BLOB_BYTES, Blob, Blobs

MAX_MEMBERS, MAX_DATABASE_BYTES = 1_000_000, 16 * 2**30

_STAMP = "backup.json"
_MEMBER = re.compile(r"\w[\w .-]*\.(json|toml|pem|db)|(files|keys|records)/[a-z0-9][a-z0-9._-]*")


class Archive:
    """A backup that is being written, to which a home's files and databases are added."""

    def __init__(self, tar: tarfile.TarFile, home: Path, scratch: Path) -> None:
        self._tar, self._home, self._scratch = tar, home, scratch
        self._add(_STAMP, json.dumps({"made_at": time.time()}).encode())

    def add_files(self, *patterns: str) -> None:
        for name in self._matching(patterns):
            self._add(name, (self._home / name).read_bytes())

    def add_databases(self, *patterns: str) -> Path:
        """Each as of one moment. Return the folder that holds those copies for now."""
        for name in self._matching(patterns):
            (path := self._scratch / name).parent.mkdir(exist_ok=True)
            with (
                closing(sqlite3.connect(self._home / name)) as live,
                closing(sqlite3.connect(path)) as copy,
            ):
                live.backup(copy)
            self._tar.add(path, name)
        return self._scratch

    def add_blobs(self, blobs: Blobs, wanted: Iterable[Blob]) -> None:
        for blob in filter(blobs.is_sound, set(wanted)):
            self._add(f"files/{blob.sha256}", blobs.get(blob))

    def _matching(self, patterns: Iterable[str]) -> list[str]:
        paths = (path for pattern in patterns for path in self._home.glob(pattern))
        return sorted(
            filter(_MEMBER.fullmatch, (str(path.relative_to(self._home)) for path in paths))
        )

    def _add(self, name: str, data: bytes) -> None:
        member = tarfile.TarInfo(name)
        member.size, member.mode, member.mtime = len(data), 0o600, int(time.time())
        self._tar.addfile(member, io.BytesIO(data))


@contextmanager
def writing_archive(home: Path, target: Path) -> Iterator[Archive]:
    if target.is_dir() or home.resolve() in target.resolve().parents:
        raise Refusal(f"Cannot write {target}. Name a file, outside {home}.")
    if not target.parent.is_dir():
        raise Refusal(f"Cannot write {target}: there is no folder {target.parent}.")
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".backup-") as scratch:
        draft = Path(scratch, "archive")
        draft.touch(mode=0o600)  # it holds keys
        with tarfile.open(draft, "w:gz", compresslevel=1) as tar:
            yield Archive(tar, home, Path(scratch))
        draft.replace(target)


@contextmanager
def restoring(source: Path, folder: Path, program: str, mark: str) -> Iterator[tuple[Path, float]]:
    """Gives the unpacked draft and when it was made, and then moves it into `folder`.

    The file `mark` moves last, since it makes the folder a home.
    """
    if folder.exists() and any(folder.iterdir()):
        raise Refusal(
            f"{folder} is not empty, and it is unchanged. Stop any {program} that runs there and "
            "move the folder aside, or give another --home."
        )
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:  # inside, as it may be a volume
        draft = Path(scratch)
        try:
            _unpack(source, draft)
            if not (draft / mark).exists() or not (draft / _STAMP).exists():
                raise ValueError(f"it lacks {mark}")
            made_at = float(json.loads((draft / _STAMP).read_bytes())["made_at"])
        except (tarfile.TarError, EOFError, zlib.error, ValueError, LookupError) as error:
            words = "it is no archive" if isinstance(error, tarfile.ReadError) else str(error)
            raise Refusal(
                f"{source} is not a whole backup ({words}). Nothing was restored. "
                f"Give a file that `nightfleet {program} backup` wrote."
            ) from error
        (draft / _STAMP).unlink()
        yield draft, made_at
        for path in sorted(draft.iterdir(), key=lambda path: path.name == mark):
            path.rename(folder / path.name)


def _unpack(source: Path, folder: Path) -> None:
    with source.open("rb") as file, tarfile.open(fileobj=file) as archive:
        for index, member in enumerate(archive):
            limit = MAX_DATABASE_BYTES if member.name.endswith(".db") else MAX_BLOB_BYTES
            is_ours = member.isfile() and _MEMBER.fullmatch(member.name)
            if not is_ours or member.size > limit or index >= MAX_MEMBERS:
                raise ValueError(f"it holds {member.name[:80]!r}")
            (path := folder / member.name).parent.mkdir(mode=0o700, exist_ok=True)
            path.touch(mode=0o600)
            with path.open("wb") as copy:
                shutil.copyfileobj(archive.extractfile(member) or io.BytesIO(), copy)
        assert archive.fileobj is not None
        try:
            while archive.fileobj.read(2**20):  # gzip checks its sum only at the very end
                pass
        except OSError as error:
            raise ValueError(str(error)) from error
