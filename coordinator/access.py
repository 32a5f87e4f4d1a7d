"""Who may use the pages and the API: operators, their sessions, and tokens for programs.

No password, session or token is stored, only its hash.
"""

import hashlib
import secrets
import time
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from sqlite_utils import Database, Migrations

from coordinator import audit, passwords
from nightfleet_core.errors import Refusal
from nightfleet_core.protocol.names import check_name
from nightfleet_core.storage.database import open_database, transaction

Role = Literal["admin", "read-only"]
Kind = Literal["operator", "token"]

USUAL_ROLES: dict[Kind, Role] = {"operator": "admin", "token": "read-only"}
SESSION_SECONDS = 14 * 86_400
MAX_SESSIONS = 20  # of one operator; the oldest makes way

migrations = Migrations("access")


@migrations()
def create_access(db: Database) -> None:
    accounts = db.table("accounts").create(
        {"kind": str, "name": str, "role": str, "added_at": float, "hash": str}, pk=("kind", "name")
    )
    accounts.create_index(["hash"])
    db.table("sessions").create({"hash": str, "operator": str, "ends_at": float}, pk="hash")


@dataclass(frozen=True)
class Account:
    kind: Kind
    name: str
    role: Role
    added_at: float

    @property
    def is_admin(self) -> bool:
        return self.role == "admin"

    def __str__(self) -> str:
        """As the audit log names it."""
        return f"{self.name} ({self.kind})"


@dataclass(frozen=True)
class Access:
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
        self._add("operator", name, role, passwords.hash_password(password), replace)

    def add_token(self, name: str, role: Role | None, *, replace: bool = False) -> str:
        """Replacing a token keeps its role unless one is given."""
        token = f"nft_{secrets.token_urlsafe(32)}"
        self._add("token", name, role, _hash(token), replace)
        return token

    def remove(self, kind: Kind, name: str) -> None:
        with self._open() as db, transaction(db):
            _delete(db, kind, self.account(kind, name).name)
        audit.record(self.folder, f"removed {kind}", name)

    def log_in(self, name: str, password: str) -> str | None:
        """The secret of a new session, if the password is right."""
        name, secret, now = _normal(name), secrets.token_urlsafe(32), time.time()
        with self._open() as db:
            stored = _password_hash(db, name)
            if not passwords.matches(password, stored):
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
        with self._open() as db:
            db.execute("delete from sessions where hash = ?", [_hash(secret)])

    def by_session(self, secret: str) -> Account | None:
        source = (
            "join sessions on kind = 'operator' and name = operator "
            "where sessions.hash = ? and ends_at > ?"
        )
        return next(iter(self._select(source, _hash(secret), time.time())), None)

    def by_token(self, token: str) -> Account | None:
        return next(iter(self._select("where kind = 'token' and hash = ?", _hash(token))), None)

    def _add(self, kind: Kind, name: str, role: Role | None, hashed: str, replace: bool) -> None:
        name = check_name(name, "login" if kind == "operator" else kind)
        with self._open() as db, transaction(db):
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
            _delete(db, kind, name)
            row = [kind, name, role, time.time(), hashed]
            db.execute("insert into accounts values (?, ?, ?, ?, ?)", row)
        audit.record(self.folder, f"{'replaced' if existed else 'added'} {kind}", f"{name}, {role}")

    def _select(self, source: str, *values: object) -> list[Account]:
        with self._open() as db:
            query = f"select kind, name, role, added_at from accounts {source}"
            return [Account(*row) for row in db.execute(query, list(values))]

    @contextmanager
    def _open(self) -> Iterator[Database]:
        with open_database(self.folder / audit.ACCESS_FILE, migrations) as db:
            yield db


def _password_hash(db: Database, name: str) -> str | None:
    query = "select hash from accounts where kind = 'operator' and name = ?"
    return next((str(stored) for (stored,) in db.execute(query, [name]).fetchall()), None)


def _delete(db: Database, kind: Kind, name: str) -> None:
    if kind == "operator":
        db.execute("delete from sessions where operator = ?", [_normal(name)])
    db.execute("delete from accounts where kind = ? and name = ?", [kind, _normal(name)])


def _normal(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip()


def _hash(secret: str) -> str:
    """A quick hash will do: these secrets are 256 random bits."""
    return hashlib.sha256(secret.encode()).hexdigest()
