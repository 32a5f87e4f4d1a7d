import shutil

import pytest
from playwright.sync_api import sync_playwright

from coordinator.members.accounts import Access
from nightfleet.local_fleet import LocalFleet
from tests.fleet.doors import add_villages

PASSWORD = "correct horse battery"
NAMES = ("<script>alert(1)</script>", "=1+1")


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
        yield playwright.chromium.launch(executable_path=chromium, args=["--no-proxy-server"])


@pytest.fixture
def page(browser, fleet):
    """Fails its test on any dialog, error or request to another host."""
    address, wrongs = fleet.coordinator.settings.dashboard, []
    with browser.new_context(base_url=address) as context:
        page = context.new_page()
        page.on("dialog", wrongs.append)
        page.on("pageerror", wrongs.append)
        page.on(
            "request", lambda request: request.url.startswith(address) or wrongs.append(request)
        )
        yield page
    assert not wrongs
