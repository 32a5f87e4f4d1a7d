"""From an empty fleet to a first release on a phone, with real processes and a real broker."""

import shlex

import pytest
from playwright.sync_api import expect

from nightfleet.local_fleet import NIGHTFLEET, free_ports
from nightfleet_core.processes import start_child, stop_children
from tests.dashboard.conftest import PHONE, watched_page
from tests.dashboard.test_managing import log_in, press
from tests.fleet.doors import DAY_AFTER, household, write_doors
from tests.fleet.shell import ask, eventually, run


@pytest.mark.slow
def test_after_init_and_run_a_phone_is_enough_for_a_job_and_a_first_release(browser, tmp_path):
    hub, (mqtt, http), children = tmp_path / "hub", free_ports(2), []
    told = run("coordinator", "init", "--home", hub, "--mqtt-port", mqtt, "--http-port", http)
    password = told.split()[-1]
    assert password == password.lower(), "a phone's keyboard starts without capitals"
    # As from another machine: under TLS, past the browser's warning of the fleet's own authority
    options = PHONE | {"ignore_https_errors": True, "timezone_id": "Asia/Shanghai"}
    try:
        log = tmp_path / "hub.txt"
        children.append(start_child([*NIGHTFLEET, "coordinator", "run", "--home", hub], log))
        eventually(lambda: "Dashboard:" in log.read_text())
        with watched_page(browser, f"https://127.0.0.1:{http}", **options) as phone:
            phone.goto("/")
            log_in(phone, "admin", password)
            phone.get_by_role("link", name="Invite a device").tap()
            phone.get_by_label("Name").fill("east")
            press(phone, "Make the invite")

            # On the device, the commands that the page shows
            home = ("--home", tmp_path / "east")
            blanks = {"TASK": "travel", "FILE": write_doors(tmp_path / "doors.csv", "east")}
            join, ingest, start = (
                [blanks.get(word, word) for word in shlex.split(line)[1:]]
                for line in phone.locator("code").all_text_contents()
            )
            run(*join, *home)
            expect(phone.get_by_role("status")).to_have_text("east has joined.")
            run(*ingest, *home)
            command = [*NIGHTFLEET, *start, *home, "--api-port", "0"]
            children.append(start_child(command, tmp_path / "east.txt"))

            phone.get_by_role("link", name="Overview").tap()
            expect(phone.locator(".steps .done")).to_have_count(2)
            phone.get_by_role("link", name="Add a job").tap()
            phone.get_by_label("Name").fill("mornings")
            press(phone, "Save the job")
            expect(phone.locator(".sentence")).to_contain_text(
                "Every night at 02:00, Asia/Shanghai"
            )
            press(phone, "Run a night now")
            expect(phone.get_by_role("status")).to_contain_text("is out", timeout=300_000)
            phone.get_by_role("link", name="Overview").tap()
            expect(phone.locator(".job")).to_contain_text("Release 1 is served now. 1 of 1 device")

        question = ("--household", household("east", 0), "--date", DAY_AFTER)
        assert ask("agent", "predict", "travel", *question, *home)["release"] == 1
        assert ask("coordinator", "status", "--home", hub)["jobs"][0]["next_night"]
    finally:
        stop_children(children)
