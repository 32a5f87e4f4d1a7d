"""What an operator's phone shows of good and bad nights."""

import re
import shlex
import time
from datetime import UTC, datetime
from datetime import time as clock

import pytest
from playwright.sync_api import expect

from coordinator.watching.concerns import concerns
from nightfleet_core.methods.combiner import Lineup
from nightfleet_core.protocol import messages as m
from tests.dashboard.stage import job_of


def headline(page, label):
    return page.locator(".headlines div").filter(has_text=label).locator("dd")


def matter(page, text):
    return page.locator(".matter").filter(has_text=text)


def commands(place):
    return [shlex.split(line) for line in place.locator("code").all_text_contents()]


def confirm(page, label):
    page.locator("summary", has_text=label).tap()
    with page.expect_navigation():
        page.get_by_role("button", name="Yes").tap()


def test_a_night_without_two_of_three_agents_needs_attention_and_says_what_to_do(stage, phone):
    stage.kill_agent("north")
    stage.kill_agent("west")
    assert stage.run_night(job_of("my toys")).state == "failed"
    phone.goto("/")

    expect(headline(phone, "Need attention")).to_have_text("3")
    hub = str(stage.home.folder)
    assert commands(matter(phone, "failed")) == [
        ["nightfleet", "job", "run", "my toys", "--home", hub]
    ]
    assert commands(matter(phone, "has power")) == [
        ["nightfleet", "agent", "doctor", "--home", f"/srv/{name} gate"]
        for name in ("north", "west")
    ]

    stage.start_agent("west")
    stage.wait(seconds=2)
    phone.goto("/device?name=west")
    assert commands(matter(phone, "connected again")) == [
        ["nightfleet", "coordinator", "diagnose", "west", "--home", hub]
    ]


def test_agents_that_stop_in_mid_round_are_awaited_gone_and_given_up_on_when_told(stage, phone):
    number = stage.start_night(job_of())
    stage.run_until_sent(m.Train, round=2)
    stage.kill_agent("north")
    stage.kill_agent("west")
    stage.wait(seconds=30)

    for path in ("/", f"/night?number={number}"):
        phone.goto(path)
        told = " ".join(phone.locator(".wait").inner_text().split())
        assert "Waiting for north, west" in told
        assert "2 of them are gone. It has 1 of the 2 answers" in told
        expect(matter(phone, "no sign of life")).to_contain_text("north, west")
    phone.goto("/")
    expect(headline(phone, "Devices connected")).to_have_text("1 of 3")
    night = stage.finish_night(number)
    said = datetime.strptime(re.search("gives up at (.*) UTC", told)[1], "%d %b %Y, %H:%M")
    assert night.state == "failed"
    assert 0 <= night.ended_at - said.replace(tzinfo=UTC).timestamp() < 62


@pytest.mark.slow
def test_a_device_that_stopped_after_round_3_is_not_counted_as_a_whole_one(stage, phone):
    number = stage.start_night(job_of(rounds=12, aggregation="mean"))
    stage.run_until_sent(m.Train, round=4)
    stage.kill_agent("west")
    stage.finish_night(number)

    phone.goto("/")
    expect(phone.locator(".job")).to_contain_text("west did only 3 of the 12 rounds")
    phone.locator(".job").get_by_role("link", name="run 1").tap()
    expect(phone.get_by_role("row").filter(has_text="west")).to_contain_text("3 of 12")
    expect(phone.get_by_role("row").filter(has_text="east")).to_contain_text("12 of 12")


def test_after_a_rollback_every_page_says_what_is_served_now(stage, phone):
    for _ in range(2):
        night = stage.run_night(job_of())
    stage.kill_agent("west")
    phone.goto("/job?name=toys")
    confirm(phone, "Roll back")
    stage.wait(seconds=2)

    for path, place in (("/", ".job"), (f"/night?number={night.number}", ".sentence")):
        phone.goto(path)
        expect(phone.locator(place)).to_contain_text("Release 1 is served now")
        expect(phone.locator(place)).to_contain_text("release 2, which was withdrawn")
        expect(phone.locator(".badge.good")).to_have_count(0)
    phone.goto("/")
    expect(phone.locator(".job")).to_contain_text("2 of 3 devices have it")


def test_two_taps_start_one_night_and_an_old_tab_cancels_no_other(stage, phone):
    stage.store.save([job_of()])
    old_tab = phone.context.new_page()
    for tab in (phone, old_tab):
        tab.goto("/job?name=toys")
        tab.evaluate("delete document.querySelector('main').dataset.refresh")  # as if asleep
    for tab in (phone, old_tab):
        tab.get_by_role("button", name="Run a night now").dblclick()
        tab.wait_for_url("**/night?number=1")
    assert [night.number for night in stage.store.open_nights()] == [1]

    old_tab.evaluate("delete document.querySelector('main').dataset.refresh")
    stage.reload()
    assert stage.finish_night(1).state == "released"
    second, third = (stage.start_night(job_of()) for _ in range(2))
    confirm(old_tab, "Cancel this night")
    expect(old_tab.get_by_role("alert")).to_contain_text("has ended already")
    assert not stage.store.cancelled_nights()

    phone.goto(f"/night?number={third}")
    confirm(phone, "Cancel this night")
    stage.reload()
    assert stage.finish_night(second).state == "released"
    expect(phone.get_by_role("status")).to_contain_text("cancelled Devices keep")
    phone.goto("/")
    expect(headline(phone, "Need attention")).to_have_text("0")
    assert "failed" not in phone.locator("main").inner_text().lower()
    assert not concerns(stage.store, stage.home.watching(), time.time())


@pytest.mark.slow
def test_the_measure_of_the_verdict_is_the_one_in_its_figures_and_charts(stage, phone):
    stage.run_night(job_of())
    stage.mislabel()
    night = stage.run_night(job_of())
    ours, theirs = night.metrics, night.rival_metrics
    # An accuracy that says the opposite
    stage.store.save(
        [
            night.with_(
                by_round=night.by_round | {3: ours | {"accuracy": 0.9}},
                baseline_metrics=night.baseline_metrics | {"accuracy": 0.5},
            )
        ]
    )
    phone.goto(f"/night?number={night.number}")

    verdict = phone.get_by_role("status").inner_text()
    assert f"its error (the loss) is {ours['loss']:.4g}, against {theirs['loss']:.4g}" in verdict
    expect(headline(phone, "candidate's error")).to_have_text(f"{ours['loss']:.4g}")
    expect(headline(phone, "release 1")).to_have_text(f"{theirs['loss']:.4g}")
    expect(phone.get_by_text("right in 90.0%")).to_contain_text("does not decide")
    expect(phone.locator(".sentence .step")).to_contain_text("wrong import")
    assert commands(phone.locator(".sentence"))[0][-2:] == ["--home", "/srv/east gate"]
    for path in (phone.url, "/job?name=toys", "/"):
        phone.goto(path)
        expect(phone.locator(".y-label")).to_have_text(["error (loss): lower is better"])
        assert f"candidate: {ours['loss']:.4g}" in phone.locator("figure").text_content()


@pytest.mark.slow
def test_a_pause_shows_and_all_times_are_in_the_browsers_zone_and_say_so(stage, phones):
    stage.run_night(job_of(at=clock(2), timezone="Asia/Shanghai"))
    phone = phones(timezone_id="Asia/Kolkata")
    phone.goto("/login")  # where a browser first tells its zone
    phone.goto("/")
    expect(phone.locator(".job")).to_contain_text("02:00, Asia/Shanghai time")
    expect(headline(phone, "Next night")).to_contain_text("23:30 UTC+5:30")
    for path in ("/night?number=1", "/audit", "/job?name=toys"):
        phone.goto(path)
        zones = re.findall(r"\d{4}, \d\d:\d\d\s?(\S{0,8})", phone.locator("main").inner_text())
        assert set(zones) == {"UTC+5:30"}, path

    with phone.expect_navigation():
        phone.get_by_role("button", name="Pause").tap()
    phone.goto("/")
    expect(phone.locator(".job h3")).to_have_text("toys paused")
    expect(headline(phone, "Next night")).to_have_text("none")


def test_a_live_page_stays_live_and_keeps_what_is_unfolded_typed_and_focused(stage, phone):
    number = stage.start_night(job_of())
    stage.run_until_sent(m.Train, round=1)
    phone.goto(f"/night?number={number}")
    phone.get_by_text("Cancel this night").tap()
    stage.run_until_sent(m.Train, round=3)
    expect(phone.get_by_role("status")).to_contain_text("Round 3 of 3")
    expect(phone.get_by_role("button", name="Yes, cancel it")).to_be_visible()
    stage.finish_night(number)

    phone.goto("/device?name=west")
    phone.get_by_label("Tags").fill("half a ta")
    stage.hindrances["west"] = "It is on battery."
    stage.run_night(job_of())
    phone.evaluate("document.dispatchEvent(new Event('visibilitychange'))")  # the phone wakes
    expect(matter(phone, "on battery")).to_be_visible()
    expect(phone.get_by_label("Tags")).to_have_value("half a ta")
    expect(phone.get_by_label("Tags")).to_be_focused()

    phone.goto("/job?name=toys")
    phone.get_by_text("Roll back", exact=True).tap()
    stage.run_night(job_of())
    phone.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    expect(phone.get_by_text("Release 3 is served now")).to_be_visible()
    expect(phone.get_by_role("button", name="Yes, roll back")).to_be_hidden()  # it is another now


@pytest.mark.slow
def test_a_groups_members_are_named_and_can_be_listed(stage, phone):
    stage.run_night(job_of())
    release = stage.store.current_release("toys")
    groups = Lineup(groups={"east": 0, "north": 1, "west": 1})
    stage.store.save([release.with_(lineup=groups)])
    phone.goto("/job?name=toys")
    group = phone.get_by_role("row").filter(has_text="north, west")
    group.get_by_role("link", name="1", exact=True).tap()
    expect(phone.locator("td[data-label=Device]")).to_have_text(["north", "west"])
