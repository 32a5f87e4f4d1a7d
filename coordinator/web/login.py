"""Logging in and out."""

import logging
import threading
import time

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from coordinator.home.folder import Home
from coordinator.members.accounts import SESSION_SECONDS, Access
from coordinator.web.attempts import WINDOW_SECONDS, Attempts
from coordinator.web.rendering import render
from coordinator.web.visitors import OFF_SINCE_RESTORE, Fields, Poster, cookie_name

log = logging.getLogger(__name__)


def routes(home: Home) -> APIRouter:
    router, access, attempts = APIRouter(include_in_schema=False), Access(home.folder), Attempts()
    one_at_a_time = threading.Lock()  # each check of a password takes 32 MB

    @router.get("/login")
    def ask() -> Response:
        return _login_page()

    @router.post("/login")
    def log_in(request: Request, fields: Fields) -> Response:
        name, where = fields.get("name", "")[:100], request.client.host if request.client else ""
        with one_at_a_time:
            if (attempt := attempts.admit(where, name, time.monotonic())) is None:
                return _login_page(f"Too many tries. Wait {WINDOW_SECONDS // 60} minutes.", 429)
            if (session := access.log_in(name, fields.get("password", ""))) is None:
                log.warning("A wrong name or password came from %s.", where)
                if access.is_login_off(name, fields.get("password", "")):
                    return _login_page(f"That login {OFF_SINCE_RESTORE}", 401)
                return _login_page("The name or the password is wrong.", 401)
            attempts.forgive(attempt)
        response = RedirectResponse("/", 303)
        is_tls = request.url.scheme == "https"
        response.set_cookie(
            cookie_name(home), session, SESSION_SECONDS, secure=is_tls, httponly=True
        )
        return response

    @router.post("/logout")
    def log_out(request: Request, visitor: Poster) -> Response:
        access.log_out(request.cookies.get(cookie_name(home), ""))
        response = RedirectResponse("/login", 303)
        response.delete_cookie(cookie_name(home))
        return response

    return router


def _login_page(problem: str = "", status: int = 200) -> Response:
    return render("login.html", status, problem=problem)
