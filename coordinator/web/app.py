"""Puts the routes together."""

import sqlite3

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException

from coordinator.home.folder import Home
from coordinator.web import api, enrolment, login
from coordinator.web.gate import gate, is_from_this_machine
from coordinator.web.language.preferences import noting_preferences, preferences
from coordinator.web.metrics import measure
from coordinator.web.pages import assets, audit, devices, invites, job_form, jobs, overview
from coordinator.web.rendering import go_to, render
from coordinator.web.visitors import Bearer, Reader, visitor_of
from nightfleet_core.errors import Refusal
from nightfleet_core.values import Json
from nightfleet_core.version import VERSION

_LOCAL_NAMES = ("localhost", "127.0.0.1", "::1")


def make_app(home: Home) -> FastAPI:
    # Without its own description, which needs no login, and whose pages load from the internet.
    app = FastAPI(title="nightfleet", version=VERSION, openapi_url=None)
    app.state.home = home
    app.middleware("http")(noting_preferences)
    app.middleware("http")(gate)
    for kind in (HTTPException, RequestValidationError, Refusal, OSError, sqlite3.Error):
        app.add_exception_handler(kind, _refuse)

    @app.get("/healthz", tags=["for monitors"])
    def health() -> dict[str, str]:
        """It needs no login."""
        return {"status": "ok"}

    @app.get("/metrics", tags=["for monitors"], response_class=Response)
    def metrics(request: Request, bearer: Bearer) -> Response:
        """Prometheus text. On the coordinator's own machine it needs no login."""
        is_proxied = any(name in request.headers for name in ("forwarded", "x-forwarded-for"))
        if (
            is_proxied
            or not is_from_this_machine(request)
            or request.url.hostname not in _LOCAL_NAMES
        ):
            visitor_of(request, bearer)
        return Response(measure(home), media_type=CONTENT_TYPE_LATEST)

    @app.get("/openapi.json", include_in_schema=False)
    def describe(visitor: Reader) -> Json:
        return app.openapi()

    for router in (api.router, enrolment.routes(home), login.routes(home), invites.routes()):
        app.include_router(router)
    for page in (assets, audit, devices, job_form, jobs, overview):
        app.include_router(page.router)
    return app


def _refuse(request: Request, error: Exception) -> Response:
    status, why, headers = 400, str(error), None
    if isinstance(error, HTTPException):
        status, why, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, RequestValidationError):  # whose own words would repeat a secret
        why = "; ".join(f"{each['loc'][-1]}: {each['msg']}" for each in error.errors()[:5])
    elif not isinstance(error, Refusal):
        status, why = 503, f"The coordinator cannot use its disk: {error}"
    if "text/html" not in request.headers.get("Accept", "") or request.url.path.startswith("/api/"):
        return JSONResponse({"detail": why}, status, headers)
    if status == 401:
        return go_to("/login", next=preferences().here.removesuffix("/"))
    visitor = getattr(request.state, "visitor", None)
    return render("complaint.html", status, visitor=visitor, why=why, is_missing=status == 404)
