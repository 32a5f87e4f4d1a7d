"""The list of every key and secret that was taken out of force. It lies in access.db."""

from typing import Literal

from pydantic import Field
from sqlite_utils import Database

from nightfleet_core.protocol.names import MAX_NAME_LENGTH
from nightfleet_core.values import Value

MAX_WHO_LENGTH = 150


class Removal(Value):
    """The record that a device, an operator or a token was shut out.

    It names a key or a secret and not only a name, so it never hits the name's next holder.
    """

    kind: Literal["device", "operator", "token"]
    secret: str = Field(max_length=64)  # a key's address, or the SHA-256 of an account's hash
    name: str = Field(max_length=MAX_NAME_LENGTH)
    is_replaced: bool = False
    at: float
    who: str = Field(max_length=MAX_WHO_LENGTH)

    @property
    def action(self) -> str:
        """As the audit log has it."""
        if self.is_replaced:
            return f"replaced {self.kind}"
        return "revoked" if self.kind == "device" else f"removed {self.kind}"


def add(db: Database, removal: Removal) -> bool:
    """Whether it was new."""
    row = [removal.secret, removal.model_dump_json()]
    return db.execute("insert or ignore into removals values (null, ?, ?)", row).rowcount > 0


def secrets_in(db: Database) -> set[str]:
    return {secret for (secret,) in db.execute("select secret from removals")}
