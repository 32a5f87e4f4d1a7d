"""Logging in and out."""

import logging
import threading
import time
import unicodedata

from fastapi import APIRouter, Request, Response

from coordinator.home import audit
from coordinator.home.folder import Home
from coordinator.members.accounts import SESSION_SECONDS, Access
from coordinator.web.attempts import WINDOW_SECONDS, Attempts
from coordinator.web.language.catalogues import _
from coordinator.web.language.sentences import said
from coordinator.web.rendering import go_to, render
from coordinator.web.visitors import OFF_SINCE_RESTORE, Fields, Poster, cookie_name, own_page

log = logging.getLogger(__name__)


def routes(home: Home) -> APIRouter:
    router, access, attempts = APIRouter(include_in_schema=False), Access(home.folder), Attempts()
    one_at_a_time = threading.Lock()  # each check of a password takes 32 MB

    @router.get("/login")
    def ask(next: str = "/") -> Response:
        return _login_page({"next": next})

    @router.post("/login")
    def log_in(request: Request, fields: Fields) -> Response:
        # As accounts spell it, or a space after a name would buy ten more tries.
        name = unicodedata.normalize("NFC", fields.get("name", "")).strip()[:100]
        password, where = fields.get("password", ""), request.client.host if request.client else ""
        with one_at_a_time:
            if (attempt := attempts.admit(where, name, time.monotonic())) is None:
                why = _("Too many tries. Wait %(count)d minutes.", count=WINDOW_SECONDS // 60)
                return _login_page(fields, why, 429)
            if (session := access.log_in(name, password)) is None:
                log.warning("A wrong name or password came from %s.", where)
                if access.is_login_off(name, password):
                    return _login_page(fields, said(f"That login {OFF_SINCE_RESTORE}"), 401)
                # What is no operator's name may be a password, typed into the wrong field.
                is_known = any(each.name == name for each in access.accounts("operator"))
                who = f"{name} (operator)" if is_known else "?"
                audit.record(home.folder, audit.WRONG_PASSWORD, where, who)
                return _login_page(fields, _("The name or the password is wrong."), 401)
            attempts.forgive(attempt)
        audit.record(home.folder, "logged in", where, f"{name} (operator)")
        response = go_to(own_page(fields.get("next", "/")))
        is_tls = request.url.scheme == "https"
        response.set_cookie(
            cookie_name(home), session, SESSION_SECONDS, secure=is_tls, httponly=True
        )
        return response

    @router.post("/logout")
    def log_out(request: Request, visitor: Poster) -> Response:
        access.log_out(request.cookies.get(cookie_name(home), ""))
        where = request.client.host if request.client else ""
        audit.record(home.folder, "logged out", where, str(visitor.account))
        response = go_to("/login")
        response.delete_cookie(cookie_name(home))
        return response

    return router


def _login_page(fields: dict[str, str], problem: str = "", status: int = 200) -> Response:
    next_page = own_page(fields.get("next", "/"))
    return render("login.html", status, visitor=None, problem=problem, next=next_page)
