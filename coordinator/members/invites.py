"""Invites. Each works so many times and expires, and only a hash of its token is stored."""

import hashlib
import hmac
import json
import secrets
import unicodedata
from collections.abc import Iterable
from datetime import datetime
from itertools import count as count_from

from coordinator.home.database import Store
from coordinator.home.folder import Home
from nightfleet_core.errors import Refusal
from nightfleet_core.protocol.enrolment import Invite
from nightfleet_core.protocol.names import check_name
from nightfleet_core.trust import keys
from nightfleet_core.values import Value

VALID_DAYS = 7
MAX_COUNT = 100_000


class OpenInvite(Value):
    """An invite that can still be used. Its token is not known here."""

    name: str
    expires_at: float
    uses_left: int
    is_batch: bool
    tags: tuple[str, ...]
    replaces: bool  # whether its newcomer ousts the device of that name


def invite(
    home: Home,
    name: str,
    now: float,
    *,
    count: int | None = None,
    days: float = VALID_DAYS,
    tags: Iterable[str] = (),
    replace: bool = False,
) -> Invite:
    """It takes the place of any earlier one for the name. With a count, devices are numbered.

    Only with `replace` may its newcomer take the name of a device that is in the fleet.
    """
    name, store = check_name(name, "device"), home.store()
    if count is not None:
        check_name(f"{name}-{MAX_COUNT}", "device")
        if replace:
            raise Refusal("A batch replaces no device. Leave out --replace or --count.")
    holder = address_in_force(store, name) if count is None else None
    if holder is not None and not replace:
        raise Refusal(
            f'A device called "{name}" is in the fleet, and no invite was made. Choose another '
            "name, or add --replace to let the newcomer take its place and revoke its key."
        )
    authority = keys.fingerprint(keys.load_certificate(home.credentials.authority))
    token = secrets.token_urlsafe(18)
    tags = json.dumps([check_name(tag, "tag") for tag in tags])
    row = [name, hash_of(token), now + days * 86_400, count or 1, count is not None, tags, holder]
    store.db.execute("insert or replace into invites values (?, ?, ?, ?, ?, ?, ?)", row)
    return Invite(name=name, coordinator=home.settings.http, token=token, authority=authority)


def redeem(store: Store, shown: Invite, now: float) -> tuple[str, list[str]]:
    """The name and tags of the device that it lets in. The caller holds the transaction."""
    row = store.db.execute(
        "select token_hash, expires_at, uses_left, is_batch, tags, replaces "
        "from invites where name = ?",
        [shown.name],
    ).fetchone()
    if row is None or not hmac.compare_digest(row[0], hash_of(shown.token)):
        raise Refusal(
            "this coordinator did not make that invite, or has since replaced or withdrawn it"
        )
    _, expires_at, uses_left, is_batch, tags, replaces = row
    if not uses_left:
        raise Refusal(f'the invite for "{shown.name}" has been used')
    if now > expires_at:
        moment = datetime.fromtimestamp(expires_at).astimezone()
        raise Refusal(f'the invite for "{shown.name}" expired on {moment:%d %B %Y at %H:%M (%z)}')
    if not is_batch and address_in_force(store, shown.name) not in (None, replaces):
        raise Refusal(f'"{shown.name}" is the name of a device that this invite may not replace')
    store.db.execute("update invites set uses_left = uses_left - 1 where name = ?", [shown.name])
    if not is_batch:
        return shown.name, json.loads(tags)
    query = "select device from keys union select name from invites where not is_batch"
    taken = {name for (name,) in store.db.execute(query)}
    numbered = (f"{shown.name}-{number}" for number in count_from(1))
    return next(name for name in numbered if name not in taken), json.loads(tags)


def open_invites(store: Store, now: float) -> list[OpenInvite]:
    """Those that expire last come first."""
    rows = store.db.query(
        "select name, expires_at, uses_left, is_batch, tags, replaces is not null as replaces "
        "from invites where uses_left and expires_at >= ? order by expires_at desc",
        [now],
    )
    return [OpenInvite(**row | {"tags": json.loads(row["tags"])}) for row in rows]


def is_open(store: Store, made: Invite, now: float) -> bool:
    """Whether this very invite can still be used, and not a later one for its name."""
    query = "select 1 from invites where token_hash = ? and uses_left and expires_at >= ?"
    return bool(store.db.execute(query, [hash_of(made.token), now]).fetchall())


def has_let_in(store: Store, name: str) -> bool:
    """Whether the device of that name came by the name's newest invite, and not an earlier one."""
    query = (
        "select 1 from invites join keys on invite = token_hash and device = name "
        "where name = ? and not revoked"
    )
    return bool(store.db.execute(query, [name]).fetchall())


def withdraw(store: Store, name: str) -> None:
    """Void an invite. A device of that name stays in the fleet."""
    statement = "delete from invites where name = ? and uses_left"
    if not store.db.execute(statement, [unicodedata.normalize("NFC", name)]).rowcount:
        raise Refusal(f'No invite for "{name}" is open. It has been used or withdrawn.')


def withdraw_those_of(store: Store, device: str) -> list[str]:
    """Withdraw the open batch invite that a device came by, since it still has it. Names it."""
    used = "uses_left and token_hash in (select invite from keys where device = ?)"
    names = store.db.execute(f"select name from invites where {used}", [device]).fetchall()
    store.db.execute(f"delete from invites where {used}", [device])
    return [name for (name,) in names]


def address_in_force(store: Store, device: str) -> str | None:
    query = "select address from keys where device = ? and not revoked"
    return next((str(address) for (address,) in store.db.execute(query, [device]).fetchall()), None)


def hash_of(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
