import shutil
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from coordinator.members import accounts
from coordinator.members.accounts import Access
from nightfleet.local_fleet import LocalFleet
from tests.dashboard.stage import staged
from tests.fleet.doors import add_villages

PASSWORD = "correct horse battery"
PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}
NAMES = ("<script>alert(1)</script>", "=1+1")


# They halve the cost of a tab and of loading a page.
_THRIFT = (
    *("--disable-gpu", "--disable-software-rasterizer"),
    "--disable-features=RenderDocument,SpareRendererForSitePerProcess,InitialWebUI,"
    "WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIReloadButton",
)

expect.set_options(timeout=90_000)


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with LocalFleet(tmp_path_factory.mktemp("dashboard")) as fleet:
        access = Access(fleet.coordinator.folder)
        for role in ("admin", "read-only"):
            access.add_operator(role, role, PASSWORD)
        add_villages(fleet, *NAMES)
        fleet.wait_until_connected()
        yield fleet


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        arguments = ["--no-proxy-server", *_THRIFT]
        yield playwright.chromium.launch(executable_path=chromium, args=arguments)


@contextmanager
def watched_page(browser, address, **options):
    """Fails its test on any dialog, error or request to another host."""
    wrongs = []
    with browser.new_context(base_url=address, **options) as context:
        context.set_default_timeout(90_000)
        page = context.new_page()
        page.on("dialog", wrongs.append)
        page.on("pageerror", wrongs.append)
        page.on(
            "request", lambda request: request.url.startswith(address) or wrongs.append(request)
        )
        yield page
    assert not wrongs


@pytest.fixture
def page(browser, fleet):
    with watched_page(browser, fleet.coordinator.settings.dashboard) as page:
        yield page


@pytest.fixture
def stage(tmp_path, monkeypatch):
    """The real pages over a fleet in memory, whose time passes only when a test lets it."""
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "toy")
    monkeypatch.setattr(accounts, "_COST", (16, 8, 1))
    with staged(tmp_path / "the hub") as stage:
        Access(stage.home.folder).add_operator("admin", "admin", PASSWORD)
        yield stage


@pytest.fixture
def phones(browser, stage):
    """Opens the stage's dashboard on another phone each time."""
    with ExitStack() as opened:

        def open_one(*, logged_in=True, **options):
            options = PHONE | {"locale": "en-GB", "timezone_id": "UTC"} | options
            address = stage.home.settings.dashboard
            page = opened.enter_context(watched_page(browser, address, **options))
            if logged_in:
                form = {"name": "admin", "password": PASSWORD}
                page.request.post("/login", form=form, max_redirects=0)
            return page

        yield open_one


@pytest.fixture
def phone(phones):
    return phones()
