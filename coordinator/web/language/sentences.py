"""Translates finished English text: verdicts, refusals, and what devices give as their reasons.

Each sentence is matched against those of the catalogue, where {0} stands for a value. A translation
writes {0:t} for a value that is a phrase to translate too. What is not known stays English.
"""

import re
from functools import cache, lru_cache
from typing import NamedTuple

from coordinator.web.language.catalogues import catalogue_of, translated
from coordinator.web.language.preferences import ENGLISH, preferences

CONTEXT = "said"

_LONGEST = 400  # characters; it bounds the search for a match
_LOOSE_BELOW = 16  # fixed characters. So few may occur in any sentence, and prove little.
_VALUE = re.compile(r"\{([0-9])(:t)?\}")


class _Known(NamedTuple):
    pattern: re.Pattern[str]
    translation: str
    is_loose: bool


def said(text: str) -> str:
    """The text in the visitor's language."""
    if (language := preferences().language) == ENGLISH:
        return text
    parts = []
    for sentence in re.split(r"(?<=\.) ", text):
        bare = sentence.removesuffix(".")
        found = _sentence(bare, language)
        stop = translated(".") * (bare != sentence)
        parts.append(f"{sentence} " if found is None else found + stop)
    return "".join(parts).rstrip()


def _sentence(text: str, language: str) -> str | None:
    if found := _phrase(text, language):
        return found
    # Such as "east, west: did not answer"
    for colon in list(re.finditer(": ", text))[:3]:
        if found := _phrase(text[colon.end() :], language):
            return text[: colon.start()] + translated(": ") + found
    return None


@lru_cache(maxsize=4096)
def _phrase(text: str, language: str) -> str | None:
    for known in _known_in(language) if len(text) <= _LONGEST else ():
        if (match := known.pattern.fullmatch(text)) and (
            found := _filled(known, match.groups(), language)
        ):
            return found
    return None


def _filled(known: _Known, values: tuple[str, ...], language: str) -> str | None:
    words = {}
    for place in _VALUE.finditer(known.translation):
        value = values[int(place[1])]
        inner = _phrase(value.strip(), language) if place[2] else None
        if known.is_loose and inner is None and (place[2] or " " in value):
            return None
        words[place[0]] = inner or value
    return _VALUE.sub(lambda place: words[place[0]], known.translation)


@cache
def _known_in(language: str) -> list[_Known]:
    """Those with the most fixed text come first."""
    pairs = [
        (re.split(r"\{[0-9]\}", str(message.id)), str(message.string))
        for message in catalogue_of(language)
        if message.context == CONTEXT and message.string
    ]
    pairs.sort(key=lambda pair: -len("".join(pair[0])))
    return [
        _Known(
            re.compile("(.*?)".join(map(re.escape, fixed))),
            text,
            len("".join(fixed)) < _LOOSE_BELOW,
        )
        for fixed, text in pairs
    ]
