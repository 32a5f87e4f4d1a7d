"""The dashboard in a real browser, and the API and the webhook beside it."""

import json
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest
from playwright.sync_api import expect

from coordinator.watching.webhook import post_news
from nightfleet_core.errors import Refusal
from tests.dashboard.conftest import NAMES, PASSWORD
from tests.fleet.shell import ask, eventually, fetch, log_of, night_of, run


def log_in(page, name="admin", password=PASSWORD):
    """By keyboard alone."""
    page.goto("/")
    page.get_by_label("Name").focus()
    page.keyboard.type(name)
    page.keyboard.press("Tab")
    page.keyboard.type(password)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def test_a_login_needs_the_right_password_and_an_empty_page_says_what_comes_next(page, fleet):
    log_in(page, password="a wrong password")
    expect(page.get_by_role("alert")).to_contain_text("is wrong")
    log_in(page)
    expect(page.get_by_role("link", name="Add a job")).to_be_visible()

    page.get_by_role("button", name="Log out").click()
    page.goto("/devices")
    expect(page.get_by_role("heading")).to_have_text("Log in")
    files = [path for path in fleet.coordinator.folder.rglob("*") if path.is_file()]
    assert not any(PASSWORD.encode() in path.read_bytes() for path in files)


def test_enrolling_devices_leaves_no_python_warning_in_the_log(fleet):
    assert "joined the fleet" in log_of(fleet.coordinator)
    assert "Warning:" not in log_of(fleet.coordinator)


def test_a_night_is_followed_live_and_then_rolled_back(page, fleet):
    assert night_of(fleet).release == 1
    log_in(page)
    expect(page.locator(".job")).to_contain_text("2 of 2 devices took part")
    page.locator(".job").get_by_role("link", name="doors").click()
    page.get_by_role("button", name="Run a night now").click()
    page.evaluate("window.wasNotReloaded = true")
    expect(page.get_by_role("progressbar")).to_be_visible()
    expect(page.get_by_role("status")).to_contain_text("Release 2 is out")
    assert page.evaluate("window.wasNotReloaded")

    page.get_by_role("link", name="doors").click()
    page.get_by_text("Roll back", exact=True).click()
    page.get_by_role("button", name="Yes, roll back").click()
    expect(
        page.get_by_role("row").filter(has=page.get_by_text("withdrawn", exact=True))
    ).to_contain_text("run 2")
    eventually(
        lambda: all(h.store().serving()["doors"].release == 1 for h in fleet.agents.values())
    )
    page.get_by_role("link", name="Audit").click()
    expect(page.get_by_role("row").filter(has_text="rolled back")).to_contain_text(
        "admin (operator)"
    )


def test_names_stay_text_in_pages_and_downloads_and_a_phone_needs_no_sideways_scrolling(page):
    page.set_viewport_size({"width": 360, "height": 720})
    log_in(page, "read-only")
    for path in ("/", "/job?name=doors", "/night?number=1", "/audit", "/devices"):
        page.goto(path)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
        assert page.locator("main script, main form[method=post]").count() == 0
    with page.expect_download() as download:
        page.get_by_role("link", name="Download as CSV").click()
    assert "\n'=1+1,connected" in download.value.path().read_text()

    page.get_by_role("link", name=NAMES[0]).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(NAMES[0])


def test_every_route_but_a_few_needs_a_login_and_changes_need_an_admin(fleet):
    hub, address = ("--home", fleet.coordinator.folder), fleet.coordinator.settings.dashboard
    reader, admin = (
        {
            "Authorization": "Bearer "
            + run("coordinator", "token", "add", role, "--role", role, *hub).strip()
        }
        for role in ("read-only", "admin")
    )
    described = json.loads(fetch(f"{address}/openapi.json", **reader)[1])["paths"]
    gets = [path for path in described if path.startswith("/api") and "get" in described[path]]
    posts = [path for path in described if path.startswith("/api") and "post" in described[path]]
    gets += ["/", "/devices", "/device", "/job", "/night", "/audit", "/operators", "/openapi.json"]
    posts += ["/invite", "/revoke", "/confirm", "/run", "/withdraw", "/tag"]
    posts += [
        f"/job/{it}" for it in ("new", "edit", "remove", "pause", "resume", "cancel", "rollback")
    ]
    query = "?job=doors&number=1&name=doors"

    assert {fetch(address + path + query)[0] for path in gets} == {401}
    assert {fetch(address + path + query, **reader)[0] for path in gets if path != "/device"} == {
        200
    }
    forms = ("/job/new", "/job/edit", "/invite")
    assert {fetch(address + path + query, **reader)[0] for path in forms} == {403}
    assert {fetch(address + path + query, b"")[0] for path in posts} == {401}
    assert {fetch(address + path + query, b"", **reader)[0] for path in posts} == {403}
    assert fetch(f"{address}/api/invite?name=north", b"", **admin)[0] == 200
    assert fetch(f"{address}/api/invite?name=north", bytes(9000), **admin)[0] == 413
    assert "Turned away 127.0.0.1" in log_of(fleet.coordinator)

    run("coordinator", "token", "remove", "admin", *hub)
    assert fetch(f"{address}/api/status", **admin)[0] == 401


def test_the_same_port_speaks_tls_and_a_session_cannot_be_ridden_from_another_site(fleet):
    tls = ssl.create_default_context(cafile=fleet.coordinator.credentials.authority)
    with httpx.Client(
        base_url=f"https://{fleet.coordinator.settings.http}", verify=tls, trust_env=False
    ) as client:
        cookie = client.post("/login", data={"name": "admin", "password": PASSWORD}).headers[
            "set-cookie"
        ]
        assert ("Secure" in cookie, "HttpOnly" in cookie) == (True, True)
        assert client.get("/api/status").status_code == 200
        assert client.post("/revoke", data={"name": NAMES[1]}).status_code == 403
        assert client.post("/api/revoke", params={"name": NAMES[1]}).status_code == 403


def test_from_afar_only_health_goes_without_tls_metrics_need_a_token_and_guesses_are_limited(fleet):
    # A proxy on the coordinator's machine says where a request came from.
    afar = {"X-Forwarded-For": "192.0.2.1"}
    secure = afar | {"X-Forwarded-Proto": "https"}
    with httpx.Client(base_url=fleet.coordinator.settings.dashboard, trust_env=False) as client:
        assert [client.get(path, headers=afar).status_code for path in ("/healthz", "/login")] == [
            200,
            308,
        ]
        assert client.get("/metrics", headers=secure).status_code == 401
        guess = {"name": "admin", "password": "x"}
        tries = [client.post("/login", data=guess, headers=secure).status_code for _ in range(11)]
    assert tries == [*[401] * 10, 429]


def test_the_webhook_hears_of_each_concern_once_and_again_if_it_was_down(fleet):
    heard, statuses = [], [200, 500, 200, 200]

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            heard.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(statuses.pop(0))
            self.end_headers()

    hub = fleet.coordinator
    fleet.stop_agent(NAMES[1])
    night_of(fleet, "strict", quorum=1, deadline_seconds=1)
    fleet.stop_coordinator()
    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        assert ask(
            "coordinator",
            "webhook",
            f"http://127.0.0.1:{server.server_port}/secret",
            "--home",
            hub.folder,
        )["on"]
        with pytest.raises(Refusal, match="did not take") as refused:
            post_news(hub, time.time())
        for hours in (0, 0, 7, 7):
            post_news(hub, time.time() + 3600 * hours)
        server.shutdown()

    assert [[each["kind"] for each in post["concerns"]] for post in heard[2:]] == [
        ["failed", "stale"],
        ["silent"],
    ]
    assert "<script>" not in heard[2]["text"]
    assert "secret" not in str(refused.value)
