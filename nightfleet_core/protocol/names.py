"""The names that operators give to devices and jobs."""

import hashlib
import re
import unicodedata

from nightfleet_core.errors import Refusal

MAX_NAME_LENGTH = 64


def check_name(name: str, kind: str) -> str:
    """Any printable text will do. Returns it in the one form under which it is stored."""
    name = unicodedata.normalize("NFC", name)
    if not 0 < len(name) <= MAX_NAME_LENGTH or not name.isprintable() or name != name.strip():
        raise Refusal(
            f"{name[:80]!r} cannot name a {kind}. Use 1 to {MAX_NAME_LENGTH} printable "
            "characters, with no space at either end."
        )
    return name


def file_name_of(name: str) -> str:
    """The name itself where every file system takes it as it is, and else its hash."""
    if re.fullmatch(r"[a-z0-9][a-z0-9_-]*", name):
        return name
    return hashlib.sha256(name.encode()).hexdigest()[:20]
