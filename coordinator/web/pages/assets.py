"""The style, the script, and the switch of the language. They need no login."""

from importlib import resources

from fastapi import APIRouter, Response

from coordinator.web.language.preferences import LANGUAGE_COOKIE, LANGUAGES
from coordinator.web.rendering import go_to
from coordinator.web.visitors import own_page
from nightfleet_core.reports.html import base_style

router = APIRouter(include_in_schema=False)

_STATIC = resources.files("coordinator.web") / "static"


@router.get("/dashboard.css")
def style() -> Response:
    own = (_STATIC / "dashboard.css").read_text("utf-8")
    return Response(base_style() + own, media_type="text/css")


@router.get("/live.js")
def script() -> Response:
    return Response((_STATIC / "live.js").read_text("utf-8"), media_type="text/javascript")


@router.get("/language")
def switch_language(to: str, next: str = "/") -> Response:
    response = go_to(own_page(next))
    if to in LANGUAGES:
        response.set_cookie(LANGUAGE_COOKIE, to, 365 * 86_400, httponly=True)
    return response
