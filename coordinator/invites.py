"""Invites. Each works once and expires, and only a hash of its token is stored."""

import hashlib
import hmac
import secrets
from datetime import datetime

from coordinator.home import Settings
from coordinator.store import Store
from nightfleet_core.errors import Refusal
from nightfleet_core.protocol.enrolment import Invite
from nightfleet_core.protocol.names import check_name
from nightfleet_core.storage.database import transaction

VALID_DAYS = 7


def invite(store: Store, settings: Settings, name: str, now: float) -> Invite:
    """A new invite takes the place of any earlier one for that name."""
    made = Invite(
        name=check_name(name, "device"), coordinator=settings.http, token=secrets.token_urlsafe(18)
    )
    store.db.execute(
        "insert or replace into invites values (?, ?, ?, false)",
        [made.name, _hash(made.token), now + VALID_DAYS * 86_400],
    )
    return made


def redeem(store: Store, shown: Invite, now: float) -> None:
    with transaction(store.db):
        row = store.db.execute(
            "select token_hash, expires_at, used from invites where name = ?", [shown.name]
        ).fetchone()
        if row is None or not hmac.compare_digest(row[0], _hash(shown.token)):
            raise Refusal("this coordinator did not make that invite, or has since replaced it")
        if row[2]:
            raise Refusal(f'the invite for "{shown.name}" has been used')
        if now > row[1]:
            moment = datetime.fromtimestamp(row[1]).astimezone()
            raise Refusal(
                f'the invite for "{shown.name}" expired on {moment:%d %B %Y at %H:%M (%z)}'
            )
        store.db.execute("update invites set used = true where name = ?", [shown.name])
        store.add_device(shown.name)


def _hash(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
