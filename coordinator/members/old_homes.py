"""Reads what a restore can still learn from the folder that it stands in for."""

import os
import sqlite3
import stat
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from coordinator.home import authority
from coordinator.home.audit import ACCESS_FILE
from coordinator.home.folder import DATABASE_FILE, Home
from coordinator.members.accounts import Access, removal_of
from coordinator.members.members import UNKNOWN
from coordinator.members.removals import Removal
from nightfleet_core.errors import Refusal
from nightfleet_core.protocol.lockers import Sealed
from nightfleet_core.trust import keys

MAX_NEIGHBOURS = 1000


def find(restored: Home, target: Path, given: Path | None) -> list[Path]:
    """The folder that was given, and any of this fleet's that was moved aside next to `target`."""
    if given is not None and not _is_of_fleet(restored, given):
        raise Refusal(
            f"{given} does not hold the keys of this backup's fleet. Nothing was restored. "
            "Give the coordinator's old folder, or leave out --old-home."
        )
    found = [given.resolve()] if given else []
    with suppress(OSError):
        parent = target.resolve().parent
        is_public = parent.stat().st_mode & stat.S_IWOTH  # anyone could have put a folder there
        found += [
            each
            for each in sorted(islice(parent.iterdir(), MAX_NEIGHBOURS))
            if each not in found
            and _is_of_fleet(restored, each)
            and (not is_public or each.lstat().st_uid == os.geteuid())
        ]
    return found


def take_newer_keys(old: Path, restored: Home) -> bool:
    """Whether the authority's key was replaced after the backup, and the new one is now here."""
    ours = keys.load_certificate(restored.credentials.authority)
    if not _is_of_fleet(restored, old) or _key_in(old) == ours.public_key():
        return False
    authority.copy_keys(old / "keys", restored.credentials.folder)
    return True


def removals_in(old: Path, restored: Home, now: float) -> Iterator[Removal]:
    """As far as its databases can be read, and of any version that wrote them."""
    for (record,) in _rows(old / ACCESS_FILE, "select record from removals order by number"):
        with suppress(ValidationError):
            yield Removal.model_validate_json(record)

    # A folder from before the list was kept has only its keys and its audit log.
    log = _rows(old / ACCESS_FILE, "select action, subject, at, who from audit order by rowid")
    last = {
        (action, subject.rpartition(", ")[0] if action.startswith("replaced") else subject): rest
        for action, subject, *rest in log
    }
    for address, name in _rows(
        old / DATABASE_FILE, "select address, device from keys where revoked"
    ):
        at, who = last.get(("revoked", name), (now, UNKNOWN))
        yield Removal(kind="device", secret=address, name=name, at=at, who=who[:100])
    with Access(restored.folder).opened() as db:
        accounts = db.execute("select kind, name, added_at, hash from accounts").fetchall()
    kept = {hashed for (hashed,) in _rows(old / ACCESS_FILE, "select hash from accounts")}
    for kind, name, added_at, hashed in accounts:
        for verb in ("removed", "replaced"):
            at, who = last.get((f"{verb} {kind}", name), (0.0, UNKNOWN))
            if at > added_at and hashed not in kept:
                yield removal_of(kind, name, hashed, verb == "replaced", who).with_(at=at)


def lockers_in(old: Path) -> Iterator[tuple[str, str, str]]:
    """The locker, text and device of each sound entry in the lists of forgotten households."""
    sound = TypeAdapter(tuple[str, Sealed, str])
    for row in _rows(old / ACCESS_FILE, "select locker, entry, device from lockers order by rowid"):
        with suppress(ValidationError):
            yield sound.validate_python(row)


def _is_of_fleet(restored: Home, folder: Path) -> bool:
    """Whether it holds the private key of the backup's authority, or of that one's heir."""
    ours = keys.load_certificate(restored.credentials.authority)
    try:
        theirs = _key_in(folder)
        return (
            theirs == ours.public_key()
            or theirs == authority.succession_in(folder / "keys").heir_of(ours).public_key()
        )
    except (OSError, Refusal):
        return False


def _key_in(folder: Path) -> keys.PublicKey:
    return keys.load_key(folder / "keys" / authority.AUTHORITY_KEY).public_key()


def _rows(path: Path, query: str) -> list[Any]:
    """Damage is a usual cause of a restore, so a table that does not read counts as empty."""
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as db:
            return db.execute(query).fetchall()
    except sqlite3.Error:
        return []
