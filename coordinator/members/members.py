"""Who is in the fleet: enrolling a device's key, renewing its certificate, and revoking it."""

import time
import unicodedata
from collections.abc import Iterable

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm

from coordinator.home import audit
from coordinator.home.authority import Authority
from coordinator.home.database import Store
from coordinator.home.folder import Home
from coordinator.members import invites, removals
from coordinator.members.accounts import Access
from coordinator.members.removals import MAX_WHO_LENGTH, Removal
from nightfleet_core.errors import Refusal
from nightfleet_core.protocol.enrolment import Admission, Enrolment, Renewal
from nightfleet_core.protocol.names import check_name
from nightfleet_core.storage.database import transaction
from nightfleet_core.trust import keys

UNKNOWN = "unknown"  # who revoked a key before the list of removals was kept

_JOIN_AGAIN = "To let it in, make an invite and run `nightfleet agent join INVITE --again`"


def enrol(home: Home, asked: Enrolment, now: float) -> Admission:
    """A device that takes a known name replaces the old one, whose key is revoked."""
    key, store = key_of(asked), home.store()
    with transaction(store.db):
        name, tags = invites.redeem(store, asked.invite, now)
        if _holder_of(store, key) is not None:
            raise Refusal("that key has been enrolled before")
        if ousts := invites.address_in_force(store, name) is not None:
            invites.withdraw_those_of(store, name)
        store.db.execute("update keys set revoked = true where device = ?", [name])
        row = [keys.address_of(key), name, keys.as_bytes(key), invites.hash_of(asked.invite.token)]
        store.db.execute("insert into keys values (?, ?, ?, false, ?)", row)
        store.add_device(name, now)
        if tags:
            store.set_tags(name, tags)
        admission = _admission(home, name, key, now)
    if ousts:
        list_revoked(home, store, who := f"{asked.invite.name} (invite)", is_replaced=True)
        audit.record(home.folder, "replaced device", name, who)
    return admission


def renew(home: Home, asked: Renewal, now: float) -> Admission:
    key = key_of(asked)
    return _admission(home, name_in_force(home, key), key, now)


def name_in_force(home: Home, key: keys.PublicKey) -> str:
    if (holder := _holder_of(home.store(), key)) is None:
        raise Refusal(f"it does not know this device, as after a restore. {_JOIN_AGAIN}")
    name, is_revoked = holder
    if is_revoked:
        raise Refusal(f'"{name}" was revoked or replaced. {_JOIN_AGAIN}')
    return name


def revoke(store: Store, name: str, *, keep_invite: bool = False) -> list[str]:
    """Revoke a device, or withdraw an invite. Names the batch invite that went with it."""
    name = unicodedata.normalize("NFC", name)
    with transaction(store.db):
        if not store.db.execute("delete from invites where name = ?", [name]).rowcount:
            store.device(name)
        store.db.execute("update keys set revoked = true where device = ?", [name])
        store.remove_device(name)
        return [] if keep_invite else invites.withdraw_those_of(store, name)


def list_revoked(home: Home, store: Store, who: str, *, is_replaced: bool = False) -> None:
    """Put each revoked key on the list of removals, unless it is there."""
    revoked = store.db.execute("select address, device from keys where revoked").fetchall()
    with Access(home.folder).opened() as db:
        listed, now = removals.secrets_in(db), time.time()
        if new := [(address, name) for address, name in revoked if address not in listed]:
            with transaction(db):
                for address, name in new:
                    removal = Removal(
                        kind="device",
                        secret=address,
                        name=name,
                        is_replaced=is_replaced,
                        at=now,
                        who=who[:MAX_WHO_LENGTH],
                    )
                    removals.add(db, removal)


def revoke_again(store: Store, removal: Removal) -> None:
    """After a restore. A key that joined since the backup is noted too, for the broker's sake."""
    with transaction(store.db):
        store.db.execute(
            "insert into keys (address, device, revoked) values (?, ?, true) "
            "on conflict (address) do update set revoked = true",
            [removal.secret, removal.name],
        )
        # A replaced device's tags and history wait for its heir, which must join again.
        if not removal.is_replaced and invites.address_in_force(store, removal.name) is None:
            store.remove_device(removal.name)


def tag(store: Store, name: str, tags: Iterable[str]) -> None:
    store.set_tags(store.device(name).name, [check_name(each, "tag") for each in tags])


def keys_in_force(store: Store) -> dict[str, bytes]:
    """By device."""
    return dict(store.db.execute("select device, key from keys where not revoked").fetchall())


def addresses_in_force(store: Store) -> dict[str, str]:
    """The devices' names, by address."""
    return dict(store.db.execute("select address, device from keys where not revoked").fetchall())


def revoked_addresses(store: Store) -> list[str]:
    return [row[0] for row in store.db.execute("select address from keys where revoked order by 1")]


def _holder_of(store: Store, key: keys.PublicKey) -> tuple[str, bool] | None:
    query = "select device, revoked from keys where address = ?"
    row = store.db.execute(query, [keys.address_of(key)]).fetchone()
    return None if row is None else (row[0], bool(row[1]))


def key_of(asked: Renewal) -> keys.PublicKey:
    try:
        request = x509.load_pem_x509_csr(asked.request.encode())
        if request.is_signature_valid:
            return keys.key_in(request)
    except (ValueError, UnsupportedAlgorithm, x509.InvalidVersion):
        pass
    raise Refusal("that is no signed request for a key on the curve P-256")


def _admission(home: Home, name: str, key: keys.PublicKey, now: float) -> Admission:
    return Admission(
        name=name,
        fleet=home.settings.fleet,
        broker=home.settings.mqtt,
        clock=now,
        certificate=Authority(home.credentials).for_device(key, now),
        coordinator_certificate=home.credentials.certificate.read_text(),
    )
