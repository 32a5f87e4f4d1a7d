"""`coordinator backup` and `restore`: one archive with all that a fleet's devices know it by."""

import io
import json
import math
import re
import shutil
import sqlite3
import tarfile
import tempfile
import time
import zlib
from contextlib import closing
from pathlib import Path

from coordinator.home import DATABASE_FILE, SETTINGS_FILE, Home
from coordinator.store import Store
from nightfleet_core.errors import Refusal
from nightfleet_core.storage.blobs import MAX_BLOB_BYTES
from nightfleet_core.storage.database import check_database

MAX_MEMBERS, MAX_DATABASE_BYTES = 1_000_000, 16 * 2**30
SPARE_RELEASES = 10  # skipped by a restore, beside one for each hour since the backup

_STAMP = "backup.json"
_MEMBER = re.compile(r"[a-z]+\.(json|db)|(files|keys)/[a-z0-9][a-z0-9.-]*")
_RESTORED = "The coordinator was restored from a backup that was made during this night."


def back_up(home: Home, target: Path) -> list[str]:
    """Safe while the coordinator runs. Returns what the operator should know."""
    if target.is_dir() or home.folder.resolve() in target.resolve().parents:
        raise Refusal(f"Cannot write {target}. Name a file, outside the coordinator's folder.")
    if not target.parent.is_dir():
        raise Refusal(f"Cannot write {target}: there is no folder {target.parent}.")
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".backup-") as scratch:
        draft = Path(scratch, "archive")
        draft.touch(mode=0o600)  # it holds the fleet's keys
        with tarfile.open(draft, "w:gz", compresslevel=1) as archive:
            notes = _fill(archive, home, Path(scratch))
        draft.replace(target)
    return notes


def restore(source: Path, folder: Path, now: float) -> Home:
    if folder.exists() and any(folder.iterdir()):
        raise Refusal(
            f"{folder} is not empty, and it is unchanged. Stop any coordinator that runs there and "
            "move the folder aside, or give another --home."
        )
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Inside the folder, which may be a mounted volume. The settings move last: they make it a home.
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        draft = Path(scratch)
        try:
            _unpack(source, draft)
            made_at = float(json.loads((draft / _STAMP).read_bytes())["made_at"])
            (draft / _STAMP).unlink()
            _move_on(Home.open(draft), max(0.0, now - made_at), now)
        except (tarfile.TarError, EOFError, zlib.error, ValueError, LookupError) as error:
            raise _not_a_backup(source, error) from error
        for path in sorted(draft.iterdir(), key=lambda path: path.name == SETTINGS_FILE):
            path.rename(folder / path.name)
    return Home.open(folder)


def _fill(archive: tarfile.TarFile, home: Home, scratch: Path) -> list[str]:
    _add(archive, _STAMP, json.dumps({"made_at": time.time()}).encode())
    for path in [home.folder / SETTINGS_FILE, *sorted(home.folder.glob("keys/*"))]:
        _add(archive, str(path.relative_to(home.folder)), path.read_bytes())
    for path in sorted(home.folder.glob("*.db")):
        with (
            closing(sqlite3.connect(path)) as live,
            closing(sqlite3.connect(scratch / path.name)) as copy,
        ):
            live.backup(copy)
        archive.add(scratch / path.name, path.name)
    copied, blobs = Store(scratch / DATABASE_FILE), home.blobs()
    with copied.db:
        check_database(copied.db)
        releases = [release for release in copied.releases() if not release.withdrawn]
    notes = [
        f"Release {release.number} of {release.job} lacks a file, so it cannot be served again."
        for release in releases
        if not all(map(blobs.is_sound, release.blobs()))
    ]
    for blob in {blob for release in releases for blob in release.blobs() if blobs.has(blob)}:
        _add(archive, f"files/{blob.sha256}", blobs.get(blob))
    return notes


def _add(archive: tarfile.TarFile, name: str, data: bytes) -> None:
    member = tarfile.TarInfo(name)
    member.size, member.mode, member.mtime = len(data), 0o600, int(time.time())
    archive.addfile(member, io.BytesIO(data))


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
    if not all((folder / name).exists() for name in (_STAMP, SETTINGS_FILE, DATABASE_FILE)):
        raise ValueError("a part is missing")


def _move_on(home: Home, age: float, now: float) -> None:
    """Devices may have seen nights and releases since, and no number may mean two things."""
    store = home.store()
    with store.db:
        check_database(store.db)
        store.save(night.ended("failed", _RESTORED, now) for night in store.open_nights())
        store.skip_numbers(
            releases=SPARE_RELEASES + math.ceil(age / 3600), nights=1000 + math.ceil(age)
        )


def _not_a_backup(source: Path, cause: Exception) -> Refusal:
    words = "it is no archive" if isinstance(cause, tarfile.ReadError) else str(cause)
    return Refusal(
        f"{source} is not a whole backup ({words}). Nothing was restored. "
        "Give a file that `nightfleet coordinator backup` wrote."
    )
