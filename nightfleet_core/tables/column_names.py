"""Compares column names and cleans cells, whatever their case, accents and padding."""

import re
import unicodedata
from collections.abc import Mapping

# For each role that a column can have, its usual names as `key` gives them, best first.
Roles = Mapping[str, tuple[str, ...]]

BRACKETED = re.compile(r"[(\[（【][^(\[（【]*?[)\]）】]")
WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+")
UNSEEN = re.compile("\x1b\\[[0-9;]*m|[\x00-\x08\x0e-\x1b\x7f\u200b\u200e\u200f\ufeff\ud800-\udfff]")
MISSING = re.compile(
    r"|[-\u2013\u2014?]+|\.|n/?a|n\.a\.|nan|null|none|\\n|#[a-z/0]+[!?]|#n/a|#nv|无|未知", re.I
)


def names(spaced: str) -> tuple[str, ...]:
    return tuple(key(name) for name in spaced.split())


def plain(text: str) -> str:
    """Without accents, and with full-width letters and brackets as the usual ones."""
    return "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))


def words(name: str) -> list[str]:
    """`BRCWeek_no` has the words brc, week and no."""
    return [word.casefold() for word in WORD.findall(plain(name))]


def key(name: str) -> str:
    return "".join(words(name))


def bare(name: str) -> str:
    """A name without its unit or remark in brackets."""
    return BRACKETED.sub(" ", name)


def clean(cell: str) -> str:
    """The text that a person sees in a cell."""
    return " ".join(unicodedata.normalize("NFC", UNSEEN.sub("", cell)).split())


def is_missing(text: str) -> bool:
    return bool(MISSING.fullmatch(text))
