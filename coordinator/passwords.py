"""Passwords, of which only a salted scrypt hash is stored."""

import hashlib
import hmac
import secrets
import unicodedata

from nightfleet_core.errors import Refusal

MIN_LENGTH, MAX_LENGTH = 12, 256

# 32 MiB and three passes. A hash names its own cost, so this can rise without a migration.
_COST = (2**15, 8, 3)


def random_password() -> str:
    return secrets.token_urlsafe(15)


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
