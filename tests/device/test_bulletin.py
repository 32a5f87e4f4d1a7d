"""What a device says of itself shows no door opening, and a dead feed is still noticed."""

import json
import re
import sqlite3
import sys
import tarfile
import time
from contextlib import closing
from datetime import date, datetime, timedelta
from pathlib import Path

import pytest

from coordinator.home.folder import Home as Hub
from coordinator.home.settings import Watching, new_settings
from coordinator.jobs import jobs
from coordinator.members.accounts import Access
from coordinator.watching import webhook
from coordinator.watching.concerns import concerns
from edge_agent.health.bulletin import FEEDS_FAIL, Bulletin, Bulletins
from edge_agent.health.doctor.from_afar import redacted
from edge_agent.home.folder import Home
from edge_agent.records import backup
from edge_agent.records.ingesting import ingest
from edge_agent.records.standing import Standing
from nightfleet.local_fleet import LocalFleet
from nightfleet_core.protocol.messages import Hello
from nightfleet_core.tables.options import ReadOptions
from tests.fleet.shell import ask, eventually, fetch, log_of, run
from tests.records.homes import new_home
from tests.travel.builders import day, trip, write

SETTLING_QUICKLY = """
import runpy, edge_agent.health.bulletin
edge_agent.health.bulletin.SETTLING_SECONDS = 7
runpy.run_module("nightfleet", run_name="__main__")
"""


def at(offset, hour=12.0):
    return (datetime.combine(day(offset), datetime.min.time()) + timedelta(hours=hour)).timestamp()


class Site:
    """A device's records and bulletins, and a coordinator that hears them, on a made-up clock."""

    def __init__(self, folder, residents):
        self.home, self.residents = new_home(folder / "home"), residents
        self.hub = Hub.create(folder / "hub", new_settings(None, None, 1, 2, "embedded"))
        self.store = self.hub.store()
        self.store.add_device("east")
        jobs.add(self.store, jobs.make_job("doors", "travel", None, {}, None, paused=True))

    def swipe(self, *days, hour=7):
        rows = [trip(f"h{who}", each, hour) for each in days for who in range(self.residents)]
        ingest(self.home, "travel", [write(self.home.folder / "a.csv", rows)], ReadOptions())

    def start(self, now):
        self.bulletins = Bulletins(self.home.folder, Standing.of(self.home), now)

    def told(self, now, feeds_fail=False):
        self.bulletins.follow(records := Standing.of(self.home))
        if self.bulletins.is_due(now):
            self.bulletins.renew(records, feeds_fail, now)
        hello = Hello(version="1", profile={}, holdings=self.bulletins.current.holdings, serving={})
        self.store.save([self.store.device("east").with_(hello=hello, connected=True)])
        return hello.holdings.get("travel")

    def is_stale(self, now):
        self.told(now)
        return bool(concerns(self.store, Watching(stale_days=1), now))


@pytest.fixture
def household(tmp_path):
    return Site(tmp_path, residents=19)


@pytest.fixture
def estate(tmp_path):
    return Site(tmp_path, residents=23)


def test_a_large_site_tells_coarse_counts_once_a_day_even_if_it_restarts(estate):
    estate.swipe(*range(7))
    estate.start(at(6))
    first = estate.told(at(6))
    assert (first.counts["events"], first.newest) == (160, day(6))

    estate.swipe(7)
    estate.start(at(7, 8))
    assert estate.told(at(7, 11.9)) == first
    assert estate.told(at(7, 12)).counts["events"] == 180


@pytest.mark.parametrize(
    ("residents", "told"), [(20, 20), (39, 20), (40, 20), (99, 50), (130, 100)]
)
def test_residents_are_told_in_wide_bands(tmp_path, residents, told):
    site = Site(tmp_path, residents)
    site.swipe(0)
    site.start(at(0))
    assert site.told(at(0)).counts["residents"] == told
    assert site.told(at(0)).counts["events"] in (told, 130)


def test_a_restored_site_tells_nothing_new_for_a_day(estate, tmp_path):
    now = time.time()
    estate.swipe(*range(7))
    backup.back_up(estate.home, tmp_path / "east.tar.gz")
    ask("agent", "restore", tmp_path / "east.tar.gz", "--home", tmp_path / "new")
    estate.home = Home.open(tmp_path / "new")
    estate.start(now)
    assert estate.told(now + 86_000).counts == {}
    assert estate.told(now + 87_000).counts["events"] == 160


def test_a_holiday_of_three_weeks_changes_nothing_that_a_small_site_tells(household):
    household.swipe(*range(6))
    household.start(at(5))
    told = set()
    for today in range(6, 45):
        if today > 5 + 21:
            household.swipe(today)
        told.add(household.told(at(today)).model_dump_json(exclude_defaults=True))
    assert told == {'{"counts":{},"newest":null}'}


def test_a_small_sites_flags_change_only_on_mondays(household):
    household.swipe(0, 1, 2)
    household.start(at(2))
    dead, failing = [], []
    for today in range(3, 56):
        if today >= 45:
            household.swipe(today)
        dead += [today] * household.told(at(today), feeds_fail=10 <= today < 17).seems_dead
        failing += [today] * household.bulletins.current.feeds_fail
    assert (dead, failing) == (list(range(35, 49)), list(range(14, 21)))


def test_the_webhook_posts_each_death_of_a_small_sites_feed_once(household, monkeypatch):
    posts = []
    monkeypatch.setattr(webhook, "post", lambda url, text, found: posts.append(text))
    monkeypatch.setattr(Hub, "watching", lambda _: Watching(url="http://127.0.0.1:1"))
    household.swipe(0, 1, 2)
    household.start(at(2))
    for today in range(7, 100, 7):
        if today == 49:
            household.swipe(46, 47, 48)
        household.told(at(today))
        webhook.post_news(household.hub, at(today))
    assert posts == ["east has had no new record for travel in 4 weeks or more."] * 2
    assert "travel to over 4 weeks ago" in run(
        "coordinator", "status", "--home", household.hub.folder
    )


def test_the_age_of_a_bulletin_raises_no_alarm_and_a_dead_feed_does(estate):
    estate.swipe(0, 1, 2)
    estate.start(at(3, 6))  # so each bulletin is made before that day's first record
    for today in (3, 4, 5):
        assert not estate.is_stale(at(today, 6))
        estate.swipe(today)
        assert not estate.is_stale(at(today + 1, 5.9))

    estate.start(at(12))  # it was off, and its feed brings the days between only now
    assert not estate.is_stale(at(12))
    estate.swipe(*range(6, 13))
    assert [estate.is_stale(at(today, 13)) for today in (12, 13, 14)] == [False, False, True]


def test_a_task_appears_at_once_and_its_first_old_file_raises_no_alarm(estate):
    estate.start(at(100))
    assert estate.told(at(100)) is None
    estate.swipe(0, 1, 2)
    assert estate.told(at(100, 13)).counts["residents"] == 20
    assert [estate.is_stale(at(today, 13)) for today in (100, 101)] == [False, True]


def test_the_coordinator_drops_the_exact_figures_that_it_had_stored(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "saved/format-1.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    with closing(sqlite3.connect(tmp_path / "coordinator/coordinator.db")) as db:
        assert '"events"' in db.execute("select record from devices").fetchone()[0]
    held = Hub.open(tmp_path / "coordinator").store().device("east").hello.holdings["travel"]
    assert (held.counts, held.newest) == ({}, None)


def test_imports_that_an_older_version_logged_stay_on_the_device():
    lines = [
        "2025-03-03 07:21:09 Imported 1 new records for travel.",
        "2025-03-03 07:21:10 A feed met an error",
        "KeyError: 17",
        kept := "2025-03-03 08:00:00 Serving release 2 of doors.",
    ]
    assert list(redacted(lines)) == [kept]


def test_a_swipe_changes_nothing_that_the_coordinator_can_see_or_ask_for(tmp_path):
    def swipe(name, *times):
        rows = [("east", "17", time, "gate") for time in times]
        return write(tmp_path / name, rows)

    today = date.today()
    with LocalFleet(tmp_path / "fleet") as fleet:
        home = fleet.add_device("east", "travel", [swipe("a.csv", f"{today - timedelta(1)} 07:00")])
        (inbox := home.folder / "inbox").mkdir()
        with home.settings().path.open("a") as file:
            file.write('[[sources]]\ntask = "travel"\nfolder = "inbox"\n')
        fleet.start_agent("east")
        hub, store = fleet.coordinator, fleet.coordinator.store()
        eventually(lambda: store.device("east").hello and home.activity().connected)
        bearer = f"Bearer {Access(hub.folder).add_token('viewer', None)}"

        def seen():
            found = ask("coordinator", "diagnose", "east", "--home", hub.folder)
            found["findings"] = [each for each in found["findings"] if each["check"] != "clock"]
            return found, fetch(f"{hub.settings.dashboard}/api/devices", Authorization=bearer)

        before = seen()
        swipe("b.csv", f"{today} 00:01").rename(inbox / "b.csv")
        swipe("c.csv", "2024-02-30 07:00").rename(inbox / "c.csv")
        eventually(lambda: home.activity().failing_feeds and "Imported 1" in log_of(home))
        status = ask("agent", "status", "--home", home.folder)
        assert status["records"]["travel"]["counts"]["events"] == 2
        time.sleep(5)  # the agent looks at its notices this often
        assert seen() == before
        assert not re.search(r"\d{4}-\d\d-\d\d|events", json.dumps(before[0]["findings"]))
        assert json.loads(before[1][1])[0]["records"]["travel"]["counts"] == {}
        assert "None" not in run("coordinator", "status", "--home", hub.folder)

        fleet.stop_agent("east")
        last = Bulletin.last_in(home.folder)
        aged = last.with_(made_at=last.made_at - 7 * 86_400)
        (home.folder / "bulletin.json").write_text(aged.model_dump_json())
        fleet.start_agent("east", (sys.executable, "-c", SETTLING_QUICKLY))
        eventually(lambda: store.device("east").all_notices() == [FEEDS_FAIL], 60)
