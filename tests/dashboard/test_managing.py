"""Jobs, devices, invites and logins, managed from a phone."""

import csv
from datetime import time as clock

import httpx
import hypothesis
import pytest
from hypothesis import strategies as st
from playwright.sync_api import expect

from coordinator.actions import Actions
from coordinator.home import audit
from coordinator.home.folder import Home
from coordinator.home.settings import new_settings
from coordinator.jobs import jobs
from coordinator.members.accounts import Access
from coordinator.web.attempts import Attempts
from coordinator.web.pages.tag_lists import read_tags, write_tags
from coordinator.web.server import serving_http
from coordinator.web.visitors import own_page
from nightfleet.local_fleet import LOOPBACK, free_ports
from nightfleet_core.errors import Refusal
from tests.dashboard.conftest import PASSWORD
from tests.dashboard.stage import job_of


@pytest.fixture(scope="module")
def admin(tmp_path_factory):
    """A client that sends what no browser's form would let through."""
    settings = new_settings(None, LOOPBACK, *free_ports(2), "auto")
    home = Home.create(tmp_path_factory.mktemp("forms") / "hub", settings)
    headers = {"Authorization": f"Bearer {Access(home.folder).add_token('admin', 'admin')}"}
    with (
        serving_http(home),
        httpx.Client(base_url=settings.dashboard, headers=headers, trust_env=False) as client,
    ):
        yield client


def press(page, name):
    with page.expect_navigation():
        page.get_by_role("button", name=name).tap()


def confirm(page, label, yes):
    page.locator("summary", has_text=label).tap()
    press(page, yes)


def invite(page, name, tags=""):
    page.goto("/invite")
    page.get_by_label("Name").fill(name)
    page.get_by_label("Tags").fill(tags)
    press(page, "Make the invite")
    return shown_invite(page)


def shown_invite(page):
    return page.locator("code", has_text="agent join").inner_text().split()[-1]


def log_in(page, name, password=PASSWORD):
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(password)
    press(page, "Log in")


def test_a_job_is_added_moved_to_another_hour_and_removed(stage, phones):
    phone = phones(timezone_id="Asia/Shanghai")
    phone.goto("/")
    phone.get_by_role("link", name="Add a job").tap()
    expect(phone.get_by_label("Time zone")).to_have_value("Asia/Shanghai")
    phone.get_by_label("Name").fill("早高峰")
    phone.get_by_label("Country").select_option("CN")
    phone.get_by_label("Tags").fill("pilot，north")
    phone.get_by_text("More settings").tap()
    for wrong, why in (("history_days=99", "56"), ("network=os:getcwd", "a file or code")):
        phone.get_by_label("The task's settings").fill(wrong)
        press(phone, "Save the job")
        expect(phone.get_by_role("alert")).to_contain_text(why)
    phone.get_by_label("The task's settings").fill("history_days=7\nslot_edges=6,9:30")
    press(phone, "Save the job")

    expect(phone.locator("main .notice").first).to_contain_text("No device has the job's tags yet")
    added = stage.store.job("早高峰")
    given = {"history_days": 7, "slot_edges": "6,9:30", "country": "CN"}
    typed = jobs.make_job(
        "早高峰",
        "travel",
        None,
        given | {"timezone": "Asia/Shanghai"},
        None,
        timezone="Asia/Shanghai",
        tags=["pilot", "north"],
        compress=True,
    )
    assert added.with_(scheduled_since=0) == typed

    phone.get_by_role("link", name="Edit the job").tap()
    phone.get_by_label("Starts every night at").fill("03:30")
    press(phone, "Save the job")
    moved = stage.store.job("早高峰")
    assert moved.with_(scheduled_since=0) == typed.with_(at=clock(3, 30))
    assert moved.scheduled_since > added.scheduled_since

    confirm(phone, "Remove the job", "Yes, remove it")
    assert not stage.store.jobs()
    acts = [(each.who, each.action) for each in audit.entries(stage.home.folder, 3)]
    assert acts == [("admin (operator)", f"{it} job") for it in ("removed", "edited", "added")]


@pytest.mark.parametrize(
    ("field", "value", "why"),
    [
        ("rounds", "many", "not a number: many"),
        ("rounds", "2.5", "out of range"),
        ("quorum", "nan", "not a number"),
        ("at", "25:00", "HH:MM"),
        ("timezone", "Mars/Olympus", "no time zone"),
        ("task", "knitting", "knitting"),
        ("settings", "size", "has no ="),
        ("name", " ", "cannot name a job"),
    ],
)
def test_a_wrong_field_of_a_job_is_refused_with_its_cause(admin, field, value, why):
    good = {"name": "a", "task": "travel", "at": "02:00", "timezone": "UTC"}
    response = admin.post("/job/new", data=good | {field: value})
    assert response.status_code == 400
    assert why in response.text.partition('role="alert">')[2].partition("</p>")[0]
    assert admin.get("/api/jobs").json() == []


@pytest.mark.parametrize(
    ("task", "line", "is_taken"),
    [
        ("series", "network=package.module:0", False),
        ("vision", "backbone=.", False),
        ("series", "ranges=temperature:-20:50,flow:0:.5", True),
    ],
)
def test_no_file_or_module_is_named_in_the_form_and_a_range_is(admin, task, line, is_taken):
    fields = {"name": "b", "task": task, "at": "02:00", "timezone": "UTC", "settings": line}
    response = admin.post("/job/new", data=fields)
    admin.post("/job/remove", data={"job": "b"})
    assert (response.status_code == 303) == is_taken
    assert ("may name a file or code" in response.text) != is_taken


def test_a_replacement_has_not_joined_just_because_the_old_device_is_there(stage):
    token = Access(stage.home.folder).add_token("script", "admin")
    headers, actions = {"Authorization": f"Bearer {token}"}, Actions(stage.home)

    def page():
        address = f"{stage.home.settings.dashboard}/invite?name=gate"
        return httpx.get(address, headers=headers, trust_env=False).text

    stage.join(actions.invite("gate"))
    assert "has joined" in page()
    actions.invite("gate", days=-1, replace=True)
    assert "no longer open" in page()
    actions.withdraw("gate")
    assert "no longer open" in page()


@pytest.mark.slow
def test_an_edit_keeps_what_the_form_lacks_and_never_silently_starts_afresh(stage, phone):
    job = job_of(quorum=0.28, seed=7, tuning={"rate": 0.1}, fleet_only=True)
    stage.run_night(job)
    phone.goto("/job/edit?name=toys")
    press(phone, "Save the job")
    assert stage.store.job("toys") == job

    phone.goto("/job/edit?name=toys")
    stage.store.save([job := job.with_(rounds=9)])
    press(phone, "Save the job")
    expect(phone.get_by_role("alert")).to_contain_text("changed meanwhile")

    phone.get_by_label("Method").select_option("fedprox")
    press(phone, "Save the job")
    assert stage.store.job("toys") == job
    phone.get_by_label("Start afresh").check()
    press(phone, "Save the job")
    assert (stage.store.job("toys").method, stage.store.job("toys").rounds) == ("fedprox", 9)


@pytest.mark.slow
def test_an_invite_outlasts_a_reload_and_is_listed_until_it_is_withdrawn(stage, phone):
    copied = invite(phone, "gate")
    phone.context.grant_permissions(["clipboard-read", "clipboard-write"])
    phone.get_by_role("button", name="Copy").first.tap()
    expect(phone.get_by_role("button", name="Copied")).to_be_visible()
    assert phone.evaluate("navigator.clipboard.readText()") == f"nightfleet agent join {copied}"
    phone.reload()
    assert shown_invite(phone) == copied == invite(phone, "gate")
    stage.join(copied)
    phone.reload()
    expect(phone.get_by_role("status")).to_have_text("gate has joined.")

    unwanted = Actions(stage.home).invite("gate", replace=True)
    phone.goto("/devices")
    expect(phone.locator("td[data-label=For]")).to_have_text(["gate (a replacement)"])
    confirm(phone, "Withdraw", "Yes, withdraw it")
    expect(phone.get_by_text("Open invites")).to_have_count(0)
    with pytest.raises(Refusal, match="withdrawn"):
        stage.join(unwanted)
    assert stage.store.device("gate")


@pytest.mark.slow
def test_a_revoked_device_that_is_invited_again_keeps_its_tags(stage, phone):
    phone.goto("/device?name=east")
    phone.get_by_label("Tags").fill("pilot, coast")
    press(phone, "Save the tags")
    confirm(phone, "Revoke", "Yes, revoke it")
    expect(phone.locator("td[data-label=Device]")).to_have_text(["north", "west"])

    again = invite(phone, "east")
    expect(phone.locator(".tag")).to_have_text(["coast", "pilot"])
    stage.join(again)
    assert stage.store.device("east").tags == ("coast", "pilot")


@pytest.mark.slow
def test_of_a_new_or_a_replaced_device_nothing_is_claimed(stage, phone):
    stage.run_night(job_of())
    stage.join(Actions(stage.home).invite("gate"))
    phone.goto("/device?name=east")
    expect(phone.get_by_text("100 rows")).to_be_visible()
    confirm(phone, "Replace", "Yes, replace it")
    stage.join(shown_invite(phone))
    stage.kill_agent("east")
    stage.run_night(job_of())  # at whose end the coordinator writes all that it knows of devices

    for name in ("gate", "east"):
        phone.goto(f"/device?name={name}")
        words = phone.locator("main").inner_text()
        assert "It has not reported yet" in words
        assert not [it for it in ("no records", "100 rows", "simulated", "kB") if it in words]

    stage.start_agent("east")
    stage.wait(seconds=2)
    phone.reload()
    expect(phone.get_by_text("100 rows")).to_be_visible()


@pytest.mark.slow
def test_devices_are_in_natural_order_and_a_filter_holds_for_the_csv_too(stage, phone):
    for number in (10, 2, 1):
        stage.store.add_device(f"gate-{number}")
        stage.store.set_tags(f"gate-{number}", ["pilot", "a,b"][: number % 3])
    phone.goto("/devices")
    names = phone.locator("td[data-label=Device]")
    expect(names).to_have_text(["east", "gate-1", "gate-2", "gate-10", "north", "west"])

    stage.store.set_tags("east", ["pilot"])
    phone.get_by_label("Tag", exact=True).select_option("pilot")
    phone.get_by_label("State").select_option("never ran")
    press(phone, "Find")
    expect(names).to_have_text(["gate-1", "gate-2", "gate-10"])
    with phone.expect_download() as download:
        phone.get_by_role("link", name="Download as CSV").tap()
    rows = csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
    assert [(row["name"], row["tags"]) for row in rows] == [
        ("gate-1", "pilot"),
        ("gate-2", '"a,b", pilot'),
        ("gate-10", "pilot"),
    ]


def test_ten_wrong_passwords_lock_out_one_name_and_a_login_leads_back_and_is_on_record(
    stage, phones
):
    Access(stage.home.folder).add_operator("Émile", "read-only", PASSWORD)
    phone = phones(logged_in=False)
    for spaces in range(10):
        guess = {"name": "admin" + " " * spaces, "password": "a wrong password"}
        assert phone.request.post("/login", form=guess).status == 401
    phone.goto("/device?name=east")
    log_in(phone, "admin")
    expect(phone.get_by_role("alert")).to_contain_text("Too many tries")
    log_in(phone, "Émile")
    expect(phone.get_by_role("heading", level=1)).to_have_text("east")

    phone.get_by_role("navigation").get_by_role("link", name="Émile").tap()
    expect(phone.locator("td[data-label='Logged in']")).to_have_text(["no", "in 1 browser"])
    phone.goto("/audit")
    expect(phone.get_by_role("row").filter(has_text="gave a wrong password")).to_have_count(10)
    phone.get_by_role("searchbox").fill("éMILE (operator")
    press(phone, "Find")
    expect(phone.locator("td[data-label=Did]")).to_have_text(["logged in"])


def test_one_address_cannot_try_name_after_name_for_ever():
    attempts = Attempts()
    admitted = [attempts.admit("192.0.2.1", f"name {each}", 0) for each in range(101)]
    assert all(admitted[:100]) and admitted[100] is None
    assert attempts.admit("192.0.2.2", "name 0", 0)


def test_wrong_passwords_push_no_act_out_of_the_audit_log(tmp_path, monkeypatch):
    monkeypatch.setattr(audit, "MAX_ENTRIES", 2)
    monkeypatch.setattr(audit, "MAX_WRONG_PASSWORDS", 3)
    audit.record_all(tmp_path, "revoked", ["a", "b", "c"], at=1)
    audit.record_all(tmp_path, audit.WRONG_PASSWORD, list("12345"), at=2)
    assert [each.subject for each in audit.entries(tmp_path, 99)] == list("543cb")


@pytest.mark.parametrize("address", ["//example.org", "/\\example.org", "/\t/x", "https://x", ""])
def test_a_login_leads_to_no_other_site(address):
    assert own_page(address) == "/"


@hypothesis.settings(derandomize=True, deadline=None, max_examples=60)
@hypothesis.given(
    st.lists(st.text('a", ，、', min_size=1, max_size=5).map(str.strip).filter(bool), unique=True)
)
def test_any_tags_survive_their_field(tags):
    assert read_tags(write_tags(tags)) == tags
