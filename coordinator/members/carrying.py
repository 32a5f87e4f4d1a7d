"""Hands the list of removals to the devices, and takes back what a restore made it forget."""

import base64
import logging
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV
from sqlite_utils import Database

from coordinator.home import audit
from coordinator.home.authority import retired_in
from coordinator.home.database import Store
from coordinator.home.folder import Home
from coordinator.members import confirmation, members, removals
from coordinator.members.accounts import Access, drop_secret
from coordinator.members.removals import Removal
from nightfleet_core.errors import Refusal
from nightfleet_core.protocol.removals import (
    MAX_CARRIED,
    PAGE_DOWN_BYTES,
    Carrying,
    Listing,
    digest_of,
    pages,
)
from nightfleet_core.storage.lock import is_running
from nightfleet_core.trust import keys

log = logging.getLogger(__name__)

HANDING_OUT_SECONDS = 15.0
_DROPPED_AT_ONCE = 1000  # of the oldest entries, since each drop makes devices fetch the list anew


def answer(home: Home, asked: Carrying, now: float) -> Listing:
    """Anyone may bring entries, since none can be forged. Only a known key is given any."""
    address, store = keys.address_of(members.key_of(asked)), home.store()
    key = sealing_key(home)
    if asked.brings:
        candidates = [key, *_retired_keys_for(home, store, address)]
        take_back(home, store, _unsealed(asked.brings, candidates))
    query = "select device, revoked from keys where address = ?"
    if (holder := store.db.execute(query, [address]).fetchone()) is None:
        return Listing()
    name, is_revoked = holder
    with Access(home.folder).opened() as db:
        sealed = _sealed_list(db, key)
        entries = list(sealed.values())
        if is_revoked:  # it learns of nothing after its own removal
            entries = entries[: [*sealed].index(address) + 1] if address in sealed else []
        follows = digest_of(entries[: asked.count]) == asked.digest
        if follows and not is_revoked:
            db.execute("insert or replace into carriers values (?, ?)", [address, asked.digest])
    if follows and not is_revoked:
        confirmation.hear(home, store, address, asked.is_witness, now)
    return Listing(
        count=len(entries),
        digest=digest_of(entries),
        follows=follows,
        entries=next(pages(entries[asked.count :], PAGE_DOWN_BYTES), ()) if follows else (),
        is_member=not is_revoked and name not in store.unconfirmed(),
    )


def take_back(home: Home, store: Store, found: Iterable[Removal]) -> list[Removal]:
    """Carry out those removals that this home does not know of, and return them."""
    if not (found := list(found)):
        return []
    new = []
    with Access(home.folder).opened() as db:
        known = removals.secrets_in(db)
        for removal in (each for each in found if each.secret not in known):
            # It is listed last: after a crash in between, a device then brings it again.
            if removal.kind == "device":
                members.revoke_again(store, removal)
                db.execute(
                    "update witnesses set is_removed = true where address = ?", [removal.secret]
                )
            else:
                drop_secret(db, removal)
            if removals.add(db, removal):
                audit.record(home.folder, removal.action, removal.name, removal.who, removal.at)
                log.info("Did again what the backup lacked: %s %s.", removal.action, removal.name)
                new.append(removal)
    return new


def wait_for_carriers(home: Home) -> tuple[int, int]:
    """How many devices carry the whole list, of how many, after a short wait for half of them."""
    store, key = home.store(), sealing_key(home)
    deadline = time.monotonic() + HANDING_OUT_SECONDS
    in_force = members.addresses_in_force(store)
    connected = {
        each.name for each in store.devices() if each.connected and is_running(home.folder)
    }
    with Access(home.folder).opened() as db:
        while True:
            digest = digest_of(_sealed_list(db, key).values())
            held = {
                in_force[address]: each == digest
                for address, each in db.execute("select address, digest from carriers").fetchall()
                if address in in_force
            }
            count, is_coming = sum(held.values()), any(held.get(n) is False for n in connected)
            if 2 * count >= len(in_force) or not is_coming or time.monotonic() > deadline:
                return count, len(in_force)
            time.sleep(0.1)


class ListWatch:
    """Keeps the running coordinator told of the digest of its list of removals."""

    def __init__(self, home: Home) -> None:
        self._access, self._key = Access(home.folder), sealing_key(home)
        self._db: Database | None = None
        self._seen: int | None = None
        self._digest: str | None = None
        self._has_complained = False

    def digest(self) -> str | None:
        """None until it can be read. A fault of access.db must not stop the nights."""
        try:
            self._db = self._db or self._access.opened()
            if (version := self._db.execute("pragma data_version").fetchone()[0]) != self._seen:
                self._digest = digest_of(_sealed_list(self._db, self._key).values())
                self._seen = version
        except (OSError, sqlite3.Error, Refusal) as error:
            if not self._has_complained:
                log.warning("Devices are not told of removals, as access.db fails: %s", error)
            self._db, self._seen, self._has_complained = None, None, True
        return self._digest


def sealing_key(home: Home) -> bytes:
    """It follows from the coordinator's own key, so every backup can open what devices bring."""
    return keys.secret_from(keys.load_key(home.credentials.key), b"nightfleet removals", 64)


def _retired_keys_for(home: Home, store: Store, address: str) -> list[bytes]:
    """These may have leaked, so they count only for a member's first report after a restore."""
    with Access(home.folder).opened() as db:
        query = "select 1 from witnesses where address = ? and spoke_at is null"
        is_awaited = bool(db.execute(query, [address]).fetchall())
    if not is_awaited or address not in members.addresses_in_force(store):
        return []
    return [bytes.fromhex(each) for each in retired_in(home.credentials.folder).sealing_keys]


def _sealed_list(db: Database, key: bytes) -> dict[str, str]:
    """By secret, oldest first."""
    [count] = db.execute("select count(*) from removals").fetchone()
    dropped = -(-max(0, count - MAX_CARRIED) // _DROPPED_AT_ONCE) * _DROPPED_AT_ONCE
    query = "select secret, record from removals order by number limit ? offset ?"
    rows = db.execute(query, [MAX_CARRIED, dropped]).fetchall()
    return {secret: _seal(key, record) for secret, record in rows}


@lru_cache(2 * MAX_CARRIED)
def _seal(key: bytes, record: str) -> str:
    """AES-SIV needs no nonce, so a restored coordinator seals an entry to the same text."""
    return base64.b64encode(AESSIV(key).encrypt(record.encode(), None)).decode()


def _unsealed(entries: Iterable[str], candidates: list[bytes]) -> Iterator[Removal]:
    for entry in entries:
        for key in candidates:
            with suppress(InvalidTag, ValueError):
                yield Removal.model_validate_json(
                    AESSIV(key).decrypt(base64.b64decode(entry), None)
                )
