"""Which language and time zone a visitor wants, as their browser tells it."""

import re
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from urllib.parse import unquote
from zoneinfo import available_timezones

from fastapi import Request, Response

ENGLISH = "en"
LANGUAGES = {ENGLISH: "English", "zh": "中文"}
LANGUAGE_COOKIE = "nightfleet-language"  # set by the switch on each page
ZONE_COOKIE = "nightfleet-zone"  # set by live.js

_WISH = re.compile(r"([a-z]+)[\w-]*\s*(?:;\s*q=([01](?:\.[0-9]*)?))?")


@dataclass(frozen=True)
class Preferences:
    """How the current request's page is written."""

    language: str = ENGLISH
    zone: str | None = None  # else the coordinator's
    here: str = "/"  # where a switch of the language leads back to


_current: ContextVar[Preferences | None] = ContextVar("preferences", default=None)


def preferences() -> Preferences:
    return _current.get() or Preferences()


async def noting_preferences(
    request: Request, answer: Callable[[Request], Awaitable[Response]]
) -> Response:
    language = request.cookies.get(LANGUAGE_COOKIE, "")
    if language not in LANGUAGES:
        language = best_language(request.headers.get("Accept-Language", ""))
    zone = unquote(request.cookies.get(ZONE_COOKIE, ""))
    here = f"{request.url.path}?{request.url.query}".rstrip("?") if request.method == "GET" else "/"
    _current.set(Preferences(language, zone if zone in zones() else None, here))
    return await answer(request)


def best_language(accepted: str) -> str:
    """Of those that an Accept-Language header asks for."""
    wishes = [(name, float(weight or 1)) for name, weight in _WISH.findall(accepted[:500].lower())]
    ours = [wish for wish in wishes if wish[0] in LANGUAGES and wish[1]]
    return str(max(ours, key=lambda wish: wish[1])[0]) if ours else ENGLISH


@cache
def zones() -> frozenset[str]:
    return frozenset(available_timezones() - {"localtime", "Factory"})
