"""Who may use the pages and the API: operators, their sessions, and tokens for programs.

No password, session or token is stored, only its hash.
"""

import hashlib
import hmac
import secrets
import time
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from sqlite_utils import Database, Migrations

from coordinator.home import audit
from coordinator.members import removals
from coordinator.members.removals import MAX_WHO_LENGTH, Removal
from nightfleet_core.errors import Refusal
from nightfleet_core.protocol.names import check_name
from nightfleet_core.storage.database import open_database, transaction

Role = Literal["admin", "read-only"]
Kind = Literal["operator", "token"]

USUAL_ROLES: dict[Kind, Role] = {"operator": "admin", "token": "read-only"}
SESSION_SECONDS = 14 * 86_400
MAX_SESSIONS = 20  # of one operator; the oldest makes way

migrations = Migrations("access")

MIN_LENGTH, MAX_LENGTH = 12, 256

# 32 MiB and three passes. A hash names its own cost, so this can rise without a migration.
_COST = (2**15, 8, 3)


@migrations()
def create_access(db: Database) -> None:
    accounts = db.table("accounts").create(
        {"kind": str, "name": str, "role": str, "added_at": float, "hash": str}, pk=("kind", "name")
    )
    accounts.create_index(["hash"])
    db.table("sessions").create({"hash": str, "operator": str, "ends_at": float}, pk="hash")


@migrations()
def create_removals(db: Database) -> None:
    db.execute("alter table accounts add column is_confirmed integer not null default 1")
    listed = db.table("removals").create({"number": int, "secret": str, "record": str}, pk="number")
    listed.create_index(["secret"], unique=True)
    db.table("carriers").create({"address": str, "digest": str}, pk="address")  # of that list
    # The devices of the backup that was last restored, and what has been heard from them since
    db.table("witnesses").create(
        {"address": str, "spoke_at": float, "is_witness": bool, "is_removed": bool}, pk="address"
    )


@dataclass(frozen=True)
class Account:
    """An operator who may log in, or a token with which a program may use the API."""

    kind: Kind
    name: str
    role: Role
    added_at: float
    is_confirmed: bool  # else it is off since a restore

    @property
    def is_admin(self) -> bool:
        return self.role == "admin"

    def __str__(self) -> str:
        """As the audit log names it."""
        return f"{self.name} ({self.kind})"


@dataclass(frozen=True)
class Access:
    """The coordinator's accounts and login sessions, which have a database of their own."""

    folder: Path

    def accounts(self, kind: Kind) -> list[Account]:
        return self._select("where kind = ? order by name", kind)

    def account(self, kind: Kind, name: str) -> Account:
        for account in self._select("where kind = ? and name = ?", kind, _normal(name)):
            return account
        names = ", ".join(each.name for each in self.accounts(kind)) or "none"
        raise Refusal(f'There is no {kind} called "{name}". There are: {names}.')

    def add_operator(
        self, name: str, role: Role | None, password: str, *, replace: bool = False
    ) -> None:
        """Replacing an operator ends their sessions, and keeps their role unless one is given."""
        self._add("operator", name, role, hash_password(password), replace)

    def add_token(self, name: str, role: Role | None, *, replace: bool = False) -> str:
        """Replacing a token keeps its role unless one is given."""
        token = f"nft_{secrets.token_urlsafe(32)}"
        self._add("token", name, role, _hash(token), replace)
        return token

    def remove(self, kind: Kind, name: str) -> None:
        with self.opened() as db, transaction(db):
            _delete(db, kind, self.account(kind, name).name, is_replaced=False)
        audit.record(self.folder, f"removed {kind}", name)

    def unconfirmed(self, kind: Kind) -> list[str]:
        return [each.name for each in self.accounts(kind) if not each.is_confirmed]

    def confirm(self, kind: Kind, names: Sequence[str], who: str | None = None) -> None:
        with self.opened() as db, transaction(db):
            statement = "update accounts set is_confirmed = true where kind = ? and name = ?"
            db.conn.executemany(statement, ((kind, name) for name in names))
        audit.record_all(self.folder, f"confirmed {kind}", names, who)

    def log_in(self, name: str, password: str) -> str | None:
        """The secret of a new session, if the password is right."""
        name, secret, now = _normal(name), secrets.token_urlsafe(32), time.time()
        with self.opened() as db:
            stored = _password_hash(db, name)
            if not matches(password, stored):
                return None
            with transaction(db):
                if _password_hash(db, name) != stored:  # replaced during the slow check
                    return None
                session = [_hash(secret), name, now + SESSION_SECONDS]
                db.execute("insert into sessions values (?, ?, ?)", session)
                db.execute(
                    "delete from sessions where ends_at < ? or hash in (select hash from sessions "
                    "where operator = ? order by ends_at desc limit -1 offset ?)",
                    [now, name, MAX_SESSIONS],
                )
        return secret

    def log_out(self, secret: str) -> None:
        with self.opened() as db:
            db.execute("delete from sessions where hash = ?", [_hash(secret)])

    def by_session(self, secret: str) -> Account | None:
        source = (
            "join sessions on kind = 'operator' and name = operator "
            "where sessions.hash = ? and ends_at > ?"
        )
        return next(iter(self._select(source, _hash(secret), time.time())), None)

    def logged_in(self) -> dict[str, int]:
        """How many sessions each operator has."""
        with self.opened() as db:
            query = "select operator, count(*) from sessions where ends_at > ? group by 1"
            return dict(db.execute(query, [time.time()]).fetchall())

    def by_token(self, token: str) -> Account | None:
        source = "where kind = 'token' and hash = ? and is_confirmed"
        return next(iter(self._select(source, _hash(token))), None)

    def is_login_off(self, name: str, password: str) -> bool:
        """Whether the password is right, and its operator waits to be confirmed after a restore."""
        if not (off := self.unconfirmed("operator")):
            return False
        with self.opened() as db:
            stored = _stored_hash(db, "operator", _normal(name))
        return matches(password, stored) and _normal(name) in off

    def is_token_off(self, token: str) -> bool:
        """Whether this very token waits to be confirmed after a restore."""
        source = "where kind = 'token' and hash = ? and not is_confirmed"
        return bool(self._select(source, _hash(token)))

    def opened(self) -> Database:
        """Its database, which a `with` block closes."""
        return open_database(self.folder / audit.ACCESS_FILE, migrations)

    def _add(self, kind: Kind, name: str, role: Role | None, hashed: str, replace: bool) -> None:
        name = check_name(name, "login" if kind == "operator" else kind)
        with self.opened() as db, transaction(db):
            query = "select role from accounts where kind = ? and name = ?"
            existed = db.execute(query, [kind, name]).fetchone()
            if existed and not replace:
                raise Refusal(
                    f'The {kind} "{name}" exists already, and is unchanged. '
                    "Choose another name, or add --replace for a new secret."
                )
            # Or the reset of a mistyped or removed name would make an admin.
            if replace and not existed and role is None and USUAL_ROLES[kind] == "admin":
                raise Refusal(
                    f'There is no {kind} called "{name}" to replace, and none was added. '
                    "To add one, give its --role or leave out --replace."
                )
            role = role or (existed[0] if existed else USUAL_ROLES[kind])
            _delete(db, kind, name, is_replaced=True)
            row = [kind, name, role, time.time(), hashed]
            db.execute("insert into accounts values (?, ?, ?, ?, ?, true)", row)
        audit.record(self.folder, f"{'replaced' if existed else 'added'} {kind}", f"{name}, {role}")

    def _select(self, source: str, *values: object) -> list[Account]:
        with self.opened() as db:
            query = f"select kind, name, role, added_at, is_confirmed from accounts {source}"
            rows = db.execute(query, list(values))
            return [Account(kind, name, role, at, bool(on)) for kind, name, role, at, on in rows]


def removal_of(kind: Kind, name: str, hashed: str, is_replaced: bool, who: str) -> Removal:
    return Removal(
        kind=kind,
        secret=_hash(hashed),
        name=name,
        is_replaced=is_replaced,
        at=time.time(),
        who=who[:MAX_WHO_LENGTH],
    )


def drop_secret(db: Database, removal: Removal) -> None:
    """Delete the account that a restore brought back, unless it has a newer secret by now."""
    with transaction(db):
        hashed = _stored_hash(db, removal.kind, removal.name)
        if hashed is not None and _hash(hashed) == removal.secret:
            _drop(db, removal.kind, removal.name)


def _password_hash(db: Database, name: str) -> str | None:
    query = "select hash from accounts where kind = 'operator' and name = ? and is_confirmed"
    return next((str(stored) for (stored,) in db.execute(query, [name]).fetchall()), None)


def _stored_hash(db: Database, kind: str, name: str) -> str | None:
    rows = db.execute("select hash from accounts where kind = ? and name = ?", [kind, name])
    return next((str(stored) for (stored,) in rows.fetchall()), None)


def _delete(db: Database, kind: Kind, name: str, *, is_replaced: bool) -> None:
    if (hashed := _stored_hash(db, kind, name)) is not None:
        removals.add(db, removal_of(kind, name, hashed, is_replaced, audit.shell_user()))
        _drop(db, kind, name)


def _drop(db: Database, kind: str, name: str) -> None:
    if kind == "operator":
        db.execute("delete from sessions where operator = ?", [_normal(name)])
    db.execute("delete from accounts where kind = ? and name = ?", [kind, _normal(name)])


def _normal(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip()


def _hash(secret: str) -> str:
    """A quick hash will do: these secrets are 256 random bits."""
    return hashlib.sha256(secret.encode()).hexdigest()


def random_password() -> str:
    """99 bits that can be read off a screen and typed on a phone: no capitals, no look-alikes."""
    letters = "abcdefghjkmnpqrstuvwxyz23456789"
    return "-".join("".join(secrets.choice(letters) for _ in range(4)) for _ in range(5))


def hash_password(password: str) -> str:
    if not MIN_LENGTH <= len(password) <= MAX_LENGTH:
        raise Refusal(
            f"A password has {MIN_LENGTH} to {MAX_LENGTH} characters, and that one has "
            f"{len(password)}. Nothing changed."
        )
    salt = secrets.token_hex(16)
    return "$".join(["scrypt", *map(str, _COST), salt, _derive(password, salt, *_COST)])


def matches(password: str, stored: str | None) -> bool:
    """As slow without a stored hash as with one, so the time does not tell which names exist."""
    if stored is None:
        _derive(password, "no such operator", *_COST)
        return False
    _, *cost, salt, expected = stored.split("$")
    return hmac.compare_digest(_derive(password, salt, *map(int, cost)), expected)


def _derive(password: str, salt: str, n: int, r: int, p: int) -> str:
    # A phone and a terminal may spell the same accent differently.
    typed = unicodedata.normalize("NFKC", password).encode(errors="replace")
    return hashlib.scrypt(typed, salt=salt.encode(), n=n, r=r, p=p, maxmem=256 * n * r).hex()
