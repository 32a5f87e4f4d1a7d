"""What is around every page."""

from collections.abc import Iterable

from fastapi.responses import HTMLResponse

from coordinator.web.pages.parts import form, link, next_step
from coordinator.web.visitors import Visitor
from nightfleet_core.reports.html import as_document
from nightfleet_core.reports.markup import Markup, tag
from nightfleet_core.reports.palette import shapes

_PLACES = {"Overview": "/", "Devices": "/devices", "Audit": "/audit"}


def page(
    visitor: Visitor,
    place: str,
    title: str,
    *content: Markup | Iterable[Markup],
    refresh: int | None = None,
) -> HTMLResponse:
    """With `refresh`, it draws itself again every so many seconds."""
    places = (
        tag("a", name, href=path, aria_current="page" if name == place else None)
        for name, path in _PLACES.items()
    )
    leave = form(visitor, "/logout", "Log out")
    bar = tag("nav", tag("span", "nightfleet", class_="brand"), places, leave, aria_label="Main")
    skip = tag("a", "Skip to the content", href="#content", class_="skip")
    lost = tag(
        "p",
        "The coordinator does not answer, so this is out of date.",
        id="lost",
        class_="notice",
        role="alert",
        hidden="",
    )
    main = tag("main", tag("h1", title), *content, id="content", data_refresh=refresh)
    return _document(title, 200, skip, bar, shapes(), lost, main)


def login_page(problem: str = "", status: int = 200) -> HTMLResponse:
    def field(label: str, **attributes: str) -> Markup:
        return tag("label", label, tag("input", required="", **attributes))

    asking = tag(
        "form",
        field("Name", name="name", autocomplete="username", autocapitalize="none", autofocus=""),
        field("Password", name="password", type="password", autocomplete="current-password"),
        tag("button", "Log in"),
        method="post",
        action="/login",
    )
    warning = tag("p", problem, class_="notice", role="alert") if problem else ""
    hint = next_step(
        "For a new password, run this on the coordinator:",
        "nightfleet coordinator operator add admin --replace",
    )
    heading = tag("p", "nightfleet", class_="brand"), tag("h1", "Log in")
    return _document("Log in", status, tag("main", heading, warning, asking, hint, class_="login"))


def complaint(why: str, status: int) -> HTMLResponse:
    title = "No such page" if status == 404 else "That did not work"
    words = (
        tag("p", why, class_="notice", role="alert"),
        tag("p", link("Back to the overview", "/")),
    )
    return _document(title, status, tag("main", tag("h1", title), words, class_="login"))


def _document(title: str, status: int, *body: Markup) -> HTMLResponse:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", content="width=device-width, initial-scale=1", name="viewport"),
        tag("title", f"{title} · nightfleet"),
        tag("link", rel="icon", href="data:,"),
        tag("link", rel="stylesheet", href="/dashboard.css"),
        tag("script", src="/live.js", defer=""),
    )
    return HTMLResponse(as_document(tag("html", head, tag("body", *body), lang="en")), status)
