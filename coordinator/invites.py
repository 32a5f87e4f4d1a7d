"""Invites. Each works so many times and expires, and only a hash of its token is stored."""

import hashlib
import hmac
import json
import secrets
from collections.abc import Iterable
from datetime import datetime
from itertools import count as count_from

from coordinator.home import Home
from coordinator.store import Store
from nightfleet_core.errors import Refusal
from nightfleet_core.protocol.enrolment import Invite
from nightfleet_core.protocol.names import check_name
from nightfleet_core.storage.lock import is_running
from nightfleet_core.trust import keys

VALID_DAYS = 7
MAX_COUNT = 100_000


def invite(
    home: Home,
    name: str,
    now: float,
    *,
    count: int | None = None,
    days: float = VALID_DAYS,
    tags: Iterable[str] = (),
) -> Invite:
    """It takes the place of any earlier one for the name. With a count, devices are numbered."""
    name, store = check_name(name, "device"), home.store()
    if count is not None:
        check_name(f"{name}-{MAX_COUNT}", "device")
    elif is_running(home.folder) and any(d.name == name and d.connected for d in store.devices()):
        raise Refusal(
            f'A device called "{name}" is connected. Choose another name; to replace that '
            "device, stop its agent first."
        )
    authority = keys.fingerprint(keys.load_certificate(home.credentials.authority))
    token = secrets.token_urlsafe(18)
    tags = json.dumps([check_name(tag, "tag") for tag in tags])
    row = [name, _hash(token), now + days * 86_400, count or 1, count is not None, tags]
    store.db.execute("insert or replace into invites values (?, ?, ?, ?, ?, ?)", row)
    return Invite(name=name, coordinator=home.settings.http, token=token, authority=authority)


def redeem(store: Store, shown: Invite, now: float) -> tuple[str, list[str]]:
    """The name and tags of the device that it lets in. The caller holds the transaction."""
    row = store.db.execute(
        "select token_hash, expires_at, uses_left, is_batch, tags from invites where name = ?",
        [shown.name],
    ).fetchone()
    if row is None or not hmac.compare_digest(row[0], _hash(shown.token)):
        raise Refusal("this coordinator did not make that invite, or has since replaced it")
    _, expires_at, uses_left, is_batch, tags = row
    if not uses_left:
        raise Refusal(f'the invite for "{shown.name}" has been used')
    if now > expires_at:
        moment = datetime.fromtimestamp(expires_at).astimezone()
        raise Refusal(f'the invite for "{shown.name}" expired on {moment:%d %B %Y at %H:%M (%z)}')
    store.db.execute("update invites set uses_left = uses_left - 1 where name = ?", [shown.name])
    if not is_batch:
        return shown.name, json.loads(tags)
    taken = {name for (name,) in store.db.execute("select device from keys")}
    numbered = (f"{shown.name}-{number}" for number in count_from(1))
    return next(name for name in numbered if name not in taken), json.loads(tags)


def _hash(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
