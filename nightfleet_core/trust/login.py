"""A user name and password for an operator's own broker."""

import json
from pathlib import Path
from typing import NamedTuple

from nightfleet_core.errors import Refusal
from nightfleet_core.storage.blobs import write_atomically


class Login(NamedTuple):
    """The user name and password for an operator's own broker."""

    user: str
    password: str

    def __repr__(self) -> str:
        return f"Login({self.user!r})"

    def save(self, path: Path) -> None:
        write_atomically(path, json.dumps(self._asdict()).encode() + b"\n")

    @classmethod
    def load(cls, path: Path) -> "Login | None":
        if not path.exists():
            return None
        try:
            fields = json.loads(path.read_bytes())
            return cls(str(fields["user"]), str(fields["password"]))
        except (ValueError, LookupError, TypeError) as error:
            raise Refusal(f'{path} must hold {{"user": "...", "password": "..."}}.') from error
