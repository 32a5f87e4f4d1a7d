"""Who is asking: an operator with a session, or a program with a token."""

import hashlib
import hmac
import logging
import re
import time
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from coordinator.actions import Actions
from coordinator.home.folder import Home
from coordinator.members.accounts import Access, Account
from nightfleet_core.errors import Refusal
from nightfleet_core.protocol.pace import Allowance

log = logging.getLogger(__name__)

OFF_SINCE_RESTORE = (
    "is off since a restore. On the coordinator, run: nightfleet coordinator confirm"
)

_OUT_OF_DATE = "That form is out of date. Load its page again."
_complaints = Allowance(rate=1, burst_seconds=20)
_scheme = HTTPBearer(auto_error=False, description="From `nightfleet coordinator token add`.")

Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(_scheme)]


@dataclass(frozen=True)
class Visitor:
    """The operator or program that makes a request, once its session or token is checked."""

    home: Home
    account: Account
    form_token: str | None  # that a session's forms must bear, so no other site can post them

    @property
    def actions(self) -> Actions:
        return Actions(self.home, str(self.account))


def home_of(request: Request) -> Home:
    home: Home = request.app.state.home
    return home


def cookie_name(home: Home) -> str:
    return f"nightfleet-{home.settings.fleet}"  # cookies know no ports, and fleets may share a host


async def fields_of(request: Request) -> dict[str, str]:
    return dict(parse_qsl((await request.body()).decode(errors="replace")))


Fields = Annotated[dict[str, str], Depends(fields_of)]


def number_in(fields: dict[str, str], name: str) -> int:
    if not re.fullmatch("[0-9]{1,15}", text := fields.get(name, "")):
        raise Refusal(_OUT_OF_DATE)
    return int(text)


def own_page(address: str) -> str:
    """The address if it is on this site, and else the overview. A browser reads /\\ as //."""
    return address if re.fullmatch(r"/(?![/\\])[!-~]{0,2000}", address) else "/"


def visitor_of(request: Request, bearer: Bearer) -> Visitor:
    home = home_of(request)
    access, session = Access(home.folder), request.cookies.get(cookie_name(home))
    if bearer is not None and (account := access.by_token(bearer.credentials)):
        return Visitor(home, account, None)
    if session is not None and (account := access.by_session(session)):
        visitor = Visitor(home, account, hashlib.sha256(f"form {session}".encode()).hexdigest())
        request.state.visitor = visitor  # so that the page of a refusal has its menu
        return visitor
    why = "Log in, or give a token: nightfleet coordinator token add NAME"
    if bearer is not None:
        why = "That token is wrong or removed. Make one: nightfleet coordinator token add NAME"
        if access.is_token_off(bearer.credentials):
            why = f"That token {OFF_SINCE_RESTORE}"
    raise turned_away(request, 401, why)


Reader = Annotated[Visitor, Depends(visitor_of)]


def poster_of(request: Request, visitor: Reader, fields: Fields) -> Visitor:
    expected = visitor.form_token
    if expected and not hmac.compare_digest(expected.encode(), fields.get("form", "").encode()):
        raise turned_away(request, 403, _OUT_OF_DATE)
    return visitor


Poster = Annotated[Visitor, Depends(poster_of)]


def editor_of(request: Request, visitor: Reader) -> Visitor:
    if not visitor.account.is_admin:
        raise turned_away(request, 403, f"{visitor.account.name} may only read.")
    return visitor


Editor = Annotated[Visitor, Depends(editor_of)]  # an admin who opens a form


def admin_of(request: Request, visitor: Poster) -> Visitor:
    return editor_of(request, visitor)


Admin = Annotated[Visitor, Depends(admin_of)]  # and one who sends it


def turned_away(request: Request, status: int, why: str) -> HTTPException:
    if _complaints.take(time.monotonic()):
        where = request.client and request.client.host
        log.warning("Turned away %s at %s: %s", where, request.url.path[:100], why)
    return HTTPException(status, why, {"WWW-Authenticate": "Bearer"} if status == 401 else None)
